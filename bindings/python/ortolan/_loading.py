"""Turns a model and its options into the core's request to load it."""

import os
from typing import TypeAlias

import numpy as np

from . import _core
from ._custom_ops import REGISTRY
from ._options import SessionOptions
from ._types import Array

Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


class Request:
    """What src/loading.cc reads."""

    def __init__(self, model: Model, options: SessionOptions) -> None:
        self.model = os.fspath(model) if isinstance(model, str | os.PathLike) else np.frombuffer(model, np.uint8)
        self.data_folder: str | None = None
        self.external_data: dict[str, Array] = {}
        self.initializers: dict[str, Array] = {}
        self.threads = options.intra_op_num_threads
        self.optimization = int(options.graph_optimization_level)
        self.log_severity = options.log_severity_level
        self.providers: list[str] = []
        self.sizes_by_name: dict[str, int] = {}
        self.sizes_by_denotation: dict[str, int] = {}
        self.operators = dict(REGISTRY)
        self.stop = _core.StopFlag()


def describe_graph(model: Model, options: SessionOptions | None = None) -> str:
    """The graph that a session with these options would run, one line for each node."""
    return _core.describe_graph(Request(model, options or SessionOptions()))
