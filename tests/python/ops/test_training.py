"""Ortolan's own operators for training, against NumPy. tests/core has the kernels of attention and of filters."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ortolan
from support import assert_same, check_node, load, randn, run_node, single_node

OWN = {"opsets": {"ortolan": 1}}
SEED = np.array(-12345, np.int64)


def check(op, inputs, *expected, **options):
    wanted = [np.asarray(each, inputs[0].dtype) for each in expected]
    check_node(f"ortolan:{op}", inputs, against=wanted, outputs=len(wanted), atol=1e-4, **OWN, **options)


def run(op, inputs, **options):
    return run_node(f"ortolan:{op}", inputs, **OWN, **options)


def shape_of(x):
    return np.array(x.shape, np.int64)


def taps_of(x, y, kernel_shape, strides=None, dilations=None, pads=None, **_):
    """Each output's place, each tap's, and the place in `x` that it reads."""
    axes = len(kernel_shape)
    for output, tap in itertools.product(np.ndindex(y.shape[2:]), np.ndindex(*kernel_shape)):
        place = np.multiply(output, strides or 1) + np.multiply(tap, dilations or 1) - (pads or [0] * axes)[:axes]
        if ((place >= 0) & (place < x.shape[2:])).all():
            yield (..., *output), (..., *tap), (..., *place)


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 16, 9, 8), (32, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((2, 32, 7, 9), (6, 16, 2, 3), {"pads": [0, 2, 1, 0], "group": 2, "dilations": [2, 1]}),
        ((2, 16, 6, 6), (3, 16, 1, 1), {"pads": [1, 0, 0, 2]}),
        ((3, 5, 10, 9), (7, 5, 3, 3), {"strides": [2, 3], "pads": [1, 0, 1, 0]}),
        ((2, 6, 8, 8), (6, 1, 3, 3), {"group": 6, "pads": [1, 1, 1, 1]}),
        ((2, 6, 8, 8), (6, 1, 3, 3), {"group": 6, "strides": [2, 2]}),
        ((2, 3, 11), (6, 1, 4), {"group": 3, "strides": [2]}),
        ((1, 2, 4, 5, 4), (3, 2, 2, 3, 1), {"strides": [1, 2, 2]}),
        ((0, 2, 4), (3, 2, 2), {}),
    ],
)
def test_convolution(x, w, attributes):
    x, w, attributes = randn(*x), randn(*w), {"kernel_shape": w[2:], **attributes}
    dy = randn(*run_node("Conv", [x, w], **attributes)[0].shape, seed=1)
    dx, dw, groups = np.zeros(x.shape), np.zeros(w.shape), attributes.get("group", 1)
    for output, tap, place in taps_of(x, dy, **attributes):
        gradient = dy[output].reshape(len(x), groups, len(w) // groups)
        dx[place] += np.einsum("ngo,goi->ngi", gradient, w[tap].reshape(groups, -1, w.shape[1])).reshape(x.shape[:2])
        dw[tap] += np.einsum("ngo,ngi->goi", gradient, x[place].reshape(len(x), groups, w.shape[1])).reshape(
            w.shape[:2]
        )
    check("ConvInputGrad", [dy, w, shape_of(x)], dx, **attributes)
    check("ConvWeightGrad", [dy, x], dw, **attributes)


@pytest.mark.parametrize(
    ("x", "attributes"),
    [
        ((2, 19, 8, 7), {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ((1, 300, 6, 5), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}),
        ((3, 1, 12), {"kernel_shape": [3], "dilations": [2]}),
        ((1, 4, 4, 3, 5), {"kernel_shape": [2, 3, 2], "strides": [1, 1, 3]}),
    ],
)
def test_pooling(x, attributes):
    x = np.round(randn(*x) * 2)  # With ties, of which the first counts.
    y, indices = run_node("MaxPool", [x], outputs=2, **attributes)
    dy = randn(*y.shape, seed=1)
    check("MaxPoolGrad", [dy, x], np.bincount(indices.flat, dy.flat, x.size).reshape(x.shape), **attributes)

    counts, dx = np.zeros(y.shape), np.zeros(x.shape)
    for output, _, _ in taps_of(x, y, **attributes):
        counts[output] += 1
    for output, _, place in taps_of(x, y, **attributes):
        dx[place] += dy[output] / counts[output]
    check("AveragePoolGrad", [dy, shape_of(x)], dx, **attributes)


@pytest.mark.parametrize("shape", [(5, 3), (2, 37, 5), (3, 20, 30, 31), (4, 1, 9)])
@pytest.mark.parametrize("each_image", [0, 1])
def test_channel_reductions(shape, each_image):
    x, dy = randn(*shape) + 100, randn(*shape, seed=1)
    over = {"axis": (*(() if each_image else (0,)), *range(2, x.ndim)), "keepdims": True, "dtype": np.float64}
    check("ChannelMoments", [x], x.mean(**over), x.var(**over), each_image=each_image)
    center = x.mean(**over).astype(np.float32)
    check("ChannelSums", [dy, x, center], dy.sum(**over), (dy * (x - center)).sum(**over), each_image=each_image)


@pytest.mark.parametrize(("shape", "axes"), [((7,), 1), ((3, 5, 37), 1), ((3, 4, 5), 2), ((300, 130), 1), ((0, 4), 1)])
@pytest.mark.parametrize("centered", [False, True])
def test_row_norms(shape, axes, centered):
    x, dy, scale = randn(*shape) + 3, randn(*shape, seed=1), randn(*shape[-axes:], seed=2)
    rows = {"axis": tuple(range(-axes, 0)), "keepdims": True}
    mean = x.mean(**rows) * centered
    factor = 1 / np.sqrt(((x - mean) ** 2).mean(**rows))
    normal, scaled, leading = (x - mean) * factor, dy * scale, tuple(range(x.ndim - axes))
    dx = (scaled - scaled.mean(**rows) * centered - normal * (scaled * normal).mean(**rows)) * factor
    inputs = [dy, x, scale, factor, mean if centered else None]
    check("RowNormGrad", inputs, dx, (dy * normal).sum(leading), dy.sum(leading))


@pytest.mark.parametrize("shape", [(1,), (3, 4, 37), (2, 5000)])
def test_softmax(shape):
    y, dy = np.exp(randn(*shape)), randn(*shape, seed=1)
    y /= y.sum(-1, keepdims=True)
    check("SoftmaxGrad", [dy, y], y * (dy - (dy * y).sum(-1, keepdims=True)))
    check("LogSoftmaxGrad", [dy, np.log(y)], dy - y * dy.sum(-1, keepdims=True))


def test_embedding():
    indices, dy = np.random.default_rng(0).integers(0, 90, (20, 30)), randn(20, 30, 70)
    table = np.zeros((100, 70))
    np.add.at(table, indices, dy)
    check("EmbeddingGrad", [dy, indices, np.array(100)], table)
    table[3] = 0
    check("EmbeddingGrad", [dy, indices.astype(np.int32), np.array(100)], table, padding_index=3)


def test_dropout_depends_on_the_seed_alone():
    x = np.zeros((300, 1001), np.float32)
    first, again, other = (run("DropoutMask", [x, np.array(seed)], ratio=0.25)[0] for seed in (5, 5, 6))
    assert_same(first, again)
    assert abs(first.mean() - 0.75) < 0.004
    assert abs((first & other).mean() - 0.75**2) < 0.004


@pytest.mark.parametrize("ratio", [0.0, 0.5])
@pytest.mark.parametrize("key_heads", [1, 2, 4])
def test_attention_gradients_match_differences(ratio, key_heads):
    inputs = [randn(2, 4, 5, 8), randn(2, key_heads, 7, 8, seed=1), randn(2, key_heads, 7, 3), randn(2, 4, 5, 7)]
    dy, attributes = randn(2, 4, 5, 3), {"scale": 0.3, "ratio": ratio, "is_causal": key_heads % 2}
    gradients = run("TrainingAttentionGrad", [*inputs, SEED, dy], outputs=4, **attributes)
    for which, gradient in enumerate(gradients):
        step = 0.01 * randn(*gradient.shape, seed=5)
        moved = ([x + sign * step if i == which else x for i, x in enumerate(inputs)] for sign in (1, -1))
        after, before = (run("TrainingAttention", [*each, SEED], **attributes)[0] for each in moved)
        assert ((after - before) * dy).sum() == pytest.approx(2 * (gradient * step).sum(), rel=0.003, abs=2e-5)


def test_attention_without_keys_gives_zeros():
    inputs = [randn(1, 2, 3, 4), randn(1, 2, 0, 4), randn(1, 2, 0, 5), None, SEED]
    check("TrainingAttention", inputs, np.zeros((1, 2, 3, 5)), scale=1.0, ratio=0.5)
    check("TrainingAttentionGrad", [*inputs, randn(1, 2, 3, 5)], 0 * inputs[0], *inputs[1:3], scale=1.0, ratio=0.5)


def test_half_floats_are_widened():
    dy, x = randn(2, 3, 4).astype(np.float16), randn(2, 5, 6).astype(np.float16)
    [wide] = run("ConvWeightGrad", [dy.astype(np.float32), x.astype(np.float32)], kernel_shape=[3])
    check("ConvWeightGrad", [dy, x], wide, kernel_shape=[3])


X, HEADS = randn(2, 3, 6), [randn(1, 2, 3, 4)] * 3


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("ConvInputGrad", [X, randn(3, 3, 3), shape_of(X)], {}, r"gradient must be \[2, 3, 4\]"),
        ("ConvInputGrad", [X, randn(3, 3, 1), np.array([2, 3, -6])], {}, "a shape cannot be"),
        ("ConvInputGrad", [X, randn(3, 3, 1), np.array([2])], {}, "needs an input of shape"),
        ("ConvWeightGrad", [X, X], {}, "kernel_shape must have"),
        ("ConvWeightGrad", [X, X], {"kernel_shape": [2]}, "gradient must be"),
        ("ConvWeightGrad", [X, X], {"kernel_shape": [1], "group": 2}, "channels"),
        ("ConvWeightGrad", [X.astype(np.float64)] * 2, {"kernel_shape": [1]}, "needs float32"),
        ("MaxPoolGrad", [X, X], {"kernel_shape": [2]}, "gradient must be"),
        ("MaxPoolGrad", [X, X], {}, "does not suit"),
        ("AveragePoolGrad", [X, np.array([2, 4, 6])], {"kernel_shape": [1]}, "gradient must be"),
        ("ChannelMoments", [randn(3)], {"outputs": 2}, "needs an input of shape"),
        ("ChannelSums", [X, X, randn(3)], {"outputs": 2}, "center must be"),
        ("ChannelSums", [X, X[:1], randn(1, 3, 1)], {"outputs": 2}, "input must be"),
        ("RowNormGrad", [X, X, randn(5), randn(2, 3, 1)], {"outputs": 3}, "scale must be"),
        ("RowNormGrad", [X, X, randn(1, 2, 3, 6), randn(1)], {"outputs": 3}, "more axes"),
        ("RowNormGrad", [X, X, randn(6), randn(2, 3, 1), randn(2, 1, 1)], {"outputs": 3}, "mean must be"),
        ("SoftmaxGrad", [X, X[:1]], {}, "result must be"),
        ("LogSoftmaxGrad", [np.float32(1)] * 2, {}, "at least one axis"),
        ("EmbeddingGrad", [X[0], np.array([0, 4, 1]), np.array(4)], {}, r"index 4 is outside 0\.\.3"),
        ("EmbeddingGrad", [X[0], np.array([0, -1, 1]), np.array(4)], {}, "index -1 is outside"),
        ("EmbeddingGrad", [X[0], np.array([0, 1]), np.array(4)], {}, "indices must be"),
        ("DropoutMask", [X, SEED], {"ratio": float("nan")}, "ratio must be from 0 to 1"),
        ("DropoutMask", [X, np.array([1, 2])], {}, "seed must be"),
        ("TrainingAttention", HEADS, {"scale": 1.0, "ratio": 0.1}, "needs a seed"),
        ("TrainingAttention", [*HEADS, randn(2, 3)], {"scale": 1.0}, "does not broadcast"),
        ("TrainingAttention", [randn(1, 3, 3, 4), *HEADS[1:]], {"scale": 1.0}, "do not divide"),
        ("TrainingAttentionGrad", HEADS, {"scale": 1.0, "outputs": 3}, "needs the gradient"),
        ("TrainingAttentionGrad", [*HEADS, None, None, X], {"scale": 1.0, "outputs": 3}, "gradient must be"),
    ],
)
def test_bad_inputs_are_refused(op, inputs, attributes, message):
    for free in (False, True):
        model, feeds = single_node(f"ortolan:{op}", inputs, free=free, **OWN, **attributes)
        with pytest.raises(ortolan.Error, match=message):
            load(model).run(None, feeds)


@pytest.mark.skipif("ORTOLAN_ISA" in os.environ, reason="the instruction set is capped already")
@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_other_instruction_sets(isa):
    files = [__file__, str(Path(__file__).with_name("test_element_loops.py"))]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not refused", *files]
    result = subprocess.run(
        command, env={**os.environ, "ORTOLAN_ISA": isa}, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout
