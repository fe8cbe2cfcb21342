"""Runs PyTorch's forward and backward passes on Ortolan. docs/training.md is the manual."""

from ._backend import backend
from ._report import GraphReport, Report, report
from ._sessions import register, unregister
from ._support import FallbackPolicy, FallbackWarning, UnsupportedError

__all__ = [
    "FallbackPolicy",
    "FallbackWarning",
    "GraphReport",
    "Report",
    "UnsupportedError",
    "backend",
    "register",
    "report",
    "unregister",
]
