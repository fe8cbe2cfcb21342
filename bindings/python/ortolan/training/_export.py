"""A PyTorch model as an ONNX model."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.export.graph_signature import InputKind, OutputKind

from .._errors import InvalidArgument
from ._builder import declare
from ._decompositions import decompositions
from ._internals import COMPILING, aten, decompositions_of, is_composite, tree_leaves, tree_map_only
from ._lowering import Lowering
from ._module import ORTModule
from ._nodes import can_cross, fake_of, operator_name
from ._support import Unsupported, UnsupportedError, require

_CPU = torch.device("cpu")
# Their translations use Ortolan's own operators.
_BEYOND_ONNX = [aten.native_group_norm, aten._native_batch_norm_legit.no_stats]


def export(model: nn.Module, inputs: Any, *, dynamic_shapes: Any = None) -> bytes:
    """The model in evaluation mode as standard ONNX, with its weights.

    `inputs` are examples: a tensor, a tuple of arguments, or a dict of keyword arguments. `dynamic_shapes` is
    torch.export's; by default the first axis of each input is free, unless the model or an example of size 1 fixes it.
    """
    model = model.module if isinstance(model, ORTModule) else getattr(model, "_orig_mod", model)
    if not isinstance(model, nn.Module):
        raise TypeError(f"export takes a torch.nn.Module, got {type(model).__name__}")
    if not COMPILING.works:
        raise UnsupportedError(COMPILING.reason)
    args = () if isinstance(inputs, Mapping) else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    kwargs = dict(inputs) if isinstance(inputs, Mapping) else {}
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    if any(each.device != _CPU for each in itertools.chain(tensors, model.parameters(), model.buffers())):
        raise InvalidArgument("export needs the model and its inputs on the CPU")
    # Copies, since one tensor given twice would become one input.
    args, kwargs = tree_map_only(torch.Tensor, lambda each: each.detach().clone(), (args, kwargs))
    with _evaluating(model), torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch warns of its own code.
        shapes = _free_batches(args, kwargs) if dynamic_shapes is None else dynamic_shapes
        program = torch.export.export(model, args, kwargs, dynamic_shapes=shapes)
        program = program.run_decompositions(_export_decompositions())
    try:
        return _translate(program)
    except Unsupported as reason:
        raise UnsupportedError(f"cannot export {type(model).__name__}: {reason}") from None


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _free_batches(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    shapes = torch.export.ShapesCollection()
    for each in tree_leaves((args, kwargs)):
        if isinstance(each, torch.Tensor) and each.dim() > 0 and len(each) > 1:
            shapes[each] = {0: torch.export.Dim.AUTO}
    return shapes


def _export_decompositions() -> Any:
    """Unlike AOTAutograd, torch.export keeps a composite operator, such as linear, unless its table has it."""
    defaults = torch.export.default_decompositions().materialize()
    composite = {op: rule for op, rule in defaults.items() if is_composite(op)}
    return composite | decompositions() | decompositions_of(_BEYOND_ONNX)


def _translate(program: Any) -> bytes:
    graph, signature = program.graph_module.graph, program.graph_signature
    for node in graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
        graph.erase_node(node)  # They restate the ranges of the free sizes.
    lowering = Lowering(program.graph_module, _CPU)
    b, weights = lowering.builder, program.state_dict | program.constants
    for node, spec in zip(lowering.placeholders, signature.input_specs, strict=True):
        fake = fake_of(node)
        if not isinstance(fake, torch.Tensor):
            continue
        require(can_cross(fake, _CPU), f"{spec.target or node.name} is of type {fake.dtype} and layout {fake.layout}")
        if spec.kind == InputKind.USER_INPUT:
            lowering.define(node, b.input(node.name, fake.dtype, fake.shape))
        else:
            lowering.define(node, b.weights(weights[spec.target], spec.target))
    lowering.lower_nodes()
    missing = sorted({operator_name(node) for node in lowering.fallbacks})
    require(not missing, f"only PyTorch can run {', '.join(missing)}")
    given = zip(graph.output_node().args[0], signature.output_specs, strict=True)
    outputs = [node for node, spec in given if spec.kind == OutputKind.USER_OUTPUT and node in lowering.values]
    require(outputs, "it returns no tensor")
    names = ["output"] if len(outputs) == 1 else [f"output_{index}" for index in range(len(outputs))]
    declared = [declare(name, fake_of(n).dtype, fake_of(n).shape) for name, n in zip(names, outputs, strict=True)]
    model = b.finish([lowering.values[node] for node in outputs], declared, all_inputs=True)
    for index, written in enumerate(model.graph.node):  # Other runtimes want the names to differ.
        written.name = f"{index} {written.name}".strip()
    return bytes(model.SerializeToString())
