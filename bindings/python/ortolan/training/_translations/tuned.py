"""What the translations to Ortolan's own training operators share. Those compute in float32."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._builder import Builder, Size, Value
from .._internals import decompose, is_concrete_int
from .._registry import Function, decomposes, translates
from .._support import require

SINGLE_OR_LESS = (torch.float32, torch.float16, torch.bfloat16)


def _decompose_doubles(operator: Any, first: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
    if first.dtype in SINGLE_OR_LESS and first.dim() > 0:
        return NotImplemented
    return decompose(operator, first, *arguments, **keywords)


def tuned(*overloads: Any) -> Callable[[Function], Function]:
    """Like `translates`, but where the first argument is float64 or a scalar, PyTorch's decomposition serves."""
    for overload in overloads:
        decomposes(overload)(functools.partial(_decompose_doubles, overload))
    return translates(*overloads)


def single(b: Builder, x: Value) -> Value:
    require(x.dtype in SINGLE_OR_LESS, f"its kernel does not take {x.dtype}")
    return b.value(x, torch.float32)


def fixed(sizes: Sequence[Size], axes: int) -> list[int]:
    """An attribute with a size for each axis. PyTorch lets one stand for all."""
    require(all(map(is_concrete_int, sizes)), "the size of its window is symbolic")
    return [int(size) for size in sizes] * (axes if len(sizes) == 1 else 1)


def as_channels(b: Builder, values: Value, rank: int) -> Value:
    """Broadcasts a vector along the second axis."""
    return b.reshape(values, [1, -1] + [1] * (rank - 2))
