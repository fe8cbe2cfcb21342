"""Writes layers whose inputs have calibrated ranges, and keeps the nodes between them in integers too."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from ortolan._values.types import Array

from ._builder import Builder, Progress, rewrite
from ._calibration import LARGEST_ORDINARY, Range
from ._layers import Index, Layer
from ._model import Model, attributes_of, op_of
from ._rounding import IntegerType, Params, WeightRounder, smoothed_input

FIRST_OPSET = 13  # That of scales for each channel.
CLAMPS = ("Clip", "Relu")
# Their results are elements of their first input, so they keep its quantisation parameters.
MOVERS = ("Flatten", "Identity", "MaxPool", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
# These have an operator for integers, whose name is theirs after "QLinear".
QLINEAR = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "MatMul", "Mul", "Sigmoid", "Softmax")
LINK_TYPES = (*CLAMPS, *MOVERS, *QLINEAR, "HardSigmoid", "HardSwish", "Pad", "Resize", "Tanh")


def operands_of(node: NodeProto) -> list[str]:
    """The inputs that hold data, as opposed to sizes or bounds."""
    return list(node.input if node.op_type in ("Add", "Concat", "MatMul", "Mul") else node.input[:1])


def values_of(layers: Sequence[Layer], links: Sequence[NodeProto]) -> Iterator[str]:
    """Those whose ranges are needed."""
    for layer in layers:
        yield from (layer.input, layer.output)
    for node in links:
        yield from (*operands_of(node), *node.output)


class Quantized(NamedTuple):
    """The names of a value's integers, scale and zero point."""

    integers: str
    scale: str
    zero: str


@dataclass(frozen=True)
class Form:
    activations: IntegerType
    rounder: WeightRounder
    operators: bool = (
        False  # QLinearConv and its like, in place of float nodes between DequantizeLinear and QuantizeLinear.
    )
    # The kinds of nodes whose results are rounded even where the next node takes floats.
    rounded_types: Collection[str] = ()


