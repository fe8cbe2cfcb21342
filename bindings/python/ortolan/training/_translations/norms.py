"""Norms over channels are two reductions and some arithmetic, which joins the elementwise loop around it."""

import math
from collections.abc import Sequence

import torch

from .._builder import Builder, Operand, Size, Value
from .._internals import aten
from .._support import require
from .tuned import as_channels, single, tuned

_PAIR = [torch.float32] * 2


def _row_scale(b: Builder, scale: Value | None, shape: Sequence[Size]) -> Value:
    return single(b, scale) if scale else b.expand(b.value(1, torch.float32), shape)


@tuned(aten.native_layer_norm.default)
def layer_norm(
    b: Builder, x: Value, shape: Sequence[Size], scale: Value | None, bias: Value | None, epsilon: Operand
) -> list[Value]:
    require(isinstance(epsilon, int | float), "its epsilon is symbolic")
    inputs = single(b, x), _row_scale(b, scale, shape), bias and single(b, bias)
    return b.ops("LayerNormalization", *inputs, dtypes=[torch.float32] * 3, axis=-len(shape), epsilon=epsilon * 1.0)


@tuned(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    b: Builder,
    gradient: Value,
    x: Value,
    shape: Sequence[Size],
    mean: Value,
    inverse_deviation: Value,
    scale: Value | None,
    *_: object,
) -> list[Value]:
    rows = [*x.shape[: -len(shape)]] + [1] * len(shape)
    statistics = (b.reshape(single(b, each), rows) for each in (inverse_deviation, mean))
    inputs = single(b, gradient), single(b, x), _row_scale(b, scale, shape), *statistics
    return b.ops("ortolan:RowNormGrad", *inputs, dtypes=[torch.float32] * 3)


def _channels(b: Builder, vector: Value, x: Value) -> Value:
    return as_channels(b, single(b, vector), x.rank)


def _scaled(b: Builder, factor: Value, scale: Value | None, x: Value) -> Value:
    return factor * _channels(b, scale, x) if scale else factor


def _normalized(b: Builder, x: Value, mean: Value, factor: Value, scale: Value | None, bias: Value | None) -> Value:
    y = (single(b, x) - mean) * _scaled(b, factor, scale, x)
    return y + _channels(b, bias, x) if bias else y


def _flat(b: Builder, *channels: Value) -> list[Value]:
    return [b.reshape(each, [-1]) for each in channels]


def _count(b: Builder, x: Value) -> Value:
    """Of the values in one channel of a batch."""
    return b.value(math.prod(x.shape[2:], start=x.shape[0]), torch.float32)


@tuned(aten._native_batch_norm_legit_functional.default)
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    training: bool,
    momentum: Operand,
    epsilon: Operand,
) -> list[Value]:
    require(training, "it is not training")
    mean, variance = b.ops("ortolan:ChannelMoments", single(b, x), dtypes=_PAIR)
    factor = 1 / b.op("Sqrt", variance + epsilon)
    results = [_normalized(b, x, mean, factor, scale, bias), *_flat(b, mean, factor)]
    if running_mean and running_variance:
        count, share = _count(b, x), b.value(momentum, torch.float32)
        observed = _flat(b, mean, variance * (count / (count - 1)))
        for running, new in zip((running_mean, running_variance), observed, strict=True):
            results.append(single(b, running) * (1 - share) + new * share)
    return results


@tuned(aten._native_batch_norm_legit.no_stats)
def untracked_batch_norm(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, training: bool, momentum: Operand, epsilon: Operand
) -> list[Value]:
    return batch_norm(b, x, scale, bias, None, None, training, momentum, epsilon)


@tuned(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    b: Builder,
    gradient: Value,
    x: Value,
    scale: Value | None,
    running_mean: Value,
    running_variance: Value,
    saved_mean: Value,
    saved_factor: Value,
    training: bool,
    epsilon: Operand,
    _: object,
) -> list[Value]:
    mean = _channels(b, saved_mean if training else running_mean, x)
    factor = (
        _channels(b, saved_factor, x) if training else 1 / b.op("Sqrt", _channels(b, running_variance, x) + epsilon)
    )
    dy, wide = single(b, gradient), single(b, x)
    total, product = b.ops("ortolan:ChannelSums", dy, wide, mean, dtypes=_PAIR)
    of_scale, gain = product * factor, _scaled(b, factor, scale, x)
    if training:
        shift, slope = total / _count(b, x), of_scale * factor / _count(b, x)
        dy = dy - shift - (wide - mean) * slope
    return [dy * gain, *_flat(b, of_scale, total)]


class _Groups:
    """Moves between a value for each channel of each image, and one for each group of channels."""

    def __init__(self, b: Builder, x: Value, groups: Size) -> None:
        self._b = b
        self._split = [x.shape[0], groups, x.shape[1] // groups]
        self._channels = [*x.shape[:2]] + [1] * (x.rank - 2)

    def mean(self, channels: Value) -> Value:
        b = self._b
        return b.op("ReduceMean", b.reshape(channels, self._split), b.ints([2]), keepdims=0)

    def spread(self, groups: Value) -> Value:
        b = self._b
        return b.reshape(b.expand(b.reshape(groups, [*self._split[:2], 1]), self._split), self._channels)


@tuned(aten.native_group_norm.default)
def group_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    images: Size,
    channels: Size,
    pixels: Size,
    count: Size,
    epsilon: Operand,
) -> list[Value]:
    groups = _Groups(b, x, count)
    means, variances = b.ops("ortolan:ChannelMoments", single(b, x), dtypes=_PAIR, each_image=1)
    mean = groups.mean(means)
    apart = means - groups.spread(mean)
    factor = 1 / b.op("Sqrt", groups.mean(variances + apart * apart) + epsilon)
    return [_normalized(b, x, groups.spread(mean), groups.spread(factor), scale, bias), mean, factor]


@tuned(aten.native_group_norm_backward.default)
def group_norm_backward(
    b: Builder,
    gradient: Value,
    x: Value,
    saved_mean: Value,
    saved_factor: Value,
    scale: Value | None,
    images: Size,
    channels: Size,
    pixels: Size,
    count: Size,
    _: object,
) -> list[Value]:
    groups, dy, wide = _Groups(b, x, count), single(b, gradient), single(b, x)
    mean, factor = (groups.spread(single(b, each)) for each in (saved_mean, saved_factor))
    total, product = b.ops("ortolan:ChannelSums", dy, wide, mean, dtypes=_PAIR, each_image=1)
    gain, of_scale = _scaled(b, factor, scale, x), product * factor
    shift, slope = (groups.spread(groups.mean(each * gain)) / pixels for each in (total, of_scale * factor))
    over_images = (b.op("ReduceSum", each, b.ints([0])) for each in (of_scale, total))
    return [dy * gain - shift - (wide - mean) * slope, *_flat(b, *over_images)]
