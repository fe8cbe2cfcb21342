"""Each run draws one number from PyTorch's generator, and every mask is a function of that."""

import torch

from .._builder import Builder, Operand, Value
from .._internals import aten
from .._registry import translates
from .._support import require
from .promotion import pointwise, widened


@translates(aten.native_dropout.default)
def dropout(b: Builder, x: Value, ratio: Operand, training: bool | None) -> list[Value]:
    if training is False:
        return [x, b.expand(b.value(True, torch.bool), x.shape)]
    require(
        isinstance(ratio, int | float) and x.dtype.is_floating_point, "its ratio is symbolic, or its input integral"
    )
    kept = b.op("ortolan:DropoutMask", x, b.seed(), dtype=torch.bool, ratio=ratio * 1.0)
    return [widened(b, x) * kept * (0 if ratio == 1 else 1 / (1 - ratio)), kept]


@pointwise(aten.native_dropout_backward.default)
def dropout_backward(b: Builder, gradient: Value, kept: Value, scale: Value) -> Value:
    return gradient * kept * scale
