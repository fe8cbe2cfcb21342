"""Makes models smaller and faster by rounding their weights. It needs the extra `ortolan[quantize]`.

The files that it writes are ordinary ONNX, which onnxruntime runs as well.
"""

from ._dynamic import QuantType, quantize_dynamic
from ._int4 import quantize_int4

__all__ = ["QuantType", "quantize_dynamic", "quantize_int4"]
