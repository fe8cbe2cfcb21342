"""The exceptions, under onnxruntime's names."""

import operator
import os
import sys
import warnings
from types import FrameType
from typing import SupportsIndex


class Error(Exception):
    """The base of all of Ortolan's exceptions."""


class Fail(Error):
    """A load or a run has failed. It is raised itself where no subclass fits, as for a run that was terminated."""


class RuntimeException(Error):
    """What onnxruntime raises for some of the mistakes that are an InvalidArgument here."""


class InvalidArgument(Fail, RuntimeException, ValueError, RuntimeError):
    """An input or an option is wrong, or missing. onnxruntime raises one base or another, by where it notices."""


class NoSuchFile(Error):
    """The model or its external data cannot be found."""


class InvalidProtobuf(Error):
    """The bytes are not an ONNX model."""


class InvalidGraph(Fail):
    """The model contradicts itself or passes a limit. onnxruntime raises a plain Fail for many of these."""


class NotImplemented(Error):
    """The model or the call needs something that Ortolan lacks."""


Unsupported = NotImplemented  # Under its own name, readers and linters would take it for the builtin.


class ModelLoadCanceled(Fail):
    """The load was ended through SessionOptions.set_load_cancellation_flag."""


class EPFail(Fail):
    """A provider is not available, or has failed where the CPU might not."""


class MissingConfigEntry(Error, RuntimeError):
    """The options have no config entry with that key."""


class OutOfMemory(Fail, MemoryError):
    """A tensor is too large for the memory that is free."""


# Ortolan never raises these, but clients name them in `except` clauses.
class DeviceReset(Error): ...


class EngineError(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


# In the order of the core's ErrorCode.
CLASSES_BY_CODE = (Fail, InvalidArgument, NoSuchFile, InvalidProtobuf, InvalidGraph, NotImplemented, OutOfMemory, Fail)


def warn(message: str) -> None:
    """Issues one of the core's warnings, at the line of the first caller outside this package."""
    level, package = 1, os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def require_int(value: object, what: str, low: int, high: int) -> int:
    if not isinstance(value, SupportsIndex) or not low <= (number := operator.index(value)) <= high:
        raise InvalidArgument(f"{what} must be a whole number from {low} to {high}, got {value!r}")
    return number
