"""Operators that move elements about. In the core, most are views."""

import itertools
from collections.abc import Sequence

import torch

from .._builder import Builder, Operand, Size, Value
from .._internals import aten, prims, statically_known_true
from .._nodes import fills_its_memory, order_of
from .._registry import translates
from .._support import require
from .promotion import is_one

END = 2**63 - 1


@translates(aten.alias, aten.detach, aten.clone, aten.lift_fresh_copy, aten.lift_fresh, aten.alias_copy)
def same(b: Builder, x: Value) -> Value:
    return x


@translates(aten.sym_constrain_range, aten.sym_constrain_range_for_size, aten._assert_tensor_metadata)
def hint_for_the_tracer(b: Builder, *arguments: object, **keywords: object) -> None:
    pass


@translates(aten.view.default, aten._unsafe_view, aten._reshape_alias, aten.view_copy.default, aten.squeeze)
def reshape(b: Builder, x: Value, *_: object) -> Value:
    return b.reshape(x, b.out.shape)


@translates(aten.unsqueeze)
def unsqueeze(b: Builder, x: Value, axis: int) -> Value:
    return b.op("Unsqueeze", x, b.ints([axis]))


@translates(aten.expand)
def expand(b: Builder, x: Value, _: object) -> Value:
    return b.expand(x, b.out.shape)


@translates(aten.copy.default)
def copy(b: Builder, _: Value, source: Operand, non_blocking: bool) -> Value:
    return b.expand(b.value(source, b.out.dtype), b.out.shape)


@translates(aten.permute, aten.permute_copy)
def permute(b: Builder, x: Value, order: Sequence[int]) -> Value:
    return b.permute(x, [axis % x.rank for axis in order])


@translates(aten.as_strided.default)
def as_strided(b: Builder, x: Value, *_: object) -> Value:
    """Decompositions use it to give the same elements other strides."""
    same_size = statically_known_true(x.fake.numel() == b.out.numel())
    require(same_size and fills_its_memory(x.fake) and fills_its_memory(b.out), "it skips or repeats elements")
    order = order_of(b.out)
    in_memory = b.reshape(b.permute(x, order_of(x.fake)), [b.out.shape[axis] for axis in order])
    return b.permute(in_memory, [order.index(axis) for axis in range(len(order))])


@translates(aten.transpose.int)
def transpose(b: Builder, x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return b.permute(x, order)


@translates(aten.t)
def t(b: Builder, x: Value) -> Value:
    return transpose(b, x, 0, -1)


@translates(aten.slice.Tensor, aten.slice_copy.Tensor)
def slice_(b: Builder, x: Value, axis: int, start: Size | None, end: Size | None, step: Size) -> Value:
    return b.slice(x, axis, 0 if start is None else start, END if end is None else end, step)


def _from_start(b: Builder, index: Size, size: Size) -> Size | Value:
    """An index that may be negative, as a place on an axis."""
    if isinstance(index, int):
        return index + size if index < 0 else index
    value = b.value(index, torch.int64)
    return b.where(value < 0, value + size, value)


@translates(aten.select.int, aten.select_copy.int)
def select(b: Builder, x: Value, axis: int, index: Size) -> Value:
    start = _from_start(b, index, x.shape[axis])
    return b.op("Squeeze", b.slice(x, axis, start, start + 1), b.ints([axis]))


@translates(aten.split.Tensor, aten.split_with_sizes, aten.split_with_sizes_copy.default)
def split(b: Builder, x: Value, _: object, axis: int) -> list[Value]:
    bounds = itertools.accumulate((part.shape[axis] for part in b.out), initial=0)
    return [b.slice(x, axis, start, end) for start, end in itertools.pairwise(bounds)]


@translates(aten.unbind.int, aten.unbind_copy.int)
def unbind(b: Builder, x: Value, axis: int) -> list[Value]:
    return [select(b, x, axis, index) for index in range(len(b.out))]


@translates(aten.cat.default)
def cat(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.rank == b.out.dim()]  # An empty vector goes with any shape.
    return b.op("Concat", *(b.value(part, b.out.dtype) for part in parts), axis=axis if b.out.dim() > 1 else 0)


@translates(aten.flip)
def flip(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes if x.rank else ():
        x = b.slice(x, axis, -1, -END, -1)
    return x


@translates(aten.repeat)
def repeat(b: Builder, x: Value, counts: Sequence[Size]) -> Value:
    return b.op("Tile", b.reshape(x, [1] * (len(counts) - x.rank) + list(x.shape)), b.ints(counts))


@translates(aten.constant_pad_nd)
def pad(b: Builder, x: Value, pads: Sequence[Size], filling: Operand) -> Value:
    axes = [-1 - index for index in range(len(pads) // 2)]
    return b.op("Pad", x, b.ints([*pads[::2], *pads[1::2]]), b.value(filling, x.dtype), b.ints(axes)) if axes else x


@translates(aten.select_backward)
def select_backward(b: Builder, gradient: Value, shape: Sequence[Size], axis: int, index: Size) -> Value:
    before = _from_start(b, index, shape[axis])
    after = b.value(shape[axis] - 1, torch.int64) - before
    return b.op("Pad", unsqueeze(b, gradient, axis), b.ints([before, after]), None, b.ints([axis]))


@translates(aten.select_scatter)
def select_scatter(b: Builder, x: Value, source: Value, axis: int, index: Size) -> Value:
    start = _from_start(b, index, x.shape[axis])
    return _spliced(b, x, unsqueeze(b, b.value(source, x.dtype), axis), axis, start, start + 1)


@translates(aten.slice_scatter)
def slice_scatter(
    b: Builder, x: Value, source: Value, axis: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    source, start = b.value(source, x.dtype), 0 if start is None else start
    first = b.op("Max", b.value(_from_start(b, start, x.shape[axis]), torch.int64), b.value(0, torch.int64))
    last = first + source.shape[axis] * step
    if is_one(step):
        return _spliced(b, x, source, axis, first, last)
    places = b.op("Range", first, last, b.value(step, torch.int64))
    places = b.reshape(places, [source.shape[axis]] + [1] * (x.rank - 1 - axis % x.rank))
    return b.op("ScatterElements", x, b.expand(places, source.shape), source, axis=axis)


def _spliced(b: Builder, x: Value, middle: Value, axis: int, start: Size | Value, end: Size | Value) -> Value:
    return b.op("Concat", b.slice(x, axis, 0, start), middle, b.slice(x, axis, end, END), axis=axis)


@translates(aten.tril)
def tril(b: Builder, x: Value, diagonal: Size) -> Value:
    return b.op("Trilu", x, b.value(diagonal, torch.int64), upper=0)


@translates(aten.triu)
def triu(b: Builder, x: Value, diagonal: Size) -> Value:
    return b.op("Trilu", x, b.value(diagonal, torch.int64), upper=1)


@translates(prims.broadcast_in_dim)
def broadcast_in_dim(b: Builder, x: Value, shape: Sequence[Size], axes: Sequence[int]) -> Value:
    require(list(axes) == sorted(axes), "its axes change places")
    sizes = dict(zip(axes, x.shape, strict=True))
    return b.expand(b.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)
