"""The tables that the files of `_translations` fill."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])
Table: TypeAlias = dict[Any, Callable[..., Any]]

TRANSLATIONS: Table = {}
DECOMPOSITIONS: Table = {}
PASSES: list[Callable[[torch.fx.GraphModule], None]] = []


def overloads(operator: Any) -> list[Any]:
    if hasattr(operator, "overloads"):
        return [getattr(operator, name) for name in operator.overloads()]
    return [operator]


def _fills(table: Table, operators: tuple[Any, ...]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update((overload, function) for operator in operators for overload in overloads(operator))
        return function

    return register


def translates(*operators: Any) -> Callable[[Function], Function]:
    """Makes a function the translation of overloads, or of all in a packet. These are then not decomposed.

    It gets the `Builder` and the schema's arguments, with defaults filled in and tensors as `Value`s, but without the
    keywords that `builder.out` reflects (dtype, device, layout and so on). It returns a `Value`, or a sequence with
    None for each result that is not `builder.wanted`; each is cast to the type that PyTorch gives it. By raising
    `Unsupported`, it hands the node to PyTorch.
    """
    return _fills(TRANSLATIONS, operators)


def decomposes(*operators: Any) -> Callable[[Function], Function]:
    """Has a function traced in place of the operators, unless it returns NotImplemented."""
    return _fills(DECOMPOSITIONS, operators)


def before_autograd(rewrite: Function) -> Function:
    """Has a function rewrite each of Dynamo's graphs, in place."""
    PASSES.append(rewrite)
    return rewrite
