"""Weights in 16 bits, and the config entry ortolan.precision."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

import ortolan
from processes import output_of
from support import Const, assert_same, build_model, describe, load, randn, single_node

HALVES = [np.float16, ml_dtypes.bfloat16]
LAYERS = {"MatMul": ((5, 301), (301, 200), {}), "Conv": ((1, 33, 9, 9), (70, 33, 3, 3), {"strides": [2, 2]})}


def rounded(array, dtype=ml_dtypes.bfloat16):
    return array.astype(dtype).astype(np.float32)


def session_for(model, precision):
    options = ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.precision", precision)
    return ortolan.InferenceSession(model.SerializeToString(), options)


def layer(op, x, weights, precision="f32"):
    model, feeds = single_node(op, [x, Const(weights)], **LAYERS[op][2])
    return session_for(model, precision).run(None, feeds)[0]


def operands(op):
    return randn(*LAYERS[op][0]), randn(*LAYERS[op][1])


@pytest.mark.parametrize("op", LAYERS)
@pytest.mark.parametrize("dtype", HALVES)
def test_exact_weights_give_the_very_same_results(op, dtype):
    x, weights = operands(op)
    x, weights = rounded(x, dtype), rounded(weights, dtype)
    weights.flat[-1] = 0
    inexact = weights.copy()
    inexact.flat[-1] = 1e-30
    expected = layer(op, x, inexact)
    np.testing.assert_array_equal(layer(op, x, weights), expected)
    assert_same(layer(op, x.astype(dtype), weights.astype(dtype)), expected.astype(dtype), 0, 0)


@pytest.mark.parametrize("op", LAYERS)
def test_bf16_rounds_the_weights_and_adds_in_float32(op):
    x, weights = operands(op)
    x = rounded(x)
    result = layer(op, x, weights, "bf16")
    assert_same(result, layer(op, x, rounded(weights)), 1e-5, 1e-4)
    assert np.abs(result - layer(op, x, weights)).max() > 1e-2


@pytest.mark.parametrize("sizes", [(50, 131, 5, 19), (200, 300, 64, 64), (17, 1, 33, 1), (100, 129, 32, 48)])
def test_attention_in_bf16_is_near_that_in_float32(sizes):
    queries, keys, size, value_size = sizes
    feeds = {"q": randn(2, 3, queries, size) / size**0.5, "k": randn(2, 3, keys, size, seed=1)}
    feeds |= {"v": randn(2, 3, keys, value_size, seed=2), "mask": randn(2, 1, queries, keys, seed=3)}
    nodes = [
        make_node("Transpose", ["k"], ["columns"], perm=[0, 1, 3, 2]),
        make_node("MatMul", ["q", "columns"], ["products"]),
        make_node("Add", ["products", "mask"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    model = build_model(nodes, [describe(*each) for each in feeds.items()], ["y"])
    (expected,), (result,) = load(model).run(None, feeds), session_for(model, "bf16").run(None, feeds)
    assert np.linalg.norm(result - expected) < 2**-7 * np.linalg.norm(expected)
    assert_same(result, expected, 2**-5, 2**-5)


@pytest.mark.parametrize("queries", [40, 201])
def test_causal_attention_in_bf16_sees_no_later_key(queries):
    inputs = [randn(1, 2, queries, 16, seed=seed) for seed in range(3)]
    inputs[2][:, :, -1] = 1e6
    feeds = dict(zip("qkv", inputs, strict=True))
    nodes = [
        make_node("Transpose", ["k"], ["columns"], perm=[0, 1, 3, 2]),
        make_node("Attention", ["q", "columns", "v"], ["y"], domain="ortolan", scale=0.25, is_causal=1),
    ]
    model = build_model(nodes, [describe(*each) for each in feeds.items()], ["y"], opsets={"ortolan": 1})
    (expected,), (result,) = load(model).run(None, feeds), session_for(model, "bf16").run(None, feeds)
    assert_same(result[:, :, :-1], expected[:, :, :-1], 2**-5, 2**-5)


def test_float32_is_the_default_and_a_pickle_keeps_the_precision():
    x, weights = operands("MatMul")
    model, feeds = single_node("MatMul", [x, Const(weights)])
    assert_same(load(model).run(None, feeds)[0], x @ weights, 1e-5, 1e-4)
    session = session_for(model, "bf16")
    assert_same(pickle.loads(pickle.dumps(session)).run(None, feeds), session.run(None, feeds), 0, 0)


@pytest.mark.parametrize("value", ["fp16", "BF16", "", "1"])
def test_an_unknown_precision_is_an_error(value):
    model, _ = single_node("Relu", [randn(2)])
    with pytest.raises(ortolan.InvalidArgument, match=f'ortolan.precision must be "f32" or "bf16", got "{value}"'):
        session_for(model, value)


def megabytes_held(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    code = """
        import os, ortolan
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        before = resident()
        session = ortolan.InferenceSession("model.onnx")
        print(resident() - before)
    """
    return int(output_of(code, cwd=folder, ASAN_OPTIONS="quarantine_size_mb=0:detect_leaks=0"))


@pytest.mark.parametrize(
    ("op", "narrow", "dtype"),
    [("MatMul", np.float16, np.float16), ("MatMul", ml_dtypes.bfloat16, np.float32), ("Conv", np.float16, np.float16)],
)
def test_weights_take_two_bytes_each(op, narrow, dtype, tmp_path):
    weights = np.tile(randn(64, 4096).astype(narrow).astype(dtype), (64, 1))
    x = np.ones((1, 4096), dtype)
    if op == "Conv":
        x, weights = x[..., None], weights[..., None]
    assert 32 <= megabytes_held(single_node(op, [x, Const(weights)])[0], tmp_path) < 56


def tied(table, ids, output_weights=None):
    """Looks tokens up in a table, and scores them with its transpose or with other weights."""
    nodes = [make_node("Gather", ["table", "ids"], ["x"]), make_node("MatMul", ["x", "weights"], ["y"])]
    if output_weights is None:
        nodes.insert(0, make_node("Transpose", ["table"], ["weights"]))
    constants = {"table": table} | ({} if output_weights is None else {"weights": output_weights})
    return build_model(nodes, [describe("ids", ids, free=True)], ["x", "y"], constants)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("dtype", [np.float32, *HALVES])
@pytest.mark.parametrize("form", ["tied", "copied", "nearly equal"])
def test_an_embedding_is_exact_whatever_the_output_layer(form, dtype, precision):
    table = randn(2001, 133, dtype=dtype)
    weights = None if form == "tied" else table.T.copy()
    if form == "nearly equal":
        weights[-1, -1] += 1
    ids = np.array([[0, 2000, -1], [-2001, 63, 64]], np.int32)
    session = session_for(tied(table, ids, weights), precision)
    assert_same(session.run(["x"], {"ids": ids})[0], table[ids], 0, 0)
    assert session.run(["x"], {"ids": ids[:0]})[0].shape == (0, 3, 133)
    with pytest.raises(ortolan.InvalidArgument, match=r'index 2001 is outside .*2000 of "table"'):
        session.run(None, {"ids": ids + 1})


@pytest.mark.parametrize(("narrow", "megabytes"), [(np.float32, 64), (ml_dtypes.bfloat16, 32)])
def test_a_tied_table_is_held_once(narrow, megabytes, tmp_path):
    table = np.tile(rounded(randn(64, 512), narrow), (512, 1))
    assert megabytes <= megabytes_held(tied(table, np.array([1])), tmp_path) < megabytes + 24
