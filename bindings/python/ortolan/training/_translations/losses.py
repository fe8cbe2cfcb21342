"""The negative log likelihood. PyTorch writes cross entropy with it, and the other losses as elementwise operators."""

import torch

from .._builder import Builder, Size, Value
from .._internals import aten
from .._registry import translates
from .promotion import computed_as
from .tuned import fixed

_REDUCTIONS = ("none", "mean", "sum")


class _Targets:
    """Their classes, 0 where they are ignored, and their weights."""

    def __init__(self, b: Builder, x: Value, targets: Value, weights: Value | None, ignored: Size) -> None:
        self.given = b.value(targets if x.rank > 1 else b.reshape(targets, [1]), torch.int64)
        self.ignored = self.given.equals(ignored)
        self.classes = b.where(self.ignored, 0, self.given)
        dtype = computed_as(x.dtype)
        each = b.op("Gather", b.value(weights, dtype), self.classes) if weights else b.value(1, dtype)
        self.weights = b.where(self.ignored, 0, each)


@translates(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(b: Builder, x: Value, given: Value, weights: Value | None, reduction: int, ignored: Size) -> list[Value]:
    targets = _Targets(b, x, given, weights, ignored)
    batch = x if x.rank > 1 else b.op("Unsqueeze", x, b.ints([0]))
    options = {"reduction": _REDUCTIONS[reduction], "ignore_index": fixed([ignored], 1)[0]}
    (loss,) = b.ops("NegativeLogLikelihoodLoss", batch, targets.given, weights, dtypes=[x.dtype], **options)
    unreduced = _REDUCTIONS[reduction] == "none" and x.rank > 1
    total = b.value(0, x.dtype) if unreduced else b.op("ReduceSum", targets.weights, keepdims=0)
    return [b.reshape(loss, b.out[0].shape), total]


@translates(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    b: Builder,
    gradient: Value,
    x: Value,
    given: Value,
    weights: Value | None,
    reduction: int,
    ignored: Size,
    total: Value,
) -> Value:
    targets = _Targets(b, x, given, weights, ignored)
    shares = -targets.weights * gradient
    shares = b.where(targets.ignored, 0, shares / total if _REDUCTIONS[reduction] == "mean" else shares)
    zeros = b.expand(b.value(0, x.dtype), x.shape)
    axis = min(1, x.rank - 1)
    places, values = (
        b.op("Unsqueeze", each, b.ints([1])) if axis else each for each in (targets.classes, b.value(shares, x.dtype))
    )
    return b.op("ScatterElements", zeros, places, values, axis=axis)
