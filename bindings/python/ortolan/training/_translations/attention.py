"""scaled_dot_product_attention as one operator, which saves neither its scores nor its dropout mask.

PyTorch has no such kernel with dropout on the CPU, so Dynamo's graph gets an operator of Ortolan's. Its PyTorch code
runs only where a graph falls back, and draws the very mask that the core would.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn.functional import multi_head_attention_forward, scaled_dot_product_attention

from .._builder import Builder, Value
from .._devices import has_provider
from .._internals import multi_head_attention_with
from .._nodes import order_of
from .._registry import before_autograd, translates
from .dropout import draw_seed
from .plain_attention import PlainAttention
from .tuned import SINGLE_OR_LESS, single


@torch.library.custom_op("ortolan::attention", mutates_args=())
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    scale: float,
    ratio: float,
    causal: bool,
) -> Tensor:
    return PlainAttention((query, key, value, mask, seed), scale, ratio, causal).result()


@torch.library.custom_op("ortolan::attention_backward", mutates_args=())
def attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    scale: float,
    ratio: float,
    causal: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return PlainAttention((query, key, value, mask, seed), scale, ratio, causal).gradients(gradient)


def _fake_gradients(_: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: object) -> tuple[Tensor, ...]:
    return tuple(map(query.new_empty, (query.shape, key.shape, value.shape, (*query.shape[:3], key.shape[2]))))


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.options = inputs[5:]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    tensors = ctx.saved_tensors
    *gradients, of_scores = attention_backward(gradient, *tensors, *ctx.options)
    of_mask = of_scores.sum_to_size(tensors[3].shape) if ctx.needs_input_grad[3] else None
    return *gradients, of_mask, None, None, None, None


attention.register_fake(lambda query, key, value, *_: query.new_empty((*query.shape[:3], value.shape[3])))
attention_backward.register_fake(_fake_gradients)
attention.register_autograd(_differentiate, setup_context=_save)


def _suits(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return (
        query.dtype in SINGLE_OR_LESS
        and has_provider(query.device)
        and not query.is_nested
        and query.dim() == key.dim() == value.dim() == 4
        and query.shape[0] == key.shape[0]
        and key.shape[:2] == value.shape[:2]
        and query.shape[1] >= key.shape[1] > 0
        and query.shape[3] > 0
    )


def attend(
    dtype: torch.dtype,
    order: Sequence[int],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Gives the type and the order of axes that Dynamo saw, on which later views rely."""
    if not _suits(query, key, value):
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)  # type: ignore[arg-type]
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf)
    y: Tensor = attention(
        *(each.to(dtype) for each in (query, key, value)),
        None if attn_mask is None else attn_mask.float(),
        draw_seed(query.detach()) if dropout_p > 0 else None,
        int(query.shape[3]) ** -0.5 if scale is None else float(scale),
        float(dropout_p),
        bool(is_causal),
    )
    return y.permute(order).contiguous().movedim(tuple(range(4)), tuple(order))


def _attend_in_layer(query: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    return attend(query.dtype, (2, 0, 1, 3), query, *arguments, **keywords)


_multi_head_attention = multi_head_attention_with(_attend_in_layer)


def attend_with_heads(*arguments: Any, **keywords: Any) -> Any:
    """Reaches into nn.MultiheadAttention, which is one node to Dynamo. A graph's code finds it by this name."""
    return _multi_head_attention(*arguments, **keywords)


@before_autograd
def use_own_attention(module: GraphModule) -> None:
    for node in module.graph.nodes:
        example = node.meta.get("example_value")
        if node.target is multi_head_attention_forward:
            node.target = attend_with_heads
        elif node.target is scaled_dot_product_attention and example is not None and not example.is_nested:
            node.target, node.args = attend, (example.dtype, order_of(example), *node.args)


def _inputs(b: Builder, tensors: Sequence[Value | None], seed: Value | None) -> list[Value | None]:
    return [*(each and single(b, each) for each in tensors), seed]


@translates(torch.ops.ortolan.attention.default)
def _attention(b: Builder, *arguments: Any) -> Value:
    *tensors, seed, scale, ratio, causal = arguments
    inputs = _inputs(b, tensors, seed)
    return b.op("ortolan:TrainingAttention", *inputs, scale=scale, ratio=ratio, is_causal=int(causal))


@translates(torch.ops.ortolan.attention_backward.default)
def _attention_backward(b: Builder, gradient: Value, *arguments: Any) -> list[Value]:
    *tensors, seed, scale, ratio, causal = arguments
    inputs, dtypes = [*_inputs(b, tensors, seed), single(b, gradient)], [torch.float32] * 4
    return b.ops(
        "ortolan:TrainingAttentionGrad", *inputs, dtypes=dtypes, scale=scale, ratio=ratio, is_causal=int(causal)
    )
