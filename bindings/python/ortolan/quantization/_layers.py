"""Finds the layers of a model: the products, convolutions and table lookups whose weights are constant."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from ortolan._values.types import Array

from ._model import Model, attributes_of, definitions_in, graphs_in, nodes_in, op_of

PRODUCTS = ("Gemm", "MatMul")
LAYER_TYPES = ("Conv", "Gather", *PRODUCTS)


class Constant(NamedTuple):
    array: Array
    source: str  # The stored constant that it comes from.
    # Whether it is that matrix transposed, or None if it has been rearranged in another way.
    transposed: bool | None


class Index:
    """Who makes and who reads each value, in all the graphs of a model."""

    def __init__(self, model: Model) -> None:
        graph = model.proto.graph
        self.model, self.nodes = model, list(nodes_in(graph))
        self.outputs = {value.name for each in graphs_in(graph) for value in each.output}
        definitions = definitions_in(graph)
        self.producers = {name: node for node in self.nodes for name in node.output if definitions[name] == 1}
        self.readers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            if op_of(node) not in ("Shape", "Size"):  # These do not depend on the elements.
                for name in dict.fromkeys(node.input):
                    self.readers[name].append(node)
        self._inputs = {name for node in self.nodes if op_of(node) in ("Shape", "Size") for name in node.input}
        self._graph_numbers = {id(node): number for number, each in enumerate(graphs_in(graph)) for node in each.node}

    def sole_reader(self, name: str) -> NodeProto | None:
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def absorbable_reader(self, name: str) -> NodeProto | None:
        """The sole reader, if the value could vanish: not even its shape is read, and it enters no subgraph."""
        producer, reader = self.producers.get(name), self.sole_reader(name)
        if producer is None or reader is None or name in self._inputs:
            return None
        return reader if self._graph_numbers[id(reader)] == self._graph_numbers[id(producer)] else None

    def constant(self, name: str) -> Constant | None:
        """It sees through the nodes that exporters put between a weight and its layer."""
        chain: list[NodeProto] = []
        while name not in self.model.constants:
            node = self.producers.get(name)
            if node is None or not node.input or len(chain) > 16:
                return None
            if op_of(node) not in ("Cast", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"):
                return None
            chain.append(node)
            name = node.input[0]
        constant: Constant | None = Constant(self.model.constants[name], name, False)
        try:
            while constant and chain:
                constant = self._apply(chain.pop(), constant)
        except (ValueError, TypeError):  # The model is wrong, which a session will explain.
            return None
        return constant

    def floats(self, name: str) -> Array | None:
        constant = self.constant(name)
        return constant.array if constant and constant.array.dtype == np.float32 else None

    def _apply(self, node: NodeProto, constant: Constant) -> Constant | None:
        array, settings = constant.array, attributes_of(node)
        if node.op_type in ("Cast", "Identity"):
            same = node.op_type == "Identity" or (settings.get("to") == TensorProto.FLOAT and array.dtype == np.float32)
            return constant if same else None
        if node.op_type == "Transpose":
            order = settings.get("perm", list(range(array.ndim))[::-1])
            flipped = not constant.transposed if order == [1, 0] and constant.transposed is not None else None
            return Constant(array.transpose(order), constant.source, flipped)
        numbers = self.model.constants.get(node.input[1]) if len(node.input) > 1 else settings.get("axes")
        if numbers is None or (node.op_type == "Reshape" and 0 in numbers):
            return None
        rearrange = {"Reshape": np.reshape, "Squeeze": np.squeeze, "Unsqueeze": np.expand_dims}[node.op_type]
        return Constant(rearrange(array, tuple(map(int, numbers))), constant.source, None)  # type: ignore[operator]


class Smoothing(NamedTuple):
    """A layer's input is divided by `scales` before it is rounded, and its weights are multiplied by them."""

    scales: Array
    low: float  # The range of the divided input.
    high: float


