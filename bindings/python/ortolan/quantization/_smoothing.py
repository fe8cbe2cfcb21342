"""Evens out the channels of a layer's input, so that one scale suits them all.

Dividing a channel by `s` and multiplying its weights by `s` changes nothing in floats. In integers, it keeps a few
large channels from taking all the levels. Where the division can move into the weights that make the value, it is free
(equalisation). Elsewhere it takes a Mul (smoothing).
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import NodeProto

from ortolan._values.types import Array

from ._builder import Builder, rewrite
from ._calibration import Statistics
from ._layers import Index, Layer, Smoothing
from ._model import Model, attributes_of, op_of

# How much of the channels' unevenness is taken from the input and given to the weights.
STRENGTHS = (0.25, 0.5, 0.75)
# A Mul is worth its time if it leaves no more than this share of the noise.
WORTHWHILE = 0.7
# These commute with a positive scale for each channel. The second kind does so only if the channels are on axis 1.
ELEMENTWISE = ("Identity", "LeakyRelu", "Relu")
SPATIAL = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")


def input_axes(layers: Sequence[Layer]) -> dict[str, int | None]:
    """The channels' axis in each value that the layers read, or None where they disagree."""
    axes: dict[str, int | None] = {}
    for layer in layers:
        if layer.op_type != "Gather":
            axes[layer.input] = (
                layer.channel_axis if axes.get(layer.input, layer.channel_axis) == layer.channel_axis else None
            )
    return axes


class _Noise:
    """Predicts the variance that rounding a layer's input and weights adds to its result, relative to that result."""

    def __init__(self, layer: Layer, statistics: Statistics) -> None:
        weights = layer.grouped(layer.weights)
        self.low, self.high = np.minimum(statistics.low, 0), np.maximum(statistics.high, 0)
        self.peaks = np.maximum.reduce([np.abs(weights[..., tap]) for tap in range(weights.shape[3])])
        self.energy = np.einsum("gnkt,gnkt->gk", weights, weights).ravel().astype(np.float64)
        # Only the input's variance meets the weights' errors, since the bias makes up for its mean.
        self.variance = np.maximum(statistics.mean_square - statistics.mean**2, 0) * weights.shape[3]
        self.signal = float(self.energy @ statistics.mean_square) or 1

    def __call__(self, scales: Array) -> float:
        groups = len(self.peaks)
        input_step = ((self.high / scales).max() - (self.low / scales).min()) / 255
        weight_steps = (self.peaks * scales.reshape(groups, 1, -1)).max(2).astype(np.float64) / 127
        from_weights = (weight_steps**2).sum(1) @ (self.variance / scales**2).reshape(groups, -1).sum(1)
        return float(float(input_step) ** 2 * (self.energy @ scales**2) + from_weights) / 12 / self.signal


def _best_scales(layers: Sequence[Layer], statistics: Mapping[str, Statistics]) -> tuple[Array, float]:
    """For layers whose inputs share their scales; and the share of the noise that is left with them."""
    models = [_Noise(layer, statistics[layer.input]) for layer in layers]

    def profile(vectors: list[Array], floor: float) -> Array:
        """A channel that the samples hardly used may yet be used, so it counts as no smaller than `floor` of most."""
        vector = np.max([each / (each.max() or 1) for each in vectors], 0)
        typical = np.median(vector[vector > 1e-6]) if vector.any() else 1
        return np.asarray(np.maximum(vector / typical, floor), np.float32)

    peaks = profile([np.maximum(-each.low, each.high) for each in models], floor=1 / 4)
    gains = profile([np.sqrt(each.energy) for each in models], floor=1 / 16)
    choices = [np.ones_like(peaks), *(peaks**strength / gains ** (1 - strength) for strength in STRENGTHS)]
    noises = [sum(model(scales) for model in models) for scales in choices]
    best = int(np.argmin(noises)) if np.isfinite(noises).all() else 0
    return choices[best], noises[best] / noises[0] if best else 1


def _by_input(layers: Sequence[Layer], statistics: Mapping[str, Statistics]) -> dict[str, list[Layer]]:
    readers = defaultdict(list)
    for layer in layers:
        if layer.op_type != "Gather" and layer.input in statistics and statistics[layer.input].axis is not None:
            readers[layer.input].append(layer)
    return readers


def with_means(layers: Sequence[Layer], statistics: Mapping[str, Statistics]) -> list[Layer]:
    known = _by_input(layers, statistics)
    return [
        replace(layer, input_means=statistics[layer.input].mean) if layer.input in known else layer for layer in layers
    ]


def smoothed(layers: Sequence[Layer], statistics: Mapping[str, Statistics]) -> list[Layer]:
    """The layers, with a smoothing for those that gain enough by it."""
    chosen = {}
    for name, readers in _by_input(layers, statistics).items():
        scales, left = _best_scales(readers, statistics)
        if left < WORTHWHILE:
            low, high = statistics[name].low / scales, statistics[name].high / scales
            chosen[name] = Smoothing(scales, float(low.min()), float(high.max()))
    return [replace(layer, smoothing=chosen[layer.input]) if layer.input in chosen else layer for layer in layers]


