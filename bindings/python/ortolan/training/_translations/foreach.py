"""Operators on lists of tensors, as optimisers use them: the plain operator on each item."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._internals import aten
from .._registry import decomposes

_SAME_NAME = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp lgamma log log10
    log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""
_PLAIN: dict[str, Callable[..., torch.Tensor]] = {name: getattr(torch, name) for name in _SAME_NAME.split()} | {
    "addcdiv": lambda x, y, z, value=1: torch.addcdiv(x, y, z, value=value),
    "addcmul": lambda x, y, z, value=1: torch.addcmul(x, y, z, value=value),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}


def _on_each(plain: Callable[..., torch.Tensor], *arguments: Any, **keywords: Any) -> Any:
    if any(isinstance(each, torch.Tensor) and each.dim() > 0 for each in arguments):  # It holds a number for each.
        return NotImplemented
    count = next(len(each) for each in arguments if isinstance(each, list | tuple))
    columns = [each if isinstance(each, list | tuple) else [each] * count for each in arguments]
    return [plain(*row, **keywords) for row in zip(*columns, strict=True)]


for _name, _plain in _PLAIN.items():
    decomposes(getattr(aten, f"_foreach_{_name}"))(functools.partial(_on_each, _plain))
