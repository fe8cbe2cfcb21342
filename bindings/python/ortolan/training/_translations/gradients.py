"""Gradients of embeddings, softmax and the commonest activations."""

import functools
import math
from typing import Any

import torch

from .._builder import Builder, Operand, Size, Value
from .._internals import aten, decompose
from .._registry import decomposes, translates
from .promotion import pointwise, widened
from .tuned import SINGLE_OR_LESS, fixed, single, tuned

_EMBEDDING = aten.embedding_dense_backward.default


@decomposes(_EMBEDDING)
def _unusual_embedding(gradient: torch.Tensor, indices: torch.Tensor, rows: Size, padding: Size, counts: bool) -> Any:
    if gradient.dtype in SINGLE_OR_LESS and not counts:
        return NotImplemented
    return decompose(_EMBEDDING, gradient, indices, rows, padding, counts)


@translates(_EMBEDDING)
def embedding_backward(b: Builder, gradient: Value, indices: Value, rows: Size, padding: Size, _: bool) -> Value:
    inputs = single(b, gradient), indices, b.ints([rows])
    return b.op("ortolan:EmbeddingGrad", *inputs, padding_index=fixed([padding], 1)[0])


def _softmax_backward(operator: str, b: Builder, gradient: Value, y: Value, axis: int, _: object) -> Value:
    order = list(range(y.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return b.permute(b.op(operator, *(b.permute(single(b, each), order) for each in (gradient, y))), order)


tuned(aten._softmax_backward_data.default)(functools.partial(_softmax_backward, "ortolan:SoftmaxGrad"))
tuned(aten._log_softmax_backward_data.default)(functools.partial(_softmax_backward, "ortolan:LogSoftmaxGrad"))


@translates(aten.threshold_backward.default)
def threshold_backward(b: Builder, gradient: Value, x: Value, threshold: Operand) -> Value:
    return b.where(b.op("LessOrEqual", widened(b, x), widened(b, threshold)), 0, widened(b, gradient))


@pointwise(aten.gelu_backward.default)
def gelu_backward(b: Builder, gradient: Value, x: Value, *, approximate: str) -> Value:
    square = x * x
    if approximate == "none":
        density = b.op("Exp", square * -0.5) * (1 / math.sqrt(2 * math.pi))
        return gradient * (b.op("Erf", x * math.sqrt(0.5)) * 0.5 + 0.5 + x * density)
    # With s = sigmoid(u), this GELU is x s.
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = 0.044715 * linear
    gate = b.op("Sigmoid", x * (square * cubic + linear))
    return gradient * (gate + x * (gate * (1 - gate)) * (square * (3 * cubic) + linear))
