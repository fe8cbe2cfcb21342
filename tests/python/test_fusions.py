"""Each rewrite fires on the forms that exporters write, keeps off near misses, and changes no answer."""

import math

import numpy as np
import pytest

import ortolan
from formulas import Formula, steps_of
from support import assert_same, load, randn, reference

ROOT2, TANH_SCALE = math.sqrt(2), math.sqrt(2 / math.pi)


def check(graph, outputs, steps=None, feeds=None):
    model = graph.model(*(outputs if isinstance(outputs, list) else [outputs]))
    feeds = feeds or graph.feeds
    assert_same(load(model).run(None, feeds), reference(model, feeds), rtol=1e-4, atol=5e-5)
    if steps is not None:
        assert steps_of(model) == steps
    return steps_of(model)


def layer_norm(x, axes=(-1,), square=lambda d: d**2):
    deviation = x - x.ReduceMean(list(axes))
    return deviation / (square(deviation).ReduceMean(list(axes)) + 1e-5).Sqrt()


def keras_layer_norm(x):
    mean = x.ReduceMean([2])
    deviation = x - mean
    factor = ((deviation * deviation).ReduceMean([2]) + 1e-3).Sqrt().Reciprocal() * randn(8)
    return x * factor + (randn(8, seed=1) - mean * factor)


def keras_3_layer_norm(x, scale=None):
    deviation = x - x.GlobalAveragePool()
    rest = deviation.GlobalAveragePool()
    factor = (((deviation * deviation).GlobalAveragePool() - rest * rest).Max(0) + 1e-3).Sqrt().Reciprocal()
    return deviation * (factor if scale is None else factor * scale)


@pytest.mark.parametrize(
    ("formula", "fused"),
    [
        (lambda x: x * ((x / ROOT2).Erf() + 1) * 0.5, "Gelu"),
        (lambda x: (0.5 * x) * (1 + (x * (1 / ROOT2)).Erf()), "Gelu"),
        (lambda x: x * (((x / ROOT2).Erf() + np.ones((1, 1), np.float32)) / 2), "Gelu"),
        (lambda x: 0.5 * x * (1 + (TANH_SCALE * (x + 0.044715 * x**3)).Tanh()), "Gelu"),
        (lambda x: 0.5 * x * (1 + (x * TANH_SCALE * (1 + 0.044715 * x * x)).Tanh()), "Gelu"),
        (lambda x: 0.5 * x * (1 - (x.Neg() * (1 / ROOT2)).Erf()), "Gelu"),
        (lambda x: x.Sigmoid() * x, "Swish"),
        (lambda x: x * (1.702 * x).Sigmoid(), "Swish"),
        (lambda x: x * x.HardSigmoid(alpha=1 / 6), "HardSwish"),
        (lambda x: x * (x + 3).Clip(0, 6) / 6, "HardSwish"),
        (layer_norm, "LayerNormalization"),
        (lambda x: layer_norm(x, (1, 2), lambda d: d * d) * randn(5, 8) + randn(1, 5, 8), "LayerNormalization"),
        (keras_3_layer_norm, "LayerNormalization"),
        (lambda x: keras_3_layer_norm(x, randn(8)) + randn(8, seed=1), "LayerNormalization"),
        (lambda x: x.Reshape([-1, 8]).Softmax(axis=1).Unsqueeze([1]).Reshape([-1, 5, 8]), "Softmax"),
        (keras_layer_norm, "LayerNormalization"),
        (lambda x: randn(8) * (x * (1 / ((x**2).ReduceMean([-1]) + 1e-6).Sqrt())), "RMSNormalization"),
        (lambda x: ((x @ randn(8, 6) + randn(6)) * 0.125).Relu(), "cpu:Linear"),
        (lambda x: (x + x @ randn(8, 8)).Gelu(), "cpu:Linear"),
        (lambda x: x.Transpose(perm=[1, 0, 2]).Transpose(perm=[1, 0, 2]).Cast(to=1).Identity().Neg() * 1, "Neg"),
    ],
)
def test_becomes_one_step(formula, fused):
    graph = Formula()
    check(graph, formula(graph.input(randn(2, 5, 8), ["batch", 5, 8])), [fused])


