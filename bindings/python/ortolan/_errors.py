"""The exceptions, under onnxruntime's names."""


class Error(Exception):
    """The base of all of Ortolan's exceptions."""


class Fail(Error):
    """A failure of no other kind, such as a run that was terminated."""


class InvalidArgument(Error, ValueError):
    """An input or an option is wrong, or missing."""


class NoSuchFile(Error):
    """The model or its external data cannot be found."""


class InvalidProtobuf(Error):
    """The bytes are not an ONNX model."""


class InvalidGraph(Error):
    """The model contradicts itself or passes a limit."""


class NotImplemented(Error):
    """The model or the call needs something that Ortolan lacks."""


class OutOfMemory(Fail, MemoryError):
    """A tensor is too large for the memory that is free."""


# In the order of the core's ErrorCode.
CLASSES_BY_CODE = (Fail, InvalidArgument, NoSuchFile, InvalidProtobuf, InvalidGraph, NotImplemented, OutOfMemory, Fail)
