"""The classes, in the module where onnxruntime defines them."""

from ortolan import InferenceSession, IOBinding, OrtDevice, OrtDeviceVendorId, OrtValue, SparseTensor

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtDeviceVendorId", "OrtValue", "Session", "SparseTensor"]
