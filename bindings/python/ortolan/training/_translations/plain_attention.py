"""Attention and its gradients in PyTorch's simple operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._internals import aten
from .._registry import decomposes
from .dropout import survivors
from .promotion import computed_as


class PlainAttention:
    """`tensors` are the query, the key, the value, and the mask and the seed or None."""

    def __init__(self, tensors: Sequence[Any], scale: float | None, ratio: float, causal: bool) -> None:
        query, key, value, mask, seed = tensors
        self._dtype, self._key_heads = query.dtype, key.shape[1]
        self._scale = query.shape[3] ** -0.5 if scale is None else scale
        self._query = query.to(computed_as(query.dtype))
        self._key, self._value = (
            each.to(self._query.dtype).repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value)
        )
        scores = self._query @ self._key.mT * self._scale + (0 if mask is None else mask)
        if causal:
            scores = scores.masked_fill(scores.new_ones(scores.shape[2:], dtype=torch.bool).triu(1), -math.inf)
        self.scores: Tensor = scores
        self._weights: Tensor = scores.softmax(-1).masked_fill((scores == -math.inf).all(-1, keepdim=True), 0)
        self._factors: Tensor | float = 1.0
        if ratio > 0:
            kept = survivors(int(seed), math.prod(scores.shape[:3]), scores.shape[3], ratio)
            self._factors = kept.to(scores.device).reshape(scores.shape) * (0 if ratio == 1 else 1 / (1 - ratio))

    def result(self) -> Tensor:
        return self._finished((self._weights * self._factors) @ self._value)

    def gradients(self, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Of the query, the key, the value and the scores."""
        dy, finished = gradient.to(self._query.dtype), self._finished
        of_weights = dy @ self._value.mT * self._factors
        of_scores = self._weights * (of_weights - (of_weights * self._weights).sum(-1, keepdim=True))
        of_key, of_value = (
            each.unflatten(1, (self._key_heads, -1)).sum(2)
            for each in (of_scores.mT @ self._query * self._scale, (self._weights * self._factors).mT @ dy)
        )
        return finished(of_scores @ self._key * self._scale), finished(of_key), finished(of_value), finished(of_scores)

    def _finished(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._dtype).contiguous()


def _laid_out(tensor: Tensor, like: Tensor) -> Tensor:
    result: Tensor = aten.copy(torch.empty_like(like), tensor)
    return result


# PyTorch's own decomposition gives a second result from which its backward operator computes nonsense.
@decomposes(aten._scaled_dot_product_flash_attention_for_cpu.default)
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    ratio: float = 0,
    causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    plain = PlainAttention((query, key, value, attn_mask, None), scale, 0, causal)
    return _laid_out(plain.result(), query), plain.scores.logsumexp(-1).nan_to_num(math.nan, math.inf, 0)


@decomposes(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def flash_attention_backward(
    *arguments: Any, attn_mask: Tensor | None = None, scale: float | None = None
) -> tuple[Tensor, ...]:
    gradient, query, key, value, *_, causal = arguments
    gradients = PlainAttention((query, key, value, attn_mask, None), scale, 0, causal).gradients(gradient)
    return tuple(each.transpose(1, 2).contiguous().transpose(1, 2) for each in gradients[:3])
