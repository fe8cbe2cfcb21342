"""`onnxruntime.backend`."""

from ortolan.backend import is_compatible, prepare, run, supports_device

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
