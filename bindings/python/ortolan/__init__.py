"""Ortolan runs ONNX models, with the API of onnxruntime."""

from . import _core
from ._custom_ops import custom_op
from ._errors import (
    Error,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    OutOfMemory,
)
from ._loading import describe_graph
from ._metadata import ModelMetadata, NodeArg
from ._options import GraphOptimizationLevel, RunOptions, SessionOptions
from ._session import InferenceSession

__version__ = _core.VERSION
