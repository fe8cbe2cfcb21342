import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._builder import Builder, Size, Value
from .._internals import aten, is_concrete_int
from .._registry import decomposes, translates
from .._support import require
from .tuned import fixed, single

Sizes = Sequence[Size]


def _window(axes: int, kernel: Sizes, strides: Sizes, padding: Sizes, ceil: bool) -> dict[str, Any]:
    return {
        "kernel_shape": fixed(kernel, axes),
        "strides": fixed(strides or kernel, axes),
        "pads": fixed(padding, axes) * 2,
        "ceil_mode": int(ceil),
    }


def _batch_shape(x: Value, axes: int) -> list[Size]:
    return [1] * (axes + 2 - x.rank) + list(x.shape)


def _batch(b: Builder, x: Value, axes: int) -> Value:
    require(x.dtype.is_floating_point, "it pools integers")
    return x if x.rank == axes + 2 else b.op("Unsqueeze", x, b.ints([0]))


def _like(b: Builder, batch: Value, x: Value, axes: int) -> Value:
    return batch if x.rank == axes + 2 else b.op("Squeeze", batch, b.ints([0]))


def _max_pool(
    axes: int, b: Builder, x: Value, kernel: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes, ceil: bool
) -> list[Value]:
    window = _window(axes, kernel, strides, padding, ceil) | {"dilations": fixed(dilations, axes)}
    y, places = b.ops("MaxPool", _batch(b, x, axes), dtypes=[x.dtype, torch.int64], **window)
    places = b.op("Mod", places, b.value(math.prod(x.shape[-axes:]), torch.int64))  # PyTorch counts within a plane.
    return [_like(b, result, x, axes) for result in (y, places)]


@torch.library.custom_op("ortolan::max_pool_backward", mutates_args=())
def max_pool_backward(
    gradient: torch.Tensor,
    x: torch.Tensor,
    axes: int,
    kernel: list[int],
    strides: list[int],
    padding: list[int],
    dilations: list[int],
    ceil: bool,
) -> torch.Tensor:
    """Needs no indices, so that the forward graph neither finds nor saves them."""
    name, window = f"max_pool{axes}d_with_indices", (kernel, strides, padding, dilations, ceil)
    _, places = getattr(aten, name)(x, *window)
    return torch.empty_like(x).copy_(getattr(aten, f"{name}_backward")(gradient, x, *window, places))


max_pool_backward.register_fake(lambda _, x, *window: torch.empty_like(x))


