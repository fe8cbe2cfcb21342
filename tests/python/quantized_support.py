"""Random quantised operands, and small graphs of them."""

import re

import numpy as np
import pytest
from onnx import helper

import ortolan
from support import Const, assert_same, build_model, describe, load

BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])
PLAIN = ortolan.GraphOptimizationLevel.ORT_DISABLE_ALL


class Net:
    """`net.Op(inputs, attributes)` adds a node and gives its output. An input that is no name becomes a constant."""

    def __init__(self, **feeds):
        self.feeds, self.nodes, self.constants = feeds, [], {}

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            results = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = array
        return name

    def real(self, x, scale, zero, dtype=np.uint8):
        return self.DequantizeLinear(x, np.float32(scale), dtype(zero + np.iinfo(dtype).min))

    def quantized(self, x, scale, zero, dtype=np.uint8):
        return self.QuantizeLinear(x, np.float32(scale), dtype(zero + np.iinfo(dtype).min))

    def rounded(self, x, scale, zero, dtype=np.uint8):
        return self.real(self.quantized(x, scale, zero, dtype), scale, zero, dtype)

    def weights(self, *shape, axis=0, dtype=np.int8):
        zeros = np.zeros(shape[axis], dtype) if dtype == np.int8 else levels(shape[axis], low=120, high=135)
        return self.DequantizeLinear(levels(*shape, dtype=dtype), scales(shape[axis], size=0.002), zeros, axis=axis)

    def check(self, y, ops, compare=assert_same):
        for free in (False, True):
            inputs = [describe(name, value, free) for name, value in self.feeds.items()]
            model = build_model(self.nodes, inputs, [y], self.constants, opset=25)
            if not free:
                assert re.findall(r" = ([\w:.]+)\(", ortolan.describe_graph(model.SerializeToString())) == ops
            compare(load(model).run(None, self.feeds)[0], load(model, PLAIN).run(None, self.feeds)[0])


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
