"""The session."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _core
from ._loading import Model, Request
from ._metadata import ModelMetadata, NodeArg
from ._options import RunOptions, SessionOptions


class InferenceSession:
    """A model, ready to run. Any number of threads may use it at once."""

    def __init__(self, path_or_bytes: Model, sess_options: SessionOptions | None = None, **kwargs: object) -> None:
        request = Request(path_or_bytes, sess_options or SessionOptions())
        self._operators = request.operators
        self._sess = _core.Session(request)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        stop = None if run_options is None else run_options._stop
        return self._sess.run(output_names, input_feed, self._operators, stop, None)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(*port[:3]) for port in self._sess.inputs() if not port[3]]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(*port[:3]) for port in self._sess.outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._sess.metadata())

    def get_providers(self) -> list[str]:
        return self._sess.providers()
