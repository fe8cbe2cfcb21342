"""PyTorch's symbolic numbers as tensors of rank 0."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import sympy
import torch

from ._internals import expression_of
from ._support import Unsupported

if TYPE_CHECKING:
    from ._builder import Builder, Value

_FOLDS = {"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "And": "And", "Or": "Or", "PowByNatural": "Pow"}
_FOLDS |= {"Mod": "Mod", "PythonMod": "Mod", "FloatPow": "Pow", "IntTrueDiv": "Div", "FloatTrueDiv": "Div"}
_COMPARISONS = {"==": "Equal", "!=": "Equal", "<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual"}
_ROUNDINGS = {"FloorToInt": "Floor", "CeilToInt": "Ceil", "RoundToInt": "Round", "floor": "Floor", "ceiling": "Ceil"}
_CONVERSIONS = {"ToFloat", "TruncToInt", "Identity"}


def _type_of(expression: Any) -> torch.dtype:
    if isinstance(expression, sympy.Expr):
        return torch.int64 if expression.is_integer else torch.float64
    return torch.bool


class Sizes:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._known: dict[Any, Value] = {}

    def derivable(self, number: Any) -> bool:
        expression = expression_of(number)
        return expression in self._known or all(symbol in self._known for symbol in expression.free_symbols)

    def learn_number(self, number: Any, value: Value) -> None:
        if self.derivable(number):
            return
        expression = expression_of(number)
        self._known[expression] = value
        if isinstance(expression, sympy.Eq) and expression.rhs == 1:  # The form that item() gives a bool.
            self._known.setdefault(expression.lhs, self._builder.value(value, torch.int64))

    def learn_shape(self, fake: torch.Tensor, value: Value) -> None:
        b = self._builder
        for axis, size in enumerate(fake.shape):
            if isinstance(size, torch.SymInt) and not self.derivable(size):
                shape = b.op("Shape", value, dtype=torch.int64)
                self.learn_number(size, b.op("Gather", shape, b.constant(axis, torch.int64)))

    def evaluate(self, expression: Any) -> Value:
        if expression not in self._known:
            self._known[expression] = self._builder.value(self._compute(expression), _type_of(expression))
        return self._known[expression]

    def _compute(self, expression: Any) -> Value:
        b, dtype, name = self._builder, _type_of(expression), type(expression).__name__

        def arguments(dtype: torch.dtype) -> list[Value]:
            return [b.value(self.evaluate(argument), dtype) for argument in expression.args]

        if not expression.free_symbols:
            kinds: dict[torch.dtype, Callable[[Any], object]] = {torch.bool: bool, torch.int64: int}
            return b.constant(kinds.get(dtype, float)(expression), dtype)
        if name in _FOLDS:
            return functools.reduce(functools.partial(b.op, _FOLDS[name]), arguments(dtype))
        if name == "Pow" and expression.exp.is_Integer and expression.exp > 0:
            return functools.reduce(functools.partial(b.op, "Mul"), arguments(dtype)[:1] * int(expression.exp))
        if name in ("FloorDiv", "CleanDiv") and dtype == torch.int64:
            x, y = arguments(dtype)
            truncates = name == "CleanDiv" or all(argument.is_nonnegative for argument in expression.args)
            return (x if truncates else x - b.op("Mod", x, y)) / y
        if name in _ROUNDINGS:
            return b.op(_ROUNDINGS[name], *arguments(torch.float64))
        if name in _CONVERSIONS:
            return arguments(dtype)[0]
        if name == "OpaqueUnaryFn_sqrt":
            return b.op("Sqrt", *arguments(dtype))
        if isinstance(expression, sympy.Rel):
            exact = all(_type_of(argument) == torch.int64 for argument in expression.args)
            result = b.op(_COMPARISONS[expression.rel_op], *arguments(torch.int64 if exact else torch.float64))
            return ~result if expression.rel_op == "!=" else result
        raise Unsupported(f"the size {expression} cannot be computed in the graph")
