"""`onnxruntime.quantization`, where onnxruntime's own is not installed."""

import sys

from ortolan.quantization import *  # noqa: F403

# Programs also import these names from the modules that define them in onnxruntime.
for _module in ("calibrate", "preprocess", "quant_utils", "quantize", "shape_inference"):
    sys.modules[f"{__name__}.{_module}"] = globals()[_module] = sys.modules[__name__]
