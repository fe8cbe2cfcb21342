"""By default, the device's answers are the CPU's where 16 bits would overflow, and where values are not finite."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, helper

import ortolan
from cuda_support import FLASH, LEAN, MATH, assert_close, on_cuda
from formulas import Formula
from support import assert_same, load, randn

LEVELS = ortolan.GraphOptimizationLevel


@pytest.mark.parametrize("level", [LEVELS.ORT_ENABLE_ALL, LEVELS.ORT_DISABLE_ALL])
def test_float16_does_not_overflow_between_nodes(level):
    graph = Formula(np.float16)
    x = graph.input((randn(3, 128) * 300).astype(np.float16))
    huge = (x * x) @ randn(128, 128, dtype=np.float16) + randn(128, dtype=np.float16)
    image = huge.Reshape([3, 32, 4]).Conv(randn(64, 32, 3, dtype=np.float16), pads=[1, 1])
    model = graph.model(*(y / (y * y).ReduceSum([-1]).Sqrt() for y in (huge, image)))
    results = on_cuda(model, level).run(None, graph.feeds)
    assert all(np.isfinite(y).all() for y in results)
    assert_close(results, load(model).run(None, graph.feeds))
    assert not np.isfinite(on_cuda(model, level, narrow_activations=1).run(None, graph.feeds)[0]).all()


def test_arithmetic_on_float16_constants_is_not_rounded():
    graph = Formula(np.float16)
    large = np.full((8, 40), 300, np.float16)
    model = graph.model(graph.input(large) / graph.op("Mul", large, large))
    assert_same(on_cuda(model).run(None, graph.feeds), [np.full_like(large, 1 / 300)], rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "digits"), [(np.float16, 1e-5), (bfloat16, 1e-4)])
def test_product_with_16_bit_weights_keeps_each_rows_range_and_digits(dtype, digits, monkeypatch, capfd):
    graph = Formula(dtype)
    x, weights = randn(7, 128) * np.float32([[1], [1e30], [1e-30], [0], [1], [1], [7e4]]), randn(128, 128, dtype=dtype)
    x[4, 3], x[5, 3] = np.inf, np.nan
    narrow = graph.input(x).Cast(to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    model = graph.model((narrow @ weights).Cast(to=TensorProto.FLOAT))
    monkeypatch.setenv("ORTOLAN_LOG", "verbose")
    (y,) = on_cuda(model).run(None, graph.feeds)
    assert "cuda:NarrowLinear" in capfd.readouterr().err
    sizes = np.float32([[1], [1e30], [1e-30], [1], [1], [1], [7e4]]) * 12
    with np.errstate(invalid="ignore"):
        assert_same(y / sizes, (x @ weights.astype(np.float32)) / sizes, rtol=0, atol=digits)


@pytest.mark.parametrize("kernel", [MATH, FLASH, LEAN])
def test_fused_attention_keeps_the_graphs_nan_guard(kernel):
    graph = Formula()
    queries = randn(1, 3, 1, 8)
    queries[0, 1] = np.nan
    query, key, value = (graph.input(x) for x in (queries, randn(1, 3, 8, 200), randn(1, 3, 200, 8)))
    weights = (query @ key).Softmax()
    model = graph.model(weights.IsNaN().Where(0, weights) @ value)
    results = on_cuda(model, sdpa_kernel=kernel).run(None, graph.feeds)
    assert not results[0][0, 1].any()
    assert_close(results, load(model).run(None, graph.feeds))
