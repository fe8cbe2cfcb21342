from collections.abc import Sequence
from typing import Any

from .._builder import Builder, Size, Value
from .._internals import aten
from .._registry import translates
from .._support import require
from .tuned import fixed, single

Sizes = Sequence[Size]


def _attributes(weights: Value, strides: Sizes, padding: Sizes, dilations: Sizes, groups: Size) -> dict[str, Any]:
    require(weights.dtype.is_floating_point, "it convolves integers")
    axes = weights.rank - 2
    return {
        "strides": fixed(strides, axes),
        "pads": fixed(padding, axes) * 2,
        "dilations": fixed(dilations, axes),
        "group": fixed([groups], 1)[0],
    }


@translates(aten.convolution.default)
def convolution(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
) -> Value:
    attributes = _attributes(weights, strides, padding, dilations, groups)
    require(x.rank == weights.rank, "its input has no batch")
    if transposed:
        attributes["output_padding"] = fixed(output_padding, x.rank - 2)
    return b.op("ConvTranspose" if transposed else "Conv", x, weights, bias and b.value(bias, x.dtype), **attributes)


@translates(aten.convolution_backward.default)
def convolution_backward(
    b: Builder,
    gradient: Value,
    x: Value,
    weights: Value,
    bias_shape: object,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
    wanted: Sequence[bool],
) -> list[Value | None]:
    attributes, axes = _attributes(weights, strides, padding, dilations, groups), x.rank - 2
    if transposed:
        extra = zip(fixed(output_padding, axes), attributes["strides"], strict=True)
        require(all(added < stride for added, stride in extra), "its output padding is a stride or more")
    # The order matters: the last of these to run frees the gradient, and by then `x` is gone.
    of_bias = b.op("ReduceSum", gradient, b.ints([0, *range(2, x.rank)]), keepdims=0)
    of_weights = None
    if wanted[1]:
        require(axes <= 3, "it has more than three spatial axes")
        pair = [single(b, each) for each in ((x, gradient) if transposed else (gradient, x))]
        of_weights = b.op("ortolan:ConvWeightGrad", *pair, kernel_shape=fixed(weights.shape[2:], axes), **attributes)
    if transposed:
        return [b.op("Conv", gradient, weights, **attributes), of_weights, of_bias]
    return [b.op("ortolan:ConvInputGrad", gradient, weights, b.ints(x.shape), **attributes), of_weights, of_bias]
