"""The modules below `onnxruntime.capi` that clients import from.

They are loaded under that name too, so they import the rest of Ortolan absolutely.
"""

from . import _pybind_state, build_and_package_info, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "build_and_package_info", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
