from collections.abc import Sequence

import torch

from .._builder import Builder, Operand, Size, Value
from .._internals import aten
from .._registry import decomposes, translates
from .._support import require
from .promotion import computed_as

_REDUCTIONS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _unsigned(b: Builder, indices: Value) -> Value:
    """ONNX would count a negative index from the end, where these operators must refuse it."""
    wide = b.value(indices, torch.int64)
    return b.where(wide < 0, -(2**63), wide)


@translates(aten.embedding)
def embedding(b: Builder, table: Value, indices: Value, *_: object) -> Value:
    return b.op("Gather", table, _unsigned(b, indices))


@decomposes(aten.take.default)
def take(x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """PyTorch's own would read the value of a 0-d index while it traces."""
    return x.reshape(-1)[indices.reshape(-1)].reshape(indices.shape)


@translates(aten.index_select.default)
def index_select(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    require(x.rank, "its input is a scalar")
    return b.op("Gather", x, b.reshape(_unsigned(b, indices), [b.out.shape[axis]]), axis=axis)


@translates(aten.gather.default)
def gather(b: Builder, x: Value, axis: int, indices: Value, *, sparse_grad: bool) -> Value:
    require(x.rank == indices.rank > 0, "an input is a scalar, or empty")
    return b.op("GatherElements", x, _unsigned(b, indices), axis=axis)


@translates(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(b: Builder, x: Value, axis: int, indices: Value, source: Operand, reduce: str | None = None) -> Value:
    require(x.rank == indices.rank > 0, "an input is a scalar, or empty")
    dtype = computed_as(x.dtype) if reduce else x.dtype
    updates = b.value(source, dtype)
    if isinstance(source, Value) and source.rank:
        updates = b.op("Slice", updates, b.ints([0] * x.rank), b.ints(indices.shape))
    reduction = _REDUCTIONS[reduce] if reduce else "none"
    inputs = b.value(x, dtype), _unsigned(b, indices), b.expand(updates, indices.shape)
    return b.op("ScatterElements", *inputs, axis=axis, reduction=reduction)


@translates(aten.scatter_add.default)
def scatter_add(b: Builder, x: Value, axis: int, indices: Value, source: Value) -> Value:
    return scatter(b, x, axis, indices, source, "add")


@translates(aten.scatter_reduce.two)
def scatter_reduce(
    b: Builder, x: Value, axis: int, indices: Value, source: Value, reduce: str, *, include_self: bool
) -> Value:
    require(include_self and reduce in _REDUCTIONS, "ONNX lacks that reduction")
    return scatter(b, x, axis, indices, source, reduce)


class _Indexing:
    """NumPy's advanced indexing, as GatherND and ScatterND do it once the indexed axes come first."""

    def __init__(self, b: Builder, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        require(all(index.dtype not in (torch.bool, torch.uint8) for index in given.values()), "it takes a mask")
        axes, others = list(given), [axis for axis in range(x.rank) if axis not in given]
        shape = torch.broadcast_shapes(*(index.shape for index in given.values()))
        columns = [b.expand(b.value(index, torch.int64), shape) for index in given.values()]
        self.places = b.op("Concat", *(b.op("Unsqueeze", column, b.ints([-1])) for column in columns), axis=-1)
        self.order = axes + others
        # Adjacent indexed axes are replaced where they stand. Others go to the front.
        before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        found = list(range(len(shape) + len(others)))
        self.result_order = found[len(shape) : len(shape) + before] + found[: len(shape)] + found[len(shape) + before :]
        sizes: list[Size] = [*shape, *(x.shape[axis] for axis in others)]
        self.result_shape = [sizes[axis] for axis in self.result_order]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@translates(aten.index.Tensor, aten._unsafe_index)
def index(b: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    indexing = _Indexing(b, x, indices)
    (axis, only), *more = ((axis, each) for axis, each in enumerate(indices) if each is not None)
    if not more:
        return b.op("Gather", x, b.value(only, torch.int64), axis=axis)
    return b.permute(b.op("GatherND", b.permute(x, indexing.order), indexing.places), indexing.result_order)


@translates(aten.index_put.default, aten._unsafe_index_put)
def index_put(b: Builder, x: Value, indices: Sequence[Value | None], source: Value, accumulate: bool) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == torch.bool and not source.rank and not accumulate:
        return b.where(b.reshape(mask, [*mask.shape] + [1] * (x.rank - mask.rank)), b.value(source, x.dtype), x)
    indexing = _Indexing(b, x, indices)
    dtype = computed_as(x.dtype) if accumulate else x.dtype
    updates = b.reshape(b.value(source, dtype), source.shape[max(source.rank - len(indexing.result_shape), 0) :])
    updates = b.permute(b.expand(updates, indexing.result_shape), _inverse(indexing.result_order))
    target = b.permute(b.value(x, dtype), indexing.order)
    result = b.op("ScatterND", target, indexing.places, updates, reduction="add" if accumulate else "none")
    return b.permute(result, _inverse(indexing.order))


@translates(aten.nonzero)
def nonzero(b: Builder, x: Value) -> Value:
    require(x.rank, "its input is a scalar")
    return b.permute(b.op("NonZero", x, dtype=torch.int64), [1, 0])
