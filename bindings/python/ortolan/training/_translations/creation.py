import torch

from .._builder import Builder, Number, Operand, Size, Value
from .._internals import aten, prims
from .._registry import translates


def filled(b: Builder, filling: Operand) -> Value:
    return b.expand(b.value(filling, b.out.dtype), b.out.shape)


@translates(aten.full.default, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor)
def full(b: Builder, *arguments: Operand) -> Value:
    return filled(b, arguments[-1])


@translates(aten.zeros.default, aten.zeros_like, aten.new_zeros, aten.zero)
@translates(aten.empty.memory_format, aten.empty_like, aten.new_empty, aten.empty_permuted)
@translates(aten.empty_strided, aten.new_empty_strided)
def zeros(b: Builder, *_: object) -> Value:
    return filled(b, 0)


@translates(aten.ones.default, aten.ones_like, aten.new_ones)
def ones(b: Builder, *_: object) -> Value:
    return filled(b, 1)


def _progression(b: Builder, start: Number, step: Number) -> Value:
    """PyTorch has counted the elements, and computes them in the widest type."""
    places = b.op("Range", *(b.value(number, torch.int64) for number in (0, b.out.shape[0], 1)))
    return b.value(places, torch.float64 if b.out.dtype.is_floating_point else torch.int64) * step + start


@translates(aten.arange.default)
def arange(b: Builder, end: Number) -> Value:
    return _progression(b, 0, 1)


@translates(aten.arange.start, aten.arange.start_step)
def arange_from(b: Builder, start: Number, end: Number, step: Number = 1) -> Value:
    return _progression(b, start, step)


@translates(prims.iota)
def iota(b: Builder, length: Number, *, start: Number, step: Number, requires_grad: bool) -> Value:
    return _progression(b, start, step)


@translates(aten.linspace)
def linspace(b: Builder, start: Operand, end: Operand, count: Size) -> Value:
    """The ends take the result's type first, which PyTorch's decomposition forgets. Each half counts from its end."""
    first, last = (b.value(b.value(each, b.out.dtype), torch.float64) for each in (start, end))
    places = b.value(_progression(b, 0, 1), torch.float64)
    step = (last - first) / torch.sym_max(count - 1, 1)
    return b.where(places < torch.sym_max(count // 2, 1), first + step * places, last - step * (-places + (count - 1)))