@dataclass(frozen=True, eq=False)
class Layer:
    nodes: tuple[NodeProto, ...]  # Its own, and any Add of its bias.
    weights: Array  # [outputs, inputs] for a product, and as they are for a convolution or a table.
    key: tuple[Hashable, ...]  # Layers of equal keys have equal weights. Its first part is a constant's name.
    bias: Array | None = None  # One for each output.
    addend: str = ""  # A value to add that is no such bias.
    tied: bool = False  # Whether a table has the same weights.
    smoothing: Smoothing | None = None
    input_means: Array | None = None  # If these are known, the bias makes up for the weights' rounding on average.

    @property
    def node(self) -> NodeProto:
        return self.nodes[0]

    @property
    def op_type(self) -> str:
        return self.node.op_type

    @property
    def input(self) -> str:
        return str(self.node.input[1 if self.op_type == "Gather" else 0])

    @property
    def output(self) -> str:
        return str(self.nodes[-1].output[0])

    @property
    def channel_axis(self) -> int:
        return 1 if self.op_type == "Conv" else -1

    @property
    def groups(self) -> int:
        return int(attributes_of(self.node).get("group", 1))

    @property
    def calibrated_key(self) -> tuple[Hashable, ...]:
        """As `key`, for the weights together with what is known of the input."""
        return (
            *self.key,
            self.smoothing and self.smoothing.scales.tobytes(),
            None if self.input_means is None else self.input,
        )

    def smoothed(self) -> tuple[Array, Array | None]:
        """The weights and the input's means, after any smoothing."""
        if self.smoothing is None:
            return self.weights, self.input_means
        scales = self.smoothing.scales
        return self.scaled_by_input(
            self.weights, scales
        ), None if self.input_means is None else self.input_means / scales

    def bias_without(self, drift: Array | None) -> Array | None:
        """`drift` is what rounding the weights adds to each output on average, if that is known."""
        return self.bias if drift is None else (0 if self.bias is None else self.bias) - drift

    def grouped(self, weights: Array) -> Array:
        """An array in the weights' shape, as [groups, outputs of a group, inputs of a group, taps]."""
        return weights.reshape(self.groups, len(weights) // self.groups, weights.shape[1], -1)

    def along_channels(self, vector: Array) -> Array:
        """Shaped so that it broadcasts along the channels of the input or the output."""
        return vector.reshape(-1, *[1] * (self.weights.ndim - 2))

    def scaled_by_input(self, weights: Array, scales: Array) -> Array:
        return np.reshape(self.grouped(weights) * scales.reshape(self.groups, 1, -1, 1), weights.shape)


def find_layers(index: Index, *, absorb_biases: bool = False) -> list[Layer]:
    """With `absorb_biases`, a MatMul's layer includes the Add of its bias."""
    found = (_layer_of(index, node) for node in index.nodes if op_of(node) in LAYER_TYPES and len(node.input) > 1)
    layers = [layer for layer in found if layer]
    tables = {layer.key for layer in layers if layer.op_type == "Gather"}
    products = {layer.key for layer in layers if layer.op_type in PRODUCTS}
    layers = [replace(layer, tied=layer.key in tables and layer.key in products) for layer in layers]
    return [_with_bias(index, layer) for layer in layers] if absorb_biases else layers


def _layer_of(index: Index, node: NodeProto) -> Layer | None:
    name, settings = node.input[0 if node.op_type == "Gather" else 1], attributes_of(node)
    constant = index.constant(name)
    if constant is None or constant.array.dtype != np.float32 or constant.array.ndim < 2 or not constant.array.size:
        return None
    weights, transposed, alpha = constant.array, constant.transposed, settings.get("alpha", 1)
    if node.op_type in PRODUCTS:
        if weights.ndim != 2 or settings.get("transA") or settings.get("beta", 1) != 1:
            return None
        if not settings.get("transB"):
            weights, transposed = weights.T, None if transposed is None else not transposed
    elif node.op_type == "Conv" and (settings.get("group", 1) < 1 or len(weights) % settings.get("group", 1)):
        return None
    if not np.isfinite([weights.min(), weights.max()]).all():
        return None
    key = (name, settings.get("transB"), node.op_type) if transposed is None else (constant.source, transposed)
    layer = Layer((node,), weights if alpha == 1 else weights * np.float32(alpha), (*key, alpha))
    addend = node.input[2] if len(node.input) > 2 else ""
    bias = index.floats(addend)
    if bias is not None and bias.shape in ((len(weights),), (1, len(weights))) and np.isfinite(bias).all():
        return replace(layer, bias=bias.ravel())
    return replace(layer, addend=addend)


def _with_bias(index: Index, layer: Layer) -> Layer:
    add = index.absorbable_reader(layer.output) if layer.op_type == "MatMul" else None
    for name in add.input if add is not None and op_of(add) == "Add" else ():
        if add is not None and (bias := index.floats(name)) is not None and bias.shape == (len(layer.weights),):
            return replace(layer, nodes=(layer.node, add), bias=bias)
    return layer


@dataclass(frozen=True)
class Selection:
    """The nodes that a caller wants quantised."""

    op_types: Collection[str]
    only: Collection[str] | None = None
    excluded: Collection[str] | None = None

    def __contains__(self, node: NodeProto) -> bool:
        by_name = (not self.only or node.name in self.only) and node.name not in (self.excluded or ())
        return op_of(node) in self.op_types and by_name

    def of(self, layers: list[Layer]) -> list[Layer]:
        return [layer for layer in layers if layer.node in self]
