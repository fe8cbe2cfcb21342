"""Facts about the nodes of an FX graph, and about the tensors that PyTorch expects of them."""

import operator
import os
import re
from typing import Any

import torch
from torch.fx import Node, map_arg

from ._builder import ELEMENT_TYPES, SYMBOLS
from ._internals import OpOverload, is_zero_tensor, size_hint
from ._python_op.operators import NAMESPACE

_FRAME = re.compile(r'File "(.+)", line (\d+), in .*(?:\n +(?!File ")(.*))?')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def fake_of(node: Node) -> Any:
    return node.meta.get("val")


def is_number(fake: object) -> bool:
    return isinstance(fake, (bool, int, float, *SYMBOLS))


def number_type(fake: object) -> torch.dtype:
    if isinstance(fake, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(fake, int | torch.SymInt) else torch.float64


def can_cross(fake: Any, device: torch.device) -> bool:
    """Whether it is a tensor that the core can hold, in a graph that runs on `device`."""
    return (
        isinstance(fake, torch.Tensor)
        and fake.dtype in ELEMENT_TYPES
        and fake.layout == torch.strided
        and fake.device == device
        and not (fake.is_nested or fake.is_neg() or is_zero_tensor(fake))
    )


def is_activation(node: Node) -> bool:
    """Whether an argument of a backward graph is a tensor that the forward graph has computed."""
    return isinstance(fake_of(node), torch.Tensor) and not node.name.startswith(("primals", "tangents"))


def is_view(node: Node) -> bool:
    """Whether it shares the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is torch.ops.aten.copy_.default or getattr(node.target, "is_view", False)


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_python_op(node: Node) -> bool:
    return getattr(node.target, "namespace", "") == NAMESPACE


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def add_call(before: Node, target: Any, *arguments: Any) -> Node:
    """Adds a node, which has the source line of the one that follows it and belongs to the same pass and block."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, arguments)
    node.meta = {key: value for key, value in before.meta.items() if key != "tensor_meta"}
    node.meta["val"] = target(*map_arg(arguments, fake_of))
    return node


def order_of(fake: torch.Tensor) -> tuple[int, ...]:
    """Its axes, from the outermost in memory to the innermost."""
    sizes, strides = _hints(fake.shape), _hints(fake.stride())
    return tuple(sorted(range(fake.dim()), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def fills_its_memory(fake: torch.Tensor) -> bool:
    sizes, strides, expected = _hints(fake.shape), _hints(fake.stride()), 1
    for axis in reversed(order_of(fake)):
        if sizes[axis] != 1 and strides[axis] != expected:
            return False
        expected *= sizes[axis]
    return _hints([fake.storage_offset()]) == [0]


def _hints(sizes: Any) -> list[int]:
    return [size_hint(size, fallback=64) for size in sizes]


def arranged(tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    """The tensor, or a copy, with its axes in that order in memory."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def operator_name(node: Node) -> str:
    target = node.target
    if is_python_op(node):
        return f"{node.args[0]}.{target.overloadpacket.__name__}"
    return str(target) if isinstance(target, OpOverload) else getattr(target, "__name__", str(target))


def source_of(node: Node) -> tuple[str, str]:
    """The user's line that made the node, as "file:line" and its code. Both may be empty."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return (f"{frames[-1][0]}:{frames[-1][1]}", frames[-1][2]) if frames else ("", "")
