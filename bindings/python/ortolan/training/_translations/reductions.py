import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import torch

from .._builder import Builder, Operand, Size, Value
from .._internals import aten, prims
from .._registry import translates
from .promotion import computed_as, widened

Axes: TypeAlias = Sequence[int] | int | None


def _listed(x: Value, axes: Axes) -> list[int]:
    """No axis means all, and a scalar has none whatever is named."""
    listed = [axes] if isinstance(axes, int) else axes
    return [axis % x.rank for axis in listed] if listed and x.rank else list(range(x.rank))


def _fold(b: Builder, operator: str, x: Value, axes: list[int], keep: bool) -> Value:
    return b.op(operator, x, b.ints(axes), keepdims=int(keep)) if axes else x


def _count(x: Value, axes: list[int]) -> Size:
    return math.prod(x.shape[axis] for axis in axes)


def _reduce(operator: str, b: Builder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _fold(b, operator, widened(b, b.value(x, b.out.dtype)), _listed(x, axes), keep)


translates(aten.sum, prims.sum)(functools.partial(_reduce, "ReduceSum"))
translates(aten.prod)(functools.partial(_reduce, "ReduceProd"))
translates(aten.amax, aten.max.default)(functools.partial(_reduce, "ReduceMax"))
translates(aten.amin, aten.min.default)(functools.partial(_reduce, "ReduceMin"))


@translates(aten.mean)
def mean(b: Builder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _reduce("ReduceSum", b, x, axes, keep) / _count(x, _listed(x, axes))


@translates(aten.any.default, aten.any.dim, aten.any.dims)
def any_(b: Builder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    truths = b.value(b.value(x, torch.bool), torch.uint8)
    return _fold(b, "ReduceMax", truths, [] if axes == [] else _listed(x, axes), keep)


@translates(aten.var_mean.correction)
def var_mean(b: Builder, x: Value, axes: Axes, *, correction: Operand | None, keepdim: bool) -> tuple[Value, Value]:
    listed, wide = _listed(x, axes), widened(b, x)
    count = b.value(_count(x, listed), wide.dtype)
    centre = _fold(b, "ReduceSum", wide, listed, keep=True) / count
    deviations = wide - centre
    freedom = b.op("Max", count - (1 if correction is None else correction), b.value(0, wide.dtype))
    variance = _fold(b, "ReduceSum", deviations * deviations, listed, keepdim) / freedom
    return variance, centre if keepdim or not listed else b.op("Squeeze", centre, b.ints(listed))


@translates(aten.var.correction)
def var(b: Builder, x: Value, axes: Axes, *, correction: Operand | None, keepdim: bool) -> Value:
    return var_mean(b, x, axes, correction=correction, keepdim=keepdim)[0]


def _vector(b: Builder, x: Value) -> Value:
    """An operator along an axis takes a scalar for a vector."""
    wide = b.value(x, computed_as(x.dtype))
    return wide if x.rank else b.reshape(wide, [1])


def _arg_extreme(operator: str, b: Builder, x: Value, axis: int | None, keep: bool) -> Value:
    lines = b.reshape(_vector(b, x), [-1]) if axis is None else _vector(b, x)
    return b.reshape(b.op(operator, lines, axis=axis or 0, dtype=torch.int64), b.out.shape)


def _extreme(operator: str, b: Builder, x: Value, axis: int, keep: bool) -> list[Value]:
    places = b.op(operator, _vector(b, x), axis=axis, dtype=torch.int64)
    found = b.op("GatherElements", _vector(b, x), places, axis=axis)
    return [b.reshape(result, b.out[0].shape) for result in (found, places)]


translates(aten.argmax)(functools.partial(_arg_extreme, "ArgMax"))
translates(aten.argmin)(functools.partial(_arg_extreme, "ArgMin"))
translates(aten.max.dim)(functools.partial(_extreme, "ArgMax"))
translates(aten.min.dim)(functools.partial(_extreme, "ArgMin"))


@translates(aten.topk)
def topk(b: Builder, x: Value, count: Size, axis: int, largest: bool, _: bool) -> list[Value]:
    lines = _vector(b, x)
    dtypes = [lines.dtype, torch.int64]
    results = b.ops("TopK", lines, b.ints([count if x.rank else 1]), dtypes=dtypes, axis=axis, largest=int(largest))
    return [b.reshape(result, b.out[0].shape) for result in results]


def _along(operator: str, b: Builder, x: Value, axis: int, half_to_float: bool = False) -> Value:
    lines = _vector(b, b.value(x, b.out.dtype))
    cumulative = operator.startswith("Cum")
    result = b.op(operator, lines, b.value(axis, torch.int64)) if cumulative else b.op(operator, lines, axis=axis)
    return result if x.rank else b.reshape(result, [])


translates(aten.cumsum.default)(functools.partial(_along, "CumSum"))
translates(aten._softmax)(functools.partial(_along, "Softmax"))
translates(aten._log_softmax)(functools.partial(_along, "LogSoftmax"))
