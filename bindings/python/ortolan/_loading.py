"""Turns a model and its options into the core's request to load it."""

import os
from collections.abc import Iterable
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from . import _core
from ._custom_ops import REGISTRY
from ._enums import GraphOptimizationLevel
from ._errors import Fail, InvalidArgument, Unsupported, require_int
from ._options import SessionOptions
from ._providers import CPU, Choice, choose, written_in_python
from ._python_providers import Adapter


@runtime_checkable
class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto
# An absolute path, or the model's bytes.
Source: TypeAlias = str | bytes

DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"
NO_CPU_KEY = "session.disable_cpu_ep_fallback"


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


def forbids_cpu(options: SessionOptions) -> bool:
    return str(options._config.get(NO_CPU_KEY, "0")) == "1"


class Request:
    """What src/loading.cc reads."""

    def __init__(self, source: Source, options: SessionOptions, choice: Choice, stop: _core.StopFlag) -> None:
        self.model = os.fsencode(source) if isinstance(source, str) else np.frombuffer(source, np.uint8)
        folder = options._config.get(DATA_FOLDER_KEY)
        self.data_folder = os.fsencode(folder) if folder else None
        self.map_weights = options._config.get("ortolan.map_weights") == "1"
        self.external_data = options._external_data
        self.initializers = options._initializers
        # To onnxruntime, as here, a negative number is the default.
        self.threads = max(0, require_int(options.intra_op_num_threads, "intra_op_num_threads", -(2**31), 2**31 - 1))
        self.optimization = int(options.graph_optimization_level)
        self.precision = str(options._config.get("ortolan.precision", "f32"))
        self.training = options._config.get("ortolan.training") == "1"
        self.config = {key: str(value) for key, value in options._config.items()}
        self.log_severity = require_int(options.log_severity_level, "log_severity_level", -1, 4)
        self.providers = {name: given if isinstance(given, dict) else {} for name, given in choice.items()}
        self.python_providers = {name: Adapter(each) for name, each in written_in_python(choice).items()}
        self.cpu_may_take_rest = not forbids_cpu(options) or choice.keys() <= {CPU}
        self.sizes_by_name = options._sizes_by_name
        self.sizes_by_denotation = options._sizes_by_denotation
        self.operators = dict(REGISTRY)
        self.stop = stop


def require_unchanged(files: Iterable["_core.Stamp"]) -> None:
    for path, size, modified_ns in files:
        try:
            now = os.stat(path)
        except OSError as error:
            raise Fail(f'cannot rebuild the session from "{os.fsdecode(path)}": {error.strerror}') from None
        if (now.st_size, now.st_mtime_ns) != (size, modified_ns):
            raise Fail(f'cannot rebuild the session: "{os.fsdecode(path)}" has changed since it was loaded')


def save_optimized(source: Source, options: SessionOptions, stop: _core.StopFlag) -> None:
    path = os.fsdecode(options.optimized_model_filepath)
    if path.endswith(".ort") or options._config.get("session.save_model_format") == "ORT":
        raise Unsupported(f'cannot save "{path}" in the .ort format: the optimised model is ONNX')
    data_file, min_bytes = (
        str(options._config.get(f"session.optimized_model_external_initializers_{key}", ""))
        for key in ("file_name", "min_size_in_bytes")
    )
    _core.export_model(Request(source, options, {}, stop), os.fsencode(path), os.fsencode(data_file), min_bytes)


def describe_graph(model: Model, options: SessionOptions | None = None) -> str:
    """The graph that a session with these options would run, one line for each node."""
    options = checked(options)
    choice = choose(list(options._providers.items()), None)
    return _core.describe_graph(Request(source_of(model), options, choice, options._stop))
