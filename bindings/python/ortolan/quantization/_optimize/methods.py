"""The ways of quantising that the search tries."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._blocks import BlockRule
from .._builder import LayerRule, replace_layers
from .._calibration import Feeds, Statistics, observe, with_headroom
from .._dynamic import DynamicRule
from .._int8_graph import LINK_TYPES, Form, Int8Graph, values_of
from .._layers import PRODUCTS, Index, Layer, find_layers
from .._model import Model, attributes_of, op_of
from .._rounding import IntegerType, WeightRounder
from .._smoothing import equalized, input_axes, smoothed, with_means

# onnxruntime's sums of uint8 times int8 saturate on x86 without VNNI. Those of two uint8 are exact everywhere.
ACTIVATIONS = IntegerType(np.dtype(np.uint8))
WEIGHTS = IntegerType(np.dtype(np.uint8), symmetric=True)
# A core does about this many multiply-adds in the time that it takes to read one weight from memory.
WEIGHT_COST = 16
# A layer with fewer inputs for each output, such as a depthwise one, spends its time on memory and not on sums.
SHALLOW_DEPTH = 32


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    model: Model
    layers: list[Layer]  # Those that it can quantise.
    rule: LayerRule  # Quantises one layer alone.
    apply: Callable[[Sequence[Layer]], Model]
    clips: bool = True  # Whether it has fixed ranges, which an input unlike the samples may exceed.


class Calibrated:
    """A model that has been prepared for quantising, and what the samples showed of it."""

    def __init__(self, model: Model, samples: Callable[[], Iterator[Feeds]], threads: int) -> None:
        index = Index(model)
        layers = find_layers(index)
        statistics = observe(model, samples(), input_axes(layers), threads=threads)
        self.index = Index(equalized(index, layers, with_headroom(statistics)))
        self.model = self.index.model
        layers = [layer for layer in find_layers(self.index, absorb_biases=True) if layer.op_type != "Gather"]
        # Only convolutional networks gain by integers between their layers. Attention has a kernel of its own.
        types = set(LINK_TYPES) - {"MatMul", "Softmax"} if any(layer.op_type == "Conv" for layer in layers) else ()
        self.links = [node for node in self.index.nodes if op_of(node) in types]
        axes = dict.fromkeys(values_of(layers if self.links else (), self.links)) | input_axes(layers)
        self.statistics: dict[str, Statistics] = observe(self.model, samples(), axes, threads=threads)
        self.layers = with_means(layers, self.statistics)

    def work(self, layer: Layer) -> float:
        """An estimate of its time, in multiply-adds."""
        rows = 1.0
        if seen := self.statistics.get(layer.input):
            rows = seen.count / len(seen.lows) / math.prod(attributes_of(layer.node).get("strides", ()))
        return layer.weights.size * (rows + WEIGHT_COST)

    def methods(self, *, static: bool) -> list[Method]:
        """Those that can quantise a fair share of the work."""
        rounder, smooth = WeightRounder(WEIGHTS, per_channel=True), _deep(smoothed(self.layers, self.statistics))
        products = [layer for layer in smooth if layer.op_type in PRODUCTS]
        methods = [
            *(self._static_methods(rounder) if static else ()),
            self._layer_by_layer("dynamic int8", smooth, DynamicRule(rounder)),
            self._layer_by_layer("int8 in blocks of 128", products, BlockRule(8, 128, accuracy_level=4)),
            self._layer_by_layer("int8 in blocks of 32", products, BlockRule(8, 32, accuracy_level=4)),
            self._layer_by_layer("int4 in blocks of 32", products, BlockRule(4, 32, accuracy_level=4)),
        ]
        total = sum(map(self.work, self.layers))
        return [method for method in methods if sum(map(self.work, method.layers)) > total / 10]

    def _layer_by_layer(self, name: str, layers: list[Layer], rule: LayerRule) -> Method:
        return Method(
            name, self.model, layers, rule, lambda chosen: replace_layers(self.model, chosen, rule), clips=False
        )

    def _static_methods(self, rounder: WeightRounder) -> Iterator[Method]:
        statistics = with_headroom(self.statistics)
        ranges = {name: each.range for name, each in statistics.items()}
        graph = partial(Int8Graph, self.index, Form(ACTIVATIONS, rounder), ranges)
        plain = [layer for layer in self.layers if layer.input in ranges]
        smooth, rule = smoothed(plain, statistics), graph([]).layer_in_floats
        yield Method("static int8", self.model, smooth, rule, lambda chosen: graph(chosen).write())
        if len(deep := _deep(smooth)) < 0.9 * len(smooth):
            yield Method("static int8, deep layers", self.model, deep, rule, lambda chosen: graph(chosen).write())
        if graph(plain, self.links).links:
            yield Method(
                "static int8 throughout", self.model, plain, rule, lambda chosen: graph(chosen, self.links).write()
            )


def _deep(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.weights[0].size >= SHALLOW_DEPTH]
