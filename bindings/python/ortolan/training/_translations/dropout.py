"""Each run draws one number from PyTorch's generator, and every mask is a function of that."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._builder import Builder, Operand, Size, Value
from .._internals import aten
from .._registry import translates
from .._support import require
from .promotion import pointwise, widened

_ROW = 1024  # The core's DropoutMask cuts the elements into rows of this length.


def survivors(seed: int, rows: int, columns: int, ratio: float) -> Tensor:
    """As core/kernels/training/dropout_kernels.h defines them."""
    low, high = seed & 0xFFFFFFFF, seed >> 32 & 0xFFFFFFFF
    keys, rotations = (low, high, low ^ high ^ 0x1BD11BDA), (13, 15, 26, 6, 17, 29, 16, 24)
    a, b = np.meshgrid(np.arange(-(-columns // 32) * 16, dtype=np.uint32), np.arange(rows, dtype=np.uint32))
    for step in range(13):
        if step % 4 == 0:
            a += np.uint32(keys[step // 4 % 3])
            b += np.uint32((keys[(step // 4 + 1) % 3] + step // 4) & 0xFFFFFFFF)
        a += b
        b[:] = (b << rotations[step % 8] | b >> (32 - rotations[step % 8])) ^ a
    words = np.stack([each.reshape(rows, a.shape[1] // 16, 16) for each in (a, b)], 2).reshape(rows, 2 * a.shape[1])
    return torch.from_numpy(words[:, :columns].astype(np.int64) >= int(float(np.float32(ratio)) * 2**32))


@torch.library.custom_op("ortolan::seed", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded])
def draw_seed(beside: Tensor) -> Tensor:
    return torch.randint(2**62, (), device=beside.device)


@torch.library.custom_op("ortolan::dropout_mask", mutates_args=())
def dropout_mask(seed: Tensor, shape: Sequence[int], ratio: float) -> Tensor:
    """The same mask in any graph that has the seed, whether that runs on Ortolan or in PyTorch."""
    count = math.prod(shape)
    return survivors(int(seed), -(-count // _ROW), _ROW, ratio).flatten()[:count].reshape(shape)


draw_seed.register_fake(lambda beside: beside.new_empty((), dtype=torch.int64))
dropout_mask.register_fake(lambda seed, shape, ratio: seed.new_empty(shape, dtype=torch.bool))


@translates(torch.ops.ortolan.seed.default)
def _seed(b: Builder, _: Value) -> Value:
    return b.seed()


@translates(torch.ops.ortolan.dropout_mask.default)
def _dropout_mask(b: Builder, seed: Value, shape: Sequence[Size], ratio: float) -> Value:
    # A mask follows the memory of its operand, which the core lays out as it likes. A vector has only one layout.
    places = b.expand(seed, [math.prod(shape)])
    return b.reshape(b.op("ortolan:DropoutMask", places, seed, dtype=torch.bool, ratio=ratio), shape)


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
