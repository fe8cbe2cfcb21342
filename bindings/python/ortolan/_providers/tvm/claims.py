"""Which nodes TVM gets: those that it can import, whose sizes follow from those of the inputs, and that are safe."""

from collections.abc import Iterable, Iterator

import onnx
from onnx import helper

from .compiler import lowered

# The inputs whose values decide the size of an operator's output.
_SIZE_OPERANDS = {
    **dict.fromkeys(("ConstantOfShape", "BlackmanWindow", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "Expand", "OneHot", "Reshape", "Split", "Squeeze", "Tile", "TopK"), (1,)),
    **dict.fromkeys(("Unsqueeze", "CenterCropPad"), (1,)),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}
_SIZED_BY_DATA = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
# TVM's code trusts these inputs: an index out of range, or an integer's division by 0, would kill the process.
_INDICES = {
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "MaxUnpool", "ScatterElements", "ScatterND"), 1),
    **dict.fromkeys(("MaxRoiPool", "NegativeLogLikelihoodLoss", "ReverseSequence", "SoftmaxCrossEntropyLoss"), 1),
    "RoiAlign": 2,
}
_DIVISIONS = {"Div", "Mod"}
_RANDOM = ("Bernoulli", "Multinomial", "Random")
_TYPES = {
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
_TRIAL_SIZE = 64


def _reads_only_shapes(node: onnx.NodeProto) -> bool:
    return node.op_type in ("Shape", "Size")


def _size_operands(node: onnx.NodeProto) -> list[str]:
    positions = (1,) if node.op_type.startswith("Reduce") else _SIZE_OPERANDS.get(node.op_type, ())
    return [name for position, name in enumerate(node.input) if position in positions and name]


def settled_values(graph: onnx.GraphProto, given: Iterable[str] = ()) -> set[str]:
    """Those that follow from the shapes of the inputs, and from the values `given`."""
    settled = {"", *given, *(tensor.name for tensor in graph.initializer)}
    for node in graph.node:
        if _reads_only_shapes(node) or (settled.issuperset(node.input) and not node.op_type.startswith(_RANDOM)):
            settled.update(node.output)
    return settled


def answers_for(model: onnx.ModelProto, settled: set[str]) -> Iterator[bool | str]:
    graph = model.graph
    declared = {port.name: port for port in (*graph.input, *graph.output, *graph.value_info)}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if reason := _why_unfit(node, declared, settled):
            yield reason
        elif not settled.isdisjoint(filter(None, node.output)) or not constants.keys() >= set(_size_operands(node)):
            yield True  # TVM will see constants in place of the arithmetic on shapes.
        else:
            yield _why_no_import(model, node, declared, constants) or True


def _why_unfit(node: onnx.NodeProto, declared: dict[str, onnx.ValueInfoProto], settled: set[str]) -> str | None:
    if node.domain:
        return f"TVM has no operators of the domain {node.domain}"
    if node.op_type.startswith(_RANDOM):
        return "random numbers are the CPU's"
    if node.op_type in _SIZED_BY_DATA or not settled.issuperset(_size_operands(node)):
        return "the size of its output depends on data, and TVM compiles for each size"
    if node.op_type in _INDICES and node.input[_INDICES[node.op_type]] not in settled:
        return "TVM does not check indices"
    ports = [declared[name] for name in (*node.input, *node.output) if name in declared]
    dtypes = [helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type) for port in ports]
    if node.op_type in _DIVISIONS and node.input[1] not in settled and dtypes[0].kind in "iu":
        return "TVM does not check integers for a division by 0"
    if odd := [dtype for dtype in dtypes if dtype.name not in _TYPES]:
        return f"TVM is given no {odd[0]}"
    if _is_mistranslated(node):
        return "TVM's importer gets this form of it wrong"
    return None


def _is_mistranslated(node: onnx.NodeProto) -> bool:
    if node.op_type in ("BatchNormalization", "Dropout", "LayerNormalization"):
        return any(node.output[1:])
    return node.op_type == "IsInf" and not all(attribute.i for attribute in node.attribute)


def _why_no_import(
    model: onnx.ModelProto,
    node: onnx.NodeProto,
    declared: dict[str, onnx.ValueInfoProto],
    constants: dict[str, onnx.TensorProto],
) -> str | None:
    """Tries the node alone: with its free axes as symbols, which some converters refuse, and then at one size."""
    names = [name for name in dict.fromkeys(node.input) if name]
    graph = helper.make_graph(
        [node],
        "trial",
        [declared[name] for name in names if name not in constants],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        [constants[name] for name in names if name in constants],
    )
    trial = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    free = [axis for port in trial.graph.input for axis in port.type.tensor_type.shape.dim if axis.dim_param]
    symbols: dict[str, str] = {}
    for axis in free:
        axis.dim_param = symbols.setdefault(axis.dim_param, f"n{len(symbols)}")
    if (reason := _failure_of(trial)) is None or not free:
        return reason
    for axis in free:
        axis.dim_value = _TRIAL_SIZE
    return _failure_of(trial)


def _failure_of(trial: onnx.ModelProto) -> str | None:
    try:
        lowered(trial)
    except Exception as error:
        return f"TVM cannot import it: {str(error).strip().rpartition(chr(10))[2] or type(error).__name__}"
    return None
