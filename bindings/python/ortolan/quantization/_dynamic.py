"""Weights of 8 bits, with each input quantised as it arrives."""

import enum
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, version_converter

from ortolan._errors import InvalidArgument
from ortolan._values.types import Array

from ._rewriter import Builder, Path, Progress, Selection, attributes_of, load, rewrite, save

OP_TYPES = ("Conv", "Gather", "Gemm", "MatMul")
FIRST_OPSET = 11  # That of DynamicQuantizeLinear.


class QuantType(enum.Enum):
    QInt8 = 0
    QUInt8 = 1


@dataclass
class Quantizer:
    signed: bool
    symmetric: bool
    per_channel: bool
    reduce_range: bool

    def round(self, weights: Array, axis: int | None = None) -> list[Array]:
        """The integers, the scale and the zero point: of all the weights, or of each column for axis 0."""
        steps, dtype = 127 if self.reduce_range else 255, np.int8 if self.signed else np.uint8
        first = -(steps + 1) // 2 if self.signed else 0
        low, high = weights.min(axis, initial=0).astype(np.float64), weights.max(axis, initial=0).astype(np.float64)
        scale = (np.maximum(-low, high) / (steps // 2) if self.symmetric else (high - low) / steps).astype(np.float32)
        scale = np.where(scale >= np.finfo(np.float32).tiny, scale, np.float32(1))
        zero = first + (np.full_like(scale, (steps + 1) // 2) if self.symmetric else np.rint(-low / scale))
        integers = np.clip(np.rint(weights / scale) + zero, first, first + steps)
        return [integers.astype(dtype), scale, np.asarray(zero, dtype)]

    def __call__(self, graph: Builder, node: NodeProto, weights: Array) -> bool:
        def integer_layer(op_type: str, x: str, stored: list[str], **attributes: Any) -> str:
            (x_integers, x_scale, x_zero), (integers, scale, zero) = graph.quantized_input(x), stored
            sums = graph.op(op_type, x_integers, integers, x_zero, zero, **attributes)
            return graph.op("Mul", graph.op("Cast", sums, to=TensorProto.FLOAT), graph.op("Mul", x_scale, scale))

        def multiply(x: str, key: tuple[object, ...], matrix: Array) -> str:
            stored = graph.store(key, lambda: self.round(matrix, 0 if self.per_channel else None))
            return integer_layer("MatMulInteger", x, stored)

        if node.op_type == "Gather":
            if weights.ndim < 2:
                return False
            table, scale, zero = graph.store((node.input[0],), lambda: self.round(weights))
            graph.op("DequantizeLinear", graph.op("Gather", table, node.input[1], **attributes_of(node)), scale, zero)
        elif node.op_type == "Conv":
            stored = graph.store((node.input[1],), lambda: self.round(weights))
            result = integer_layer("ConvInteger", node.input[0], stored, **attributes_of(node))
            if len(node.input) > 2 and node.input[2]:
                column = np.array([-1] + [1] * (weights.ndim - 2), np.int64)
                (shape,) = graph.store(("bias_shape", weights.ndim), lambda: [column])
                graph.op("Add", result, graph.op("Reshape", node.input[2], shape))
        else:
            return graph.product(node, weights, multiply)
        return True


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
    if getattr(weight_type, "name", None) not in QuantType.__members__:
        raise InvalidArgument(f"weight_type must be QuantType.QInt8 or QUInt8, got {weight_type}")
    signed, extra = weight_type.name == "QInt8", dict(extra_options or {})
    symmetric = bool(extra.pop("WeightSymmetric", signed))
    ignored = [*extra, *(op_type for op_type in op_types_to_quantize or () if op_type not in OP_TYPES)]
    if ignored:
        warnings.warn(f"quantize_dynamic ignores {', '.join(ignored)}", stacklevel=2)

    model = load(model_input)
    if any(opset.domain in ("", "ai.onnx") and opset.version < FIRST_OPSET for opset in model.opset_import):
        model = version_converter.convert_version(model, FIRST_OPSET)
    selection = Selection(set(op_types_to_quantize or OP_TYPES) & set(OP_TYPES), nodes_to_quantize, nodes_to_exclude)
    count = rewrite(model, selection, Quantizer(signed, symmetric, per_channel, reduce_range), progress)
    save(model, model_output, model_input, use_external_data_format)
    return count
