"""Makes models smaller and faster by rounding their weights. It needs the extra `ortolan[quantize]`.

The files that it writes are ordinary ONNX, which onnxruntime runs as well.
"""

from ._blocks import quantize_int4
from ._calibration import CalibrationDataReader, CalibrationMethod
from ._dynamic import quantize_dynamic
from ._float16 import quantize_float16
from ._optimize import optimize
from ._rounding import QuantType
from ._static import QuantFormat, quant_pre_process, quantize_static

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "QuantFormat",
    "QuantType",
    "optimize",
    "quant_pre_process",
    "quantize_dynamic",
    "quantize_float16",
    "quantize_int4",
    "quantize_static",
]
