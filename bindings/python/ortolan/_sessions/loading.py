"""Turns a model and its options into the core's request to load it."""

import os
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from .. import _core
from .._enums import GraphOptimizationLevel
from .._errors import InvalidArgument, require_int
from .._operators.custom import REGISTRY
from .._providers.choice import Choice, choose, for_core
from .options import SessionOptions


@runtime_checkable
class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto
# An absolute path, or the model's bytes.
Source: TypeAlias = str | bytes

DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


def absolute(path: str | os.PathLike[str]) -> str:
    """Unlike os.path.abspath it keeps "..", whose meaning depends on the links before it."""
    text = os.fsdecode(path)
    return text if not text or os.path.isabs(text) else os.path.join(os.getcwd(), text)


def source_of(model: Model) -> Source:
    if isinstance(model, str | os.PathLike):
        return absolute(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, ModelProto):
        return model.SerializeToString()
    raise TypeError(f"a model must be a path, bytes or an onnx.ModelProto, got {type(model).__name__}")


def checked(options: object) -> SessionOptions:
    if options is None:
        return SessionOptions()
    if not isinstance(options, SessionOptions):
        kind = type(options)
        raise TypeError(f"the options must be ortolan.SessionOptions, got {kind.__module__}.{kind.__name__}")
    if options.graph_optimization_level not in list(GraphOptimizationLevel):
        raise InvalidArgument(f"{options.graph_optimization_level!r} is not a GraphOptimizationLevel")
    return options


class Request:
    """What src/loading.cc reads into the core's LoadOptions."""

    def __init__(self, source: Source, options: SessionOptions, choice: Choice, stop: _core.StopFlag) -> None:
        self.model = os.fsencode(source) if isinstance(source, str) else np.frombuffer(source, np.uint8)
        # To onnxruntime, as here, a negative number is the default.
        self.threads = max(0, require_int(options.intra_op_num_threads, "intra_op_num_threads", -(2**31), 2**31 - 1))
        self.optimization = int(options.graph_optimization_level)
        self.config = {key: os.fsencode(str(value)) for key, value in options._config.items()}
        self.providers = [for_core(name, given) for name, given in choice.items()]
        self.fall_back = True
        self.sizes_by_name = options._sizes_by_name
        self.sizes_by_denotation = options._sizes_by_denotation
        self.initializers = options._initializers
        self.external_data = options._external_data
        self.operators = dict(REGISTRY)
        self.operator_libraries = options._operator_libraries
        self.optimized_model_path = b""
        self.profile_prefix: bytes | None = None
        self.log_severity = require_int(options.log_severity_level, "log_severity_level", -1, 4)
        self.stop = stop


def describe_graph(model: Model, options: SessionOptions | None = None) -> str:
    """The graph that a session with these options would run, one line for each node."""
    options = checked(options)
    choice = choose(list(options._providers.items()), None)
    return _core.describe_graph(Request(source_of(model), options, choice, options._stop))
