"""nn.RMSNorm as one operator each way. On the CPU, PyTorch takes it apart before autograd."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from .._builder import Builder, Value
from .._registry import before_autograd, translates
from .tuned import SINGLE_OR_LESS, single


def _normalized(x: Tensor, scale: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    factor = (x.float().square().mean(list(range(-scale.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return x * factor, factor


@torch.library.custom_op("ortolan::rms_norm", mutates_args=())
def rms_norm(x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
    return (_normalized(x, scale, epsilon)[0] * scale).to(x.dtype).contiguous()


@torch.library.custom_op("ortolan::rms_norm_backward", mutates_args=())
def rms_norm_backward(gradient: Tensor, x: Tensor, scale: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    (normal, factor), scaled = _normalized(x, scale, epsilon), gradient.float() * scale
    of_x = (scaled - normal * (scaled * normal).mean(list(range(-scale.dim(), 0)), keepdim=True)) * factor
    return of_x.to(x.dtype).contiguous(), (gradient * normal).sum_to_size(scale.shape).to(x.dtype).contiguous()


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.epsilon = inputs[2]


rms_norm.register_fake(lambda x, *_: x.new_empty(x.shape))
rms_norm_backward.register_fake(lambda _, x, scale, epsilon: (x.new_empty(x.shape), x.new_empty(scale.shape)))
rms_norm.register_autograd(
    lambda ctx, gradient: (*rms_norm_backward(gradient, *ctx.saved_tensors, ctx.epsilon), None), setup_context=_save
)


def normalize(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    plain = input.is_cpu and not input.is_nested and input.dtype in SINGLE_OR_LESS and input.is_contiguous()
    if not plain or weight is None or weight.dtype != input.dtype:
        return torch.rms_norm(input, normalized_shape, weight, eps)
    y: Tensor = rms_norm(input, weight, torch.finfo(torch.float32).eps if eps is None else float(eps))
    return y


@before_autograd
def use_own_rms_norm(module: GraphModule) -> None:
    for node in module.graph.nodes:
        if node.target in (torch.rms_norm, torch.nn.functional.rms_norm):
            node.target = normalize


@translates(torch.ops.ortolan.rms_norm.default)
def _rms_norm(b: Builder, x: Value, scale: Value, epsilon: float) -> Value:
    return b.op("RMSNormalization", single(b, x), single(b, scale), axis=-scale.rank, epsilon=epsilon)


@translates(torch.ops.ortolan.rms_norm_backward.default)
def _rms_norm_backward(b: Builder, gradient: Value, x: Value, scale: Value, epsilon: float) -> list[Value]:
    wide = single(b, x)
    squares = b.op("ReduceSumSquare", wide, b.ints(range(-scale.rank, 0)))
    factor = 1 / b.op("Sqrt", squares / math.prod(scale.shape) + epsilon)
    inputs = single(b, gradient), wide, single(b, scale), factor
    return b.ops("ortolan:RowNormGrad", *inputs, dtypes=[torch.float32] * 3)[:2]
