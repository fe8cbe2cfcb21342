"""Random quantised operands."""

import numpy as np

from support import Const


def levels(*shape, dtype=np.uint8, seed=0, low=None, high=None):
    info = np.iinfo(dtype)
    generator = np.random.default_rng([seed, *shape])
    return generator.integers(info.min if low is None else low, high or info.max, shape, dtype, endpoint=True)


def scales(*shape, seed=0, size=0.02):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(size / 2, size, shape), np.float32)


def grid(scale, zero, dtype=np.uint8):
    """A constant scale and zero point. `zero` counts from the type's lowest value."""
    return [Const(scale, np.float32), Const(zero + np.iinfo(dtype).min, dtype)]


def assert_near_levels(actual, expected, share=0.02):
    """Engines round a value that lies halfway in different ways, so a few levels may be off by one."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    distance = np.abs(actual.astype(int) - expected)
    assert distance.max() <= 1
    assert distance.mean() <= share
    assert len(np.unique(expected)) > 2
