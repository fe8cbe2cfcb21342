"""Weights of 4 or 8 bits with a scale for each block, as MatMulNBits takes them."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto

from ortolan._errors import InvalidArgument
from ortolan._values.types import Array

from ._builder import Builder, Progress, replace_layers
from ._halves import widened
from ._layers import PRODUCTS, Index, Layer, Selection, find_layers
from ._model import attributes_of
from ._result import write
from ._rounding import smoothed_input
from ._storage import Path, load

BLOCK_SIZES = (16, 32, 64, 128, 256)


@dataclass
class BlockRule:
    bits: int
    block_size: int
    accuracy_level: int
    _results: dict[Hashable, tuple[Array, Array, Array | None]] = field(default_factory=dict)

    def _round(self, layer: Layer) -> tuple[Array, Array, Array | None]:
        """The codes, the scales, and what the rounding adds to each output on average if that is known.

        The weight of the largest size in each block gets the lowest level, so that all the levels are used.
        """
        weights, means = layer.smoothed()
        (outputs, depth), middle = weights.shape, 2 ** (self.bits - 1)
        padded = np.pad(np.ascontiguousarray(weights), ((0, 0), (0, -depth % self.block_size)))
        blocks = padded.reshape(outputs, -1, self.block_size)
        scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -middle
        levels = np.clip(np.rint(blocks / np.where(scales == 0, 1, scales)), -middle, middle - 1)
        drift = None if means is None else (levels * scales - blocks).reshape(outputs, -1)[:, :depth] @ means
        codes = (levels + middle).astype(np.uint8)
        return codes if self.bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0], drift

    def takes_table(self, layer: Layer) -> bool:
        """Only one that a product shares. It would otherwise be stored twice."""
        along_rows = layer.op_type == "Gather" and attributes_of(layer.node).get("axis", 0) == 0
        return along_rows and layer.tied and layer.weights.shape[1] % self.block_size == 0

    def __call__(self, graph: Builder, layer: Layer) -> str:
        if (key := layer.calibrated_key) not in self._results:
            self._results[key] = self._round(layer)
        *arrays, drift = self._results[key]
        codes, scales = graph.store(key, lambda: arrays)
        (outputs, depth), form = layer.weights.shape, {"bits": self.bits, "block_size": self.block_size}
        if layer.op_type == "Gather":
            table = graph.op("Reshape", codes, graph.constant("table_shape", np.array([outputs, -1], np.int64)))
            inputs = (table, layer.input, scales)
            return graph.op("com.microsoft:GatherBlockQuantized", *inputs, gather_axis=0, quantize_axis=1, **form)
        form |= {"K": depth, "N": outputs, "accuracy_level": self.accuracy_level}
        result = graph.op("com.microsoft:MatMulNBits", smoothed_input(graph, layer), codes, scales, **form)
        return graph.add_bias(layer, result, layer.bias_without(drift))


def quantize_int4(
    model_input: Path | ModelProto,
    model_output: Path,
    *,
    block_size: int = 32,
    accuracy_level: int = 4,
    nodes_to_exclude: Collection[str] | None = None,
    use_external_data_format: bool = False,
    progress: Progress | None = None,
) -> int:
    """Quantises the weights of MatMul and Gemm, and any table tied to them. Returns how many nodes it has changed.

    An `accuracy_level` of 4 lets a runtime round the inputs to 8 bits, and 1 keeps them in float32.
    """
    if block_size not in BLOCK_SIZES:
        raise InvalidArgument(f"the block size must be one of {BLOCK_SIZES}, got {block_size}")
    if accuracy_level not in range(5):
        raise InvalidArgument(f"accuracy_level must be from 0 to 4, got {accuracy_level}")

    original = load(model_input)
    model, rule = widened(original), BlockRule(4, block_size, accuracy_level)
    found, selection = find_layers(Index(model)), Selection(PRODUCTS, excluded=nodes_to_exclude)
    layers = selection.of(found)
    keys, tables = {layer.key for layer in layers}, Selection(["Gather"], excluded=nodes_to_exclude).of(found)
    layers += [table for table in tables if table.key in keys and rule.takes_table(table)]
    result = replace_layers(model, layers, rule, progress)
    return write(original, result, len(layers), selection, model_output, use_external_data_format)
