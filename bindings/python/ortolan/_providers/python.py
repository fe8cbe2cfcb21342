"""Providers written in Python."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from .._errors import EPFail, InvalidArgument
from .._values.types import Array

if TYPE_CHECKING:
    import onnx

Compiled: TypeAlias = Callable[..., Sequence[Array]]


class ProviderGraph:
    """A part of a model, as a model of its own: standard ONNX at the newest opset, with constants folded."""

    def __init__(self, serialized: bytes, weights: dict[str, Array]) -> None:
        self.serialized = serialized
        # The initializers that `serialized` marks as external data. They are read-only, and may be kept.
        self.weights = weights

    def to_onnx(self) -> "onnx.ModelProto":
        """With a copy of the weights in it. Needs the onnx package."""
        import onnx

        model = onnx.load_model_from_string(self.serialized)
        for initializer in model.graph.initializer:
            if (weight := self.weights.get(initializer.name)) is not None:
                initializer.CopyFrom(onnx.numpy_helper.from_array(weight, initializer.name))
        return model


class ExecutionProvider(ABC):
    """The base of providers written in Python. An instance goes into `providers`, in place of a name."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def claim(self, graph: ProviderGraph) -> Sequence[bool | str]:
        """For each node of the graph, True to take it, or else the reason not to."""

    @abstractmethod
    def compile(self, graph: ProviderGraph) -> Compiled:
        """Returns a function from the graph's inputs, by position, to a list of its outputs. Threads may share it."""


class Absent(NamedTuple):
    """Stands for the Adapter of a provider that cannot run here."""

    why_unavailable: str


class Adapter:
    """A provider in the form that src/providers.cc calls. It turns the provider's failures into EPFail."""

    why_unavailable = None

    def __init__(self, provider: ExecutionProvider) -> None:
        self._provider = provider

    def claim(self, serialized: bytes, weights: dict[str, Array]) -> list[str | None]:
        with self._failing_to("choose its nodes"):
            answers = list(self._provider.claim(ProviderGraph(serialized, weights)))
        return [answer if isinstance(answer, str) else None if answer else "it gave no reason" for answer in answers]

    def compile(self, serialized: bytes, weights: dict[str, Array]) -> Callable[[list[Array]], list[Array]]:
        with self._failing_to("compile a region"):
            function = self._provider.compile(ProviderGraph(serialized, weights))

        def run(inputs: list[Array]) -> list[Array]:
            with self._failing_to("run a region", passing=(InvalidArgument, MemoryError)):
                if not isinstance(outputs := function(*inputs), list | tuple):
                    raise TypeError(f"its function must return a list of arrays, not {type(outputs).__name__}")
                return [np.asarray(output) for output in outputs]

        return run

    @contextmanager
    def _failing_to(self, action: str, passing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        try:
            yield
        except passing:
            raise
        except Exception as error:
            raise EPFail(f"{self._provider.name} failed to {action}: {type(error).__name__}: {error}") from error