@dataclass
class _Stream:
    """Values that must share their channels' scales, as all those along a chain of residual sums do."""

    axis: int
    channels: int
    values: set[str] = field(default_factory=set)
    readers: list[Layer] = field(default_factory=list)
    # The constants that make the values: a node, the place among its inputs, and the channels' axis in the constant.
    sources: list[tuple[NodeProto, int, int]] = field(default_factory=list)

    def grow(self, index: Index, layers: Mapping[int, Layer], first: str) -> bool:
        """Returns whether only layers read the values, and only constants that can be scaled make them."""
        pending = [first]
        while pending:
            if (name := pending.pop()) in self.values:
                continue
            self.values.add(name)
            producer = index.producers.get(name)
            if producer is None or name in index.outputs or name != producer.output[0]:
                return False
            if (inputs := self._take_producer(index, layers.get(id(producer)), producer)) is None:
                return False
            pending += inputs
            for node in index.readers[name]:
                if (layer := layers.get(id(node))) and layer.input == name != layer.addend:
                    if layer.op_type == "Gather" or layer.channel_axis != self.axis:
                        return False
                    self.readers.append(layer)
                elif self._passes(node):
                    pending.append(node.output[0])
                else:
                    return False
        return True

    def _passes(self, node: NodeProto) -> bool:
        return op_of(node) in ("Add", *ELEMENTWISE, *(SPATIAL if self.axis == 1 else ()))

    def _take_producer(self, index: Index, layer: Layer | None, node: NodeProto) -> list[str] | None:
        """Notes the node's constants, and returns its inputs that belong to the stream; or None if it cannot scale."""
        op, constants = op_of(node), [index.floats(name) for name in node.input]
        places = [place for place, array in enumerate(constants) if array is not None]
        variables = [name for name, array in zip(node.input, constants, strict=True) if array is None and name]
        inputs: list[str]
        if layer and op != "Gather" and layer.channel_axis == self.axis and not layer.addend:
            outputs_last = op != "Conv" and not attributes_of(node).get("transB")
            sources, inputs = [(place, -1 if outputs_last or place == 2 else 0) for place in places if place], []
        elif (op, self.axis) in (("BatchNormalization", 1), ("LayerNormalization", -1)) and variables == node.input[:1]:
            sources, inputs = [(place, -1) for place in places if place < 3], []
        elif self.axis == -1 and (op == "Add" or (op == "Mul" and len(places) == 1)):
            sources, inputs = [(place, -1) for place in places], variables if op == "Add" else []
        elif self._passes(node) and not places:
            sources, inputs = [], variables
        else:
            return None
        if any(np.asarray(constants[place]).shape[axis:][:1] != (self.channels,) for place, axis in sources):
            return None
        self.sources += [(node, place, axis) for place, axis in sources]
        return inputs


def equalized(index: Index, layers: Sequence[Layer], statistics: Mapping[str, Statistics]) -> Model:
    """A model that gives the same results, and whose layers have more even inputs wherever that is free."""
    owners, seen = {id(layer.node): layer for layer in layers}, set()
    arrays: dict[tuple[int, int], Array] = {}

    def current(node: NodeProto, place: int) -> Array:
        return np.asarray(arrays.get((id(node), place), index.floats(node.input[place])))

    for name, (reader, *_) in _by_input(layers, statistics).items():
        stream = _Stream(reader.channel_axis, len(statistics[name].low))
        if name in seen or not stream.grow(index, owners, name):
            continue
        seen |= stream.values
        if len({each.weights.ndim for each in stream.readers}) > 1 or any(
            each.input not in statistics for each in stream.readers
        ):
            continue
        scales, left = _best_scales(stream.readers, statistics)
        if left == 1:
            continue
        for node, place, axis in stream.sources:
            array = current(node, place)
            arrays[id(node), place] = array / (scales if axis else scales.reshape(-1, *[1] * (array.ndim - 1)))
        for layer in stream.readers:
            array = current(layer.node, 1)
            inputs_first = layer.op_type != "Conv" and not attributes_of(layer.node).get("transB")
            arrays[id(layer.node), 1] = (
                array * scales[:, None] if inputs_first else layer.scaled_by_input(array, scales)
            )

    def rule(graph: Builder, node: NodeProto) -> bool:
        if not (places := [place for place in range(len(node.input)) if (id(node), place) in arrays]):
            return False
        copy = graph.copy(node)
        for place in places:
            copy.input[place] = graph.constant(f"{node.input[place]}_equalized", arrays[id(node), place])
        return True

    return rewrite(index.model, rule)