def _add_at(axes: int, gradient: torch.Tensor, x: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    planes = x.new_zeros(x.shape).flatten(-axes)
    return planes.scatter_add(-1, places.flatten(-axes), gradient.flatten(-axes)).view(x.shape)


def _without_indices(axes: int, gradient: torch.Tensor, x: torch.Tensor, *window_and_places: Any) -> Any:
    *window, places = window_and_places
    if x.dtype == torch.float64:
        return _add_at(axes, gradient, x, places)
    return max_pool_backward(gradient, x, axes, *window)


@translates(torch.ops.ortolan.max_pool_backward.default)
def _max_pool_gradient(
    b: Builder,
    gradient: Value,
    x: Value,
    axes: int,
    kernel: Sizes,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    ceil: bool,
) -> Value:
    window = _window(axes, kernel, strides, padding, ceil) | {"dilations": fixed(dilations, axes)}
    pair = (single(b, _batch(b, each, axes)) for each in (gradient, x))
    return _like(b, b.op("ortolan:MaxPoolGrad", *pair, **window), x, axes)


def _average_pool(
    axes: int,
    b: Builder,
    x: Value,
    kernel: Sizes,
    strides: Sizes,
    padding: Sizes,
    ceil: bool,
    counts_padding: bool,
    divisor: Size | None,
) -> Value:
    window, batch = _window(axes, kernel, strides, padding, ceil), _batch(b, x, axes)
    if divisor is not None:
        return _like(b, b.op("ortolan:SumPool", batch, **window) / divisor, x, axes)
    return _like(b, b.op("AveragePool", batch, count_include_pad=int(counts_padding), **window), x, axes)


def _average_pool_gradient(
    axes: int,
    b: Builder,
    gradient: Value,
    x: Value,
    kernel: Sizes,
    strides: Sizes,
    padding: Sizes,
    ceil: bool,
    counts_padding: bool,
    divisor: Size | None,
) -> Value:
    window, batch = _window(axes, kernel, strides, padding, ceil), single(b, _batch(b, gradient, axes))
    if divisor is not None:
        require(not ceil, "it has both a divisor and windows that overhang")
        batch, counts_padding = batch * math.prod(window["kernel_shape"]) / divisor, True
    shape = b.ints(_batch_shape(x, axes))
    spread = b.op("ortolan:AveragePoolGrad", batch, shape, count_include_pad=int(counts_padding), **window)
    return _like(b, spread, x, axes)


def _even_windows(x: Value, outputs: Sizes) -> list[int] | None:
    """The kernel of the plain pool that an adaptive one comes to, if any does."""
    sizes = x.shape[-len(outputs) :]
    if not all(map(is_concrete_int, (*sizes, *outputs))):
        return None
    pairs = [(int(size), int(count)) for size, count in zip(sizes, outputs, strict=True)]
    return (
        [size // count for size, count in pairs] if all(count and not size % count for size, count in pairs) else None
    )


def _adaptive_max_pool(axes: int, b: Builder, x: Value, outputs: Sizes) -> list[Value]:
    kernel = _even_windows(x, b.out[0].shape[-axes:])
    require(kernel, "its windows are uneven or symbolic")
    return _max_pool(axes, b, x, kernel or [], [], [0], [1], ceil=False)


def _shares(b: Builder, inputs: Size, outputs: Size, dtype: torch.dtype) -> Value:
    """The matrix of how much each output of an adaptive average takes from each input."""
    zero, one, size, count = (b.value(number, torch.int64) for number in (0, 1, inputs, outputs))
    places, windows = b.op("Range", zero, size, one), b.op("Unsqueeze", b.op("Range", zero, count, one), b.ints([1]))
    starts, ends = windows * size / count, ((windows + 1) * size + count - 1) / count
    return b.value(~(places < starts) & (places < ends), dtype) / (ends - starts)


def _adaptive_average_gradient(axes: int, b: Builder, gradient: Value, x: Value) -> Value:
    if (kernel := _even_windows(x, gradient.shape[-axes:])) and x.dtype != torch.float64:
        return _average_pool_gradient(axes, b, gradient, x, kernel, [], [0], False, True, None)
    spread, rotation = gradient, [*range(x.rank - axes), x.rank - 1, *range(x.rank - axes, x.rank - 1)]
    for axis in range(-1, -axes - 1, -1):
        spread = b.permute(b.op("MatMul", spread, _shares(b, x.shape[axis], gradient.shape[axis], x.dtype)), rotation)
    return spread


_BY_AXES: list[tuple[Callable[..., Any], str, Callable[..., Any]]] = [
    (translates, "max_pool{}d_with_indices", _max_pool),
    (decomposes, "max_pool{}d_with_indices_backward", _without_indices),
    (translates, "avg_pool{}d", _average_pool),
    (translates, "avg_pool{}d_backward", _average_pool_gradient),
    (translates, "adaptive_max_pool{}d", _adaptive_max_pool),
    (decomposes, "adaptive_max_pool{}d_backward", _add_at),
    (translates, "_adaptive_avg_pool{}d_backward", _adaptive_average_gradient),
]
for _axes in (2, 3):
    for _registers, _name, _function in _BY_AXES:
        _registers(getattr(aten, _name.format(_axes)).default)(functools.partial(_function, _axes))