@pytest.mark.parametrize(
    ("formula", "absent"),
    [
        (lambda x: x * ((x / 1.4).Erf() + 1) * 0.5, "Gelu"),
        (lambda x: x.Neg() * ((x / ROOT2).Erf() + 1) * 0.5, "Gelu"),
        (lambda x: ((x / ROOT2).Erf() + 1) / x * 0.5, "Gelu"),
        (lambda x: [x * (erf + 1) * 0.5 for erf in [(x / ROOT2).Erf()]] + [(x / ROOT2).Erf()], "Gelu"),
        (lambda x: 0.5 * x * (1 - (x / ROOT2).Erf()), "Gelu"),
        (lambda x: x * x.HardSigmoid(), "HardSwish"),
        (lambda x: layer_norm(x, (0, 2)), "LayerNormalization"),
        (lambda x: (x @ x.Transpose(perm=[0, 2, 1])).Softmax(axis=1) @ x, "ortolan:Attention"),
    ],
)
def test_near_miss_is_left_alone(formula, absent):
    graph = Formula()
    assert absent not in check(graph, formula(graph.input(randn(2, 5, 8))))


def test_scale_that_broadcasts_the_result_stays_outside_the_norm():
    graph = Formula()
    check(graph, layer_norm(graph.input(randn(2, 1, 8))) * randn(3, 8), ["LayerNormalization", "Mul"])


@pytest.mark.parametrize(("shape", "axis"), [([-1, 4], -1), ([-1, 8], 0)])
def test_reshapes_stay_where_they_change_what_softmax_sums(shape, axis):
    graph = Formula()
    y = graph.input(randn(2, 5, 8)).Reshape(shape).Softmax(axis=axis).Reshape([2, 5, 8])
    check(graph, y, ["Reshape", "Softmax", "Reshape"])


@pytest.mark.parametrize(
    ("shape", "bias", "absorbed"),
    [([2, 6, 6], [6], True), ([12, 2, 3], [2, 3], True), ([12, 6, 1], [6], False), ([2, 6, 6], [6, 1], False)],
)
def test_bias_after_a_reshape(shape, bias, absorbed):
    graph = Formula()
    y = (graph.input(randn(12, 8)) @ randn(8, 6)).Reshape(shape) + randn(*bias)
    check(graph, y, ["cpu:Linear", "Reshape"] + ["Add"] * (not absorbed))


def test_erfc_as_tf2onnx_writes_it():
    graph = Formula()
    x = randn(50)
    model = graph.model(graph.input(x).Erfc())
    assert_same(load(model).run(None, graph.feeds), [np.float32([math.erfc(each) for each in x])])


def encoder_layer(graph, batch, length, mask_shape):
    x = graph.input(randn(batch, length, 12), ["batch", "length", 12])
    mask = graph.input(randn(*mask_shape), [None] * len(mask_shape))
    heads_shape = graph.op("Concat", x.Shape().Slice([0], [2]), [3, 4], axis=0)
    q, k, v = ((x @ randn(12, 12, seed=i) + randn(12, seed=i)).Reshape(heads_shape) for i in range(3))
    scores = (q.Transpose(perm=[0, 2, 1, 3]) * 0.5) @ k.Transpose(perm=[0, 2, 3, 1]) / 8 + mask
    mixed = (scores.Softmax(axis=-1) @ v.Transpose(perm=[0, 2, 1, 3])).Transpose(perm=[0, 2, 1, 3])
    return mixed.Reshape([0, 0, 12]) @ randn(12, 12, seed=3) + x


@pytest.mark.parametrize("mask_shape", [(1, 1, 1, 7), (7, 7), (1, 3, 7, 7), (2, 1, 1, 7)])
def test_attention_layer(mask_shape):
    """The last mask widens the batch, so the guards of attention and of the residual both fail."""
    graph = Formula()
    steps = check(graph, encoder_layer(graph, 1, 7, mask_shape))
    work = [step for step in steps if step not in ("Reshape", "Transpose", "Split", "ortolan:Sizes")]
    assert work == ["cpu:Linear", "ortolan:Attention", "cpu:Linear"]


def test_guards_are_checked_again_when_sizes_change():
    graph = Formula()
    model = graph.model(encoder_layer(graph, 1, 7, (1, 1, 1, 7)))
    session = load(model)
    for batch, masks, length in [(2, 2, 5), (1, 3, 5), (3, 1, 9), (1, 3, 5), (2, 2, 5)]:
        feeds = {"x0": randn(batch, length, 12), "x1": randn(masks, 1, 1, length)}
        assert_same(session.run(None, feeds), reference(model, feeds), atol=5e-5)
    with pytest.raises(Exception, match=r"\(Add\): cannot broadcast"):
        session.run(None, {"x0": randn(2, 5, 12), "x1": randn(2, 1, 1, 6)})


