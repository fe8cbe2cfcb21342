"""Weights of 8 bits, with each input quantised as it arrives."""

import enum
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from ._builder import Builder, Progress, replace_layers
from ._halves import widened
from ._layers import LAYER_TYPES, Index, Layer, Selection, find_layers
from ._model import attributes_of
from ._opsets import with_opset
from ._result import write
from ._rounding import IntegerType, QuantType, WeightRounder, smoothed_input
from ._storage import Path, load

FIRST_OPSET = 11  # That of DynamicQuantizeLinear.


@dataclass
class DynamicRule:
    rounder: WeightRounder

    def __call__(self, graph: Builder, layer: Layer) -> str:
        if layer.op_type == "Gather":
            return self.rounder.look_up(graph, layer)
        x = smoothed_input(graph, layer)
        x_integers, x_scale, x_zero = graph.once(("dynamic", x), lambda: graph.ops("DynamicQuantizeLinear", [x], 3))
        rounded, (integers, scale, zero) = self.rounder.round(layer), self.rounder.store(graph, layer)
        if layer.op_type == "Conv":
            if rounded.params.scale.ndim:  # ConvInteger takes one zero point, and the channels are not its last axis.
                scale = graph.constant(f"{scale}_by_channel", layer.along_channels(rounded.params.scale))
                zero = graph.constant(f"{zero}_of_all", np.asarray(rounded.params.zero[0]))
            sums = graph.op("ConvInteger", x_integers, integers, x_zero, zero, **attributes_of(layer.node))
        else:
            sums = graph.op("MatMulInteger", x_integers, integers, x_zero, zero)
        result = graph.op("Mul", graph.op("Cast", sums, to=TensorProto.FLOAT), graph.op("Mul", x_scale, scale))
        return graph.add_bias(layer, result, layer.bias_without(rounded.drift))


def quantize_dynamic(
    model_input: Path | ModelProto,
    model_output: Path,
    op_types_to_quantize: Collection[str] | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    weight_type: enum.Enum = QuantType.QInt8,
    nodes_to_quantize: Collection[str] | None = None,
    nodes_to_exclude: Collection[str] | None = None,
    use_external_data_format: bool = False,
    extra_options: Mapping[str, Any] | None = None,
    *,
    progress: Progress | None = None,
) -> int:
    """Takes the arguments of onnxruntime's function, and returns how many nodes it has quantised."""
    kind, extra = IntegerType.named(weight_type, "weight_type", reduce_range=reduce_range), dict(extra_options or {})
    kind = replace(kind, symmetric=bool(extra.pop("WeightSymmetric", kind.dtype.kind == "i")))
    ignored = [*extra, *(op_type for op_type in op_types_to_quantize or () if op_type not in LAYER_TYPES)]
    if ignored:
        warnings.warn(f"quantize_dynamic ignores {', '.join(ignored)}", stacklevel=2)

    original = load(model_input)
    model = with_opset(widened(original), FIRST_OPSET)
    selection = Selection(op_types_to_quantize or LAYER_TYPES, nodes_to_quantize, nodes_to_exclude)
    layers = selection.of(find_layers(Index(model)))
    result = replace_layers(model, layers, DynamicRule(WeightRounder(kind, per_channel)), progress)
    return write(original, result, len(layers), selection, model_output, use_external_data_format)