class Int8Graph:
    """A *link* is a node without weights, such as a sum or a pooling, that may work on integers.

    It does so where it lies between layers that do, or where it is `forced`. Masks and the heads of a network thus
    stay in floats.
    """

    def __init__(
        self,
        index: Index,
        form: Form,
        ranges: Mapping[str, Range],
        layers: Sequence[Layer],
        links: Sequence[NodeProto] = (),
        *,
        forced: bool = False,
    ) -> None:
        self.index, self.form, self.ranges = index, form, ranges
        layers = [layer for layer in layers if self._can_take(layer)]
        self.layers = {id(node): layer for layer in layers for node in layer.nodes}
        self.links = {id(node): node for node in links if id(node) not in self.layers and self._can_link(node)}
        while not forced and (loose := [key for key, node in self.links.items() if not self._is_between(node)]):
            for key in loose:
                del self.links[key]
        self.count = len(layers) + len(self.links)

    def write(self, progress: Progress | None = None) -> Model:
        return rewrite(self.index.model, self._replace, progress)

    # Which nodes work on integers.

    def _can_take(self, layer: Layer) -> bool:
        if layer.op_type == "Gather":
            return True
        return layer.input in self.ranges and (layer.output in self.ranges or not self.form.operators)

    def _can_link(self, node: NodeProto) -> bool:
        def has_range(name: str) -> bool:
            array = self.index.floats(name)
            return name in self.ranges if array is None else array.size > 0 and np.abs(array).max() < LARGEST_ORDINARY

        variable = any(self.index.floats(name) is None for name in operands_of(node))
        return variable and all(map(has_range, (*operands_of(node), *node.output)))

    def _takes_integers(self, node: NodeProto | None) -> bool:
        layer = self.layers.get(id(node))
        return id(node) in self.links or (layer is not None and layer.op_type != "Gather")

    def _is_between(self, node: NodeProto) -> bool:
        variables = [name for name in operands_of(node) if self.index.floats(name) is None]
        fed = all(self._takes_integers(self.index.producers.get(name)) for name in variables)
        return fed and any(self._takes_integers(each) for name in node.output for each in self.index.readers[name])

    def _feeds_float_layer(self, name: str) -> bool:
        """onnxruntime rounds the weights of a float layer that it finds behind a DequantizeLinear, and coarsely."""
        return any(
            op_of(node) in ("Conv", "ConvTranspose", "Gemm")
            or (op_of(node) in MOVERS and any(map(self._feeds_float_layer, node.output)))
            for node in self.index.readers[name]
            if not self._takes_integers(node)
        )

    def _is_rounded(self, node: NodeProto, name: str) -> bool:
        """Whether all readers get the rounded value. Otherwise those that take integers round it for themselves."""
        if name not in self.ranges or self._feeds_float_layer(name):
            return False
        takers = [self._takes_integers(each) for each in self.index.readers[name]]
        if node.op_type in self.form.rounded_types:
            return True
        return bool(takers) and name not in self.index.outputs and (id(node) in self.links or all(takers))

    def _range_of(self, name: str) -> Range:
        """No levels are spent on what the next node clips, and none are lost by requantising for a Concat."""
        reader = self.index.sole_reader(name)
        if reader is None or reader.output[0] not in self.ranges:
            return self.ranges[name]
        inherits = self._bounds_of(reader) or (reader.op_type == "Concat" and id(reader) in self.links)
        return self._range_of(reader.output[0]) if inherits else self.ranges[name]

    def _bounds_of(self, node: NodeProto) -> Range | None:
        """Of a Relu, or of a Clip whose constant bounds enclose zero."""
        if op_of(node) not in CLAMPS:
            return None
        bounds = [0.0 if node.op_type == "Relu" else -np.inf, np.inf]
        for side, name in enumerate(node.input[1:3]):
            if name and ((bound := self.index.floats(name)) is None or bound.size != 1):
                return None
            bounds[side] = bound.item() if name and bound is not None else bounds[side]
        return (bounds[0], bounds[1]) if bounds[0] <= 0 <= bounds[1] else None

    # Writing them.

    def _replace(self, graph: Builder, node: NodeProto) -> bool:
        if layer := self.layers.get(id(node)):
            if node is layer.node:
                self._write_layer(graph, layer)
        elif id(node) in self.links:
            self._write_link(graph, node)
        return layer is not None or id(node) in self.links

    def _stored(self, graph: Builder, name: str, params: Params) -> list[str]:
        return [graph.constant(f"{name}_{part}", array) for part, array in params._asdict().items()]

    def _params_for(self, graph: Builder, name: str) -> list[str]:
        return self._stored(graph, name, self.form.activations.params(*self._range_of(name)))

    def _quantized(self, graph: Builder, name: str, given: Range | None = None) -> Quantized:
        def make() -> Quantized:
            kind = self.form.activations
            if (array := self.index.floats(name)) is not None:
                params = kind.params(array.min(), array.max())
                integers = graph.constant(f"{name}_quantized", kind.round(array, params))
                return Quantized(integers, *self._stored(graph, name, params))
            stored = self._stored(graph, name, kind.params(*given)) if given else self._params_for(graph, name)
            return Quantized(graph.op("QuantizeLinear", name, *stored), *stored)

        return graph.once(("static", name), make)

    def _dequantized(self, graph: Builder, value: Quantized) -> str:
        return graph.once(("dequantized", value), lambda: graph.op("DequantizeLinear", *value))

    def _publish(self, graph: Builder, name: str, value: Quantized) -> None:
        """Makes the integers stand for the value `name`. Its floats are dropped later if no node reads them."""
        graph.computed["static", name] = value
        graph.op("DequantizeLinear", *value)
        graph.name_result(name)
        graph.computed["dequantized", value] = name

    def _finish(self, graph: Builder, node: NodeProto, name: str, floats: str, params: list[str] | None = None) -> None:
        if self._is_rounded(node, name):
            params = params or self._params_for(graph, name)
            self._publish(graph, name, Quantized(graph.op("QuantizeLinear", floats, *params), *params))
        else:
            maker = next(each for each in reversed(graph.nodes) if floats in each.output)
            maker.output[list(maker.output).index(floats)] = name

    def _operands(self, graph: Builder, layer: Layer) -> tuple[Quantized, list[str], Array | None, list[str]]:
        """The input and the weights; and the bias, in floats and as int32 with its scales if the operator takes it."""
        x = self._quantized(graph, smoothed_input(graph, layer), layer.smoothing and layer.smoothing[1:])
        rounder, x_scale, least = self.form.rounder, graph.model.constants[x.scale], None
        rounded = rounder.round(layer)
        bias = layer.bias_without(rounded.drift)
        narrow = self.form.activations.dtype.itemsize == rounder.type.dtype.itemsize == 1
        if bias is None or layer.op_type == "MatMul" or not narrow:
            return x, rounder.store(graph, layer), bias, []
        # A dead channel has so fine a scale that its bias would pass the range of int32.
        if ((needed := np.abs(bias) / x_scale / 2**30) > rounded.params.scale).any():
            rounded = rounder.round(layer, least := needed)
            bias = np.asarray(layer.bias_without(rounded.drift))
        scale = np.asarray(x_scale * rounded.params.scale)
        integers = np.rint(bias / scale.astype(np.float64)).clip(-(2**31), 2**31 - 1).astype(np.int32)
        stored = [graph.constant(f"{layer.output}_bias", array) for array in (integers, scale)]
        return x, rounder.store(graph, layer, least), None, stored

    def layer_in_floats(self, graph: Builder, layer: Layer) -> str:
        """Writes the layer on dequantised operands, which runtimes take as a call for integer arithmetic."""
        x, weights, bias, integer_bias = self._operands(graph, layer)
        inputs = [
            self._dequantized(graph, x),
            graph.op("DequantizeLinear", *weights, axis=int(layer.op_type != "Conv")),
        ]
        inputs += [graph.op("DequantizeLinear", *integer_bias, axis=0)] if integer_bias else []
        op_type = "MatMul" if layer.op_type == "Gemm" and not integer_bias else layer.op_type
        result = graph.op(op_type, *inputs, **(attributes_of(layer.node) if op_type == "Conv" else {}))
        graph.nodes[-1].name = layer.node.name
        return graph.add_bias(layer, result, bias)

    def _write_layer(self, graph: Builder, layer: Layer) -> None:
        if layer.op_type == "Gather":
            self.form.rounder.look_up(graph, layer)
            graph.name_result(layer.output)
        elif not self.form.operators or layer.addend:
            self._finish(graph, layer.node, layer.output, self.layer_in_floats(graph, layer))
        else:
            (x, weights, _, bias), y = self._operands(graph, layer), self._params_for(graph, layer.output)
            if layer.op_type == "Conv":
                result = graph.op("QLinearConv", *x, *weights, *y, *bias[:1], **attributes_of(layer.node))
            elif bias:
                result = graph.op("com.microsoft:QGemm", *x, *weights, bias[0], *y)
            else:
                result = graph.op("QLinearMatMul", *x, *weights, *y)
            graph.nodes[-1].name = layer.node.name
            self._publish(graph, layer.output, Quantized(result, *y))

    def _write_link(self, graph: Builder, node: NodeProto) -> None:
        operands = [self._quantized(graph, name) for name in operands_of(node)]
        rest, first, name = node.input[len(operands) :], operands[0], node.output[0]
        settings, count = attributes_of(node), len(node.output)
        if self._is_rounded(node, name) and self._clips_nothing(graph, node, first):
            self._publish(graph, name, first)
        elif self.form.operators and node.op_type in MOVERS:
            results = graph.ops(node.op_type, [first.integers, *rest], count, **settings)
            for output, integers in zip(node.output, results, strict=True):
                self._publish(graph, output, first._replace(integers=integers))
        elif self.form.operators and node.op_type in QLINEAR and "dilations" not in settings:
            y, flat = self._params_for(graph, name), [part for operand in operands for part in operand]
            settings |= {"axis": settings.get("axis", -1), "opset": FIRST_OPSET} if node.op_type == "Softmax" else {}
            op_type = f"{'' if node.op_type == 'MatMul' else 'com.microsoft:'}QLinear{node.op_type}"
            inputs = [*y, *flat] if node.op_type == "Concat" else [*flat, *y]
            self._publish(graph, name, Quantized(graph.op(op_type, *inputs, **settings), *y))
        else:
            inputs = [*(self._dequantized(graph, operand) for operand in operands), *rest]
            nearest = node.op_type == "Resize" and settings.get("mode", b"nearest") == b"nearest"
            kept = [first.scale, first.zero] if node.op_type in MOVERS or nearest else None
            for output, floats in zip(node.output, graph.ops(node.op_type, inputs, count, **settings), strict=True):
                self._finish(graph, node, output, floats, kept)

    def _clips_nothing(self, graph: Builder, node: NodeProto, x: Quantized) -> bool:
        """Whether the node is a clamp whose work the rounding of its input has done."""
        if (bounds := self._bounds_of(node)) is None:
            return False
        scale, zero = (graph.model.constants[name].item() for name in (x.scale, x.zero))
        low, high = ((limit - zero) * scale for limit in self.form.activations.limits)
        return bool(bounds[0] - scale / 2 <= low and high <= bounds[1] + scale / 2)
