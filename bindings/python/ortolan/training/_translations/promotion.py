"""PyTorch's rules for the types of operands."""

from collections.abc import Callable
from typing import Any

import torch

from .._builder import Builder, Operand, Value
from .._internals import promoted_type
from .._registry import Function, translates


def computed_as(dtype: torch.dtype) -> torch.dtype:
    """Halves are computed in float32. Arithmetic on bools counts, and whatever is not 0 is true."""
    return {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}.get(dtype, dtype)


def widened(b: Builder, operand: Operand) -> Value:
    """In the type that the operator's result is computed in."""
    out = b.out[0] if isinstance(b.out, list | tuple) else b.out
    if isinstance(operand, Value) and operand.rank > 0:
        operand = b.value(operand, out.dtype)
    return b.value(operand, computed_as(out.dtype))


def promoted(b: Builder, *operands: Operand) -> list[Value]:
    """In their common type, for an operator whose result does not show it."""
    fakes = [operand.fake if isinstance(operand, Value) else operand for operand in operands]
    dtype = promoted_type(*fakes)
    return [b.value(b.value(operand, dtype), computed_as(dtype)) for operand in operands]


def pointwise(*operators: Any) -> Callable[[Function], Function]:
    """Like `translates`, but each positional argument arrives `widened`, be it a tensor, a number or a size."""

    def register(function: Function) -> Function:
        @translates(*operators)
        def translate(b: Builder, *operands: Operand | None, **keywords: object) -> Any:
            return function(b, *(None if each is None else widened(b, each) for each in operands), **keywords)

        return function

    return register


def is_one(number: object) -> bool:
    """Unlike ==, it never makes PyTorch guard on a symbol."""
    return isinstance(number, int | float) and number == 1
