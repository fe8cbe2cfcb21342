"""Between 16-bit floats and float32.

The quantisers work on float32, so a model in 16 bits is widened as a whole. Its inputs and outputs keep their types,
and the weights that are not quantised go back to 16 bits in the file.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ortolan._values.types import Array

from ._builder import Builder, Progress, rewrite
from ._layers import LAYER_TYPES, Index, Selection
from ._model import LARGE_BYTES, Model, attributes_of, graphs_in, nodes_in, op_of

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
WEIGHTED_TYPES = (*LAYER_TYPES, "ConvTranspose", "Einsum", "GRU", "LSTM", "RNN", "com.microsoft:Attention")
# The attributes that name an element type.
TYPE_ATTRIBUTES = ("dtype", "output_datatype", "output_dtype", "precision", "softmax_precision", "stash_type", "to")


def widened(model: Model) -> Model:
    """The model itself, if it has no weights of 16 bits."""
    narrow = {name: array for name, array in model.constants.items() if _element_type(array) in HALVES}
    graph = model.proto.graph
    ports = [value for value in (*graph.input, *graph.output) if _tensor_type(value.type).elem_type in HALVES]
    # Cast takes neither a sequence nor an optional value.
    if all(array.ndim < 2 for array in narrow.values()) or not all(port.type.HasField("tensor_type") for port in ports):
        return model
    result = replace(model.copy(), narrow_types={name: array.dtype for name, array in narrow.items()})
    result.constants |= {name: array.astype(np.float32) for name, array in narrow.items()}
    _widen_types(result, spared={port.name for port in ports})
    _cast_ports(result)
    return result


def _element_type(array: Array) -> int:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def _tensor_type(kind: TypeProto) -> TypeProto.Tensor:
    holder = kind.WhichOneof("value")
    return (
        _tensor_type(getattr(kind, holder).elem_type)
        if holder in ("optional_type", "sequence_type")
        else kind.tensor_type
    )


def _widen_types(model: Model, spared: set[str]) -> None:
    def widen(tensor: TensorProto) -> None:
        if tensor.data_type in HALVES:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))

    main = model.proto.graph
    inputs = {value.name for value in main.input}
    for graph in graphs_in(main):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if (kind := _tensor_type(value.type)).elem_type in HALVES and not (graph is main and value.name in spared):
                kind.elem_type = TensorProto.FLOAT
        for tensor in graph.initializer:
            if tensor.name not in inputs:
                widen(tensor)
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name in TYPE_ATTRIBUTES and attribute.i in HALVES:
                attribute.i = TensorProto.FLOAT
            widen(attribute.t)


def _cast_ports(model: Model) -> None:
    graph, builder = model.proto.graph, Builder(model, model.names())
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.output, *graph.input)}
    inner = {name: builder.name(f"{name}_float32") for name, element in types.items() if element in HALVES}
    for node in nodes_in(graph):
        node.input[:] = [inner.get(name, name) for name in node.input]
    for node in graph.node:
        node.output[:] = [inner.get(name, name) for name in node.output]
    inputs = {value.name for value in graph.input}
    for tensor in graph.initializer:
        if tensor.name in inner and tensor.name not in inputs:
            tensor.name = inner[tensor.name]
    for name, wide in inner.items():
        if name in inputs:
            graph.node.insert(0, helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
        else:
            graph.node.append(helper.make_node("Cast", [wide], [name], to=types[name]))


def as_they_were(model: Model) -> dict[str, Array]:
    """The large constants that `widened` made and that are still there, in their own types."""
    left = {name: model.constants[name] for name in model.narrow_types if name in model.constants}
    return {name: array.astype(model.narrow_types[name]) for name, array in left.items() if array.nbytes >= LARGE_BYTES}


def in_float16(index: Index, selection: Selection) -> tuple[dict[str, Array], int]:
    """The weights of the selected nodes, but for those that float16 cannot hold; and how many nodes read them."""
    sources = [(node, _weights_of(index, node)) for node in index.nodes if op_of(node) in selection.op_types]
    spared = {name for node, names in sources if node not in selection for name in names}
    halves = {}
    for name in dict.fromkeys(name for _, names in sources for name in names if name not in spared):
        array = index.model.constants[name]
        # Below the lower bound, the subnormal numbers of float16 are coarser than its rounding of the largest weight.
        if 2.0**-14 <= max(-array.min(), array.max()) <= np.finfo(np.float16).max:
            halves[name] = array.astype(np.float16)
    return halves, sum(not halves.keys().isdisjoint(names) for _, names in sources)


def _weights_of(index: Index, node: NodeProto) -> list[str]:
    constants = filter(None, map(index.constant, node.input))
    large = [each for each in constants if each.array.ndim > 1 and each.array.nbytes >= LARGE_BYTES]
    return [each.source for each in large if each.array.dtype == np.float32]


def narrowed(model: Model, halves: Mapping[str, Array], progress: Progress | None = None) -> Model:
    """Stores these arrays in the place of the constants of the same names, and casts them where they are read."""

    def stored(graph: Builder, name: str) -> str:
        return graph.store((name, "16 bits"), lambda: [halves[name]])[0]

    def cast(graph: Builder, name: str) -> str:
        return graph.once(("wide", name), lambda: graph.op("Cast", stored(graph, name), to=TensorProto.FLOAT))

    def rule(graph: Builder, node: NodeProto) -> bool:
        if not any(name in halves for name in node.input) or any(each.HasField("g") for each in node.attribute):
            return False
        if op_of(node) == "Gather":  # A runtime would otherwise widen the whole table.
            rows = graph.op("Gather", stored(graph, node.input[0]), node.input[1], **attributes_of(node))
            graph.op("Cast", rows, to=TensorProto.FLOAT)
            graph.name_result(node.output[0])
        else:
            inputs = [cast(graph, name) if name in halves else name for name in node.input]
            graph.copy(node).input[:] = inputs
        return True

    return rewrite(model, rule, progress) if halves else model
