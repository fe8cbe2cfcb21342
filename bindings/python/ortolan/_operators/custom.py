"""Operators written in Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from .._errors import InvalidArgument
from .._values.types import Plain, plain

Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Operator:
    """A user's function, in the form that the core calls."""

    name: str
    function: Callable[..., object]

    def __call__(self, inputs: list[Any], attributes: dict[str, Any], outputs: int) -> list[Plain]:
        returned = self.function(*inputs, **attributes)
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) < outputs:
            raise InvalidArgument(f"the operator {self.name} returned {len(results)} of its node's {outputs} outputs")
        return [plain(result) for result in results[:outputs]]


REGISTRY: dict[str, Operator] = {}


def custom_op(domain: str, name: str) -> Callable[[Function], Function]:
    """Makes the decorated function the operator `name` of `domain`, for sessions created from now on.

    It is called with a node's inputs by position and its attributes by keyword, and returns an output or a tuple.
    """
    key = name if domain in ("", "ai.onnx") else f"{domain}:{name}"

    def register(function: Function) -> Function:
        REGISTRY[key] = Operator(key, function)
        return function

    return register