def test_rows_that_are_all_masked_give_zeros_where_the_graph_says_so():
    graph = Formula()
    x = graph.input(randn(2, 4, 8))
    mask = np.zeros((4, 4), np.float32)
    mask[1] = mask[:, 2] = -np.inf
    weights = (x @ x.Transpose(perm=[0, 2, 1]) + mask).Softmax(axis=-1)
    with np.errstate(invalid="ignore"):
        check(graph, weights.IsNaN().Where(0, weights) @ x, ["Transpose", "ortolan:Attention"])


@pytest.mark.parametrize(("axis", "skips"), [(-1, True), (1, False)])
def test_a_pick_of_rows_moves_before_a_product_unless_rows_mix(axis, skips):
    graph = Formula()
    y = (graph.input(randn(2, 5, 8)) @ randn(8, 6)).Softmax(axis=axis).Gather([0], axis=1)
    assert ("ortolan:KeepReadRows" in check(graph, y)) == skips


def test_convolution_takes_in_its_padding_norm_residual_and_activation():
    graph = Formula()
    x = graph.input(randn(2, 4, 9, 7), ["batch", 4, "height", "width"])
    y = x.Pad([0, 0, 1, 0, 0, 0, 0, 1]).Conv(randn(6, 4, 3, 3), pads=[0, 1, 1, 0])
    y = y.BatchNormalization(randn(6), randn(6, seed=1), randn(6, seed=2), randn(6, seed=3) ** 2 + 1).Clip(0, 6)
    y = y.Conv(randn(4, 6, 1, 1)) * randn(4, 1, 1) + randn(1, 4, 1, 1)
    check(graph, (y + x).Relu(), ["cpu:Conv"])


def test_operand_along_the_width_is_not_taken_for_a_bias():
    graph = Formula()
    check(graph, graph.input(randn(1, 3, 4, 4)).Conv(randn(4, 3, 1, 1)) + randn(4), ["cpu:Conv", "Add"])


def test_shape_arithmetic_folds_away_for_fixed_sizes_and_is_one_step_for_free_ones():
    for shape, steps in [([2, 6, 4], ["Reshape"]), (["a", "b", 4], ["ortolan:Sizes", "Reshape"])]:
        graph = Formula()
        x = graph.input(randn(2, 6, 4), shape)
        rows = x.Shape().Gather([0]) * x.Neg().Shape().Gather([1]) / [2]
        check(graph, x.Reshape(rows.Concat([-1], axis=0)), steps)


def test_each_level_does_its_own_part():
    graph = Formula()
    x = graph.input(randn(3, 4)) @ graph.op("Neg", randn(4, 4))
    model = graph.model(x * x.Sigmoid())
    levels = ortolan.GraphOptimizationLevel
    for level, steps in {
        levels.ORT_DISABLE_ALL: ["Neg", "MatMul", "Sigmoid", "Mul"],
        levels.ORT_ENABLE_BASIC: ["MatMul", "Sigmoid", "Mul"],
        levels.ORT_ENABLE_EXTENDED: ["ortolan:Linear", "Swish"],
        levels.ORT_ENABLE_ALL: ["cpu:Linear"],
    }.items():
        options = ortolan.SessionOptions()
        options.graph_optimization_level = level
        assert steps_of(model, options) == steps
        assert_same(load(model, level).run(None, graph.feeds), reference(model, graph.feeds))


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        ((2, 1, 50), (1, 10), {"strides": [5]}),
        ((1, 2, 9, 7), (2, 3, 2), {"pads": [1, 0, 2, 3], "dilations": [2, 1], "strides": [1, 2]}),
        ((3, 1, 4, 5, 3), (1, 2, 2, 2), {"auto_pad": "SAME_UPPER"}),
    ],
)
def test_shallow_convolution_writes_an_output_channels_first(image, kernel, attributes):
    graph = Formula()
    check(graph, graph.input(randn(*image)).Conv(randn(25, *kernel), randn(25), **attributes), ["cpu:ShallowConv"])
