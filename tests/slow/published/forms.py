"""onnxruntime's tools. Each takes a model's path, inputs to calibrate on, and the path to write."""

from functools import partial

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16


def float16(source, feeds, path):
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def dynamic_int8(source, feeds, path):
    quantization.quantize_dynamic(onnx.load(source), path, weight_type=QuantType.QUInt8)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = iter(feeds)

    def get_next(self):
        return next(self.left, None)


def static_int8(source, feeds, path, activation_type=QuantType.QUInt8, **options):
    """Without `reduce_range`, onnxruntime's own sums saturate on a processor that lacks VNNI."""
    options |= {"activation_type": activation_type, "reduce_range": True}
    quantization.quantize_static(onnx.load(source), path, Calibration(feeds), **options)


def prepared_static_int8(source, feeds, path, **options):
    """After the step that onnxruntime recommends, which folds constants and batch norms."""
    quantization.quant_pre_process(source, prepared := path.with_name("prepared.onnx"), skip_symbolic_shape=True)
    static_int8(prepared, feeds, path, **options)


def static_int8_products(source, feeds, path):
    """By default nearly every operator is quantised, masks too, which few models survive. So users narrow it down."""
    per_channel = any(each.domain == "" and each.version >= 13 for each in onnx.load(source).opset_import)
    options = {"per_channel": per_channel, "op_types_to_quantize": ["Conv", "Gemm", "MatMul"]}
    prepared_static_int8(source, feeds, path, activation_type=QuantType.QInt8, **options)


FORMS = {
    "float16": float16,
    "dynamic_int8": dynamic_int8,
    "qdq": static_int8,
    "qdq_products": static_int8_products,
    "qoperator": partial(prepared_static_int8, quant_format=quantization.QuantFormat.QOperator),
}
