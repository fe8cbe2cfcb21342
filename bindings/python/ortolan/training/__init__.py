"""Runs PyTorch's forward and backward passes on Ortolan. docs/training.md is the manual."""

from ._backend import backend
from ._check import MismatchWarning
from ._export import export
from ._module import ORTModule
from ._report import GraphReport, Report, report
from ._sessions import register, unregister
from ._support import FallbackPolicy, FallbackWarning, UnsupportedError

FALLBACK_DISABLE = FallbackPolicy.FALLBACK_DISABLE
FALLBACK_FORCE_TORCH_FORWARD = FallbackPolicy.FALLBACK_FORCE_TORCH_FORWARD
FALLBACK_FORCE_TORCH_BACKWARD = FallbackPolicy.FALLBACK_FORCE_TORCH_BACKWARD
FALLBACK_UNSUPPORTED_DEVICE = FallbackPolicy.FALLBACK_UNSUPPORTED_DEVICE
FALLBACK_UNSUPPORTED_DATA = FallbackPolicy.FALLBACK_UNSUPPORTED_DATA
FALLBACK_UNSUPPORTED_TORCH_MODEL = FallbackPolicy.FALLBACK_UNSUPPORTED_TORCH_MODEL

__all__ = [
    "FALLBACK_DISABLE",
    "FALLBACK_FORCE_TORCH_BACKWARD",
    "FALLBACK_FORCE_TORCH_FORWARD",
    "FALLBACK_UNSUPPORTED_DATA",
    "FALLBACK_UNSUPPORTED_DEVICE",
    "FALLBACK_UNSUPPORTED_TORCH_MODEL",
    "FallbackPolicy",
    "FallbackWarning",
    "GraphReport",
    "MismatchWarning",
    "ORTModule",
    "Report",
    "UnsupportedError",
    "backend",
    "export",
    "register",
    "report",
    "unregister",
]
