"""Softmax and the norms."""

from collections.abc import Iterator

from operator_cases import Case, normal


def cases(scale: int) -> Iterator[Case]:
    rows, image = normal(128 * scale, 768), normal(scale, 64, 56, 56)
    yield Case("norm softmax", "Softmax", [rows])
    yield Case("norm layer", "LayerNormalization", [rows, normal(768), normal(768)], constants=[1, 2])
    yield Case("norm l2", "LpNormalization", [rows])
    each = abs(normal(64))
    yield Case("norm batch", "BatchNormalization", [image, *[each] * 4], constants=[1, 2, 3, 4])
    yield Case("norm instance", "InstanceNormalization", [image, each, each], constants=[1, 2])
    yield Case("norm group", "GroupNormalization", [image, each, each], {"num_groups": 8}, constants=[1, 2])
    yield Case("norm local response", "LRN", [image], {"size": 5})
