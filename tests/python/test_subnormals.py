"""Subnormal weights that are below rounding count as zero, and a config entry makes all subnormal numbers do so."""

import ml_dtypes
import numpy as np
import pytest

import ortolan
from formulas import Formula
from support import assert_same, load, randn

# Each takes an image of 16 channels, and has its output channels along the given axes of the weights and the result.
LAYERS = {
    "pointwise": (lambda x, w: x.Conv(w), (16, 16, 1, 1), 0, 1),
    "3 by 3": (lambda x, w: x.Conv(w, pads=[1] * 4), (32, 16, 3, 3), 0, 1),
    "depthwise": (lambda x, w: x.Conv(w, group=16), (16, 1, 3, 3), 0, 1),
    "shallow": (lambda x, w: x.Conv(w), (64, 16, 1, 1), 0, 1),
    "transposed": (lambda x, w: x.ConvTranspose(w), (16, 8, 2, 2), 1, 1),
    "product": (lambda x, w: x @ w, (32, 300), 1, 3),
    "recurrent": (lambda x, w: x.Reshape([1, -1, 32]).RNN(w, randn(1, 8, 8), hidden_size=8), (1, 8, 32), 1, 3),
}


def apply(layer, weights, level=None):
    graph = Formula()
    y = layer(graph.input(randn(1, 16, 32, 32).astype(weights.dtype)), weights)
    return load(graph.model(y), level).run(None, graph.feeds)[0]


@pytest.mark.parametrize(("name", "dtype"), [*((name, np.float32) for name in LAYERS), ("product", ml_dtypes.bfloat16)])
def test_dead_channels_are_loaded_as_zero(name, dtype):
    layer, shape, weights_axis, result_axis = LAYERS[name]
    weights = randn(*shape)
    np.moveaxis(weights, weights_axis, 0)[3] *= np.float32(1e-39)
    weights = weights.astype(dtype)
    y, plain = apply(layer, weights), apply(layer, weights, ortolan.GraphOptimizationLevel.ORT_DISABLE_ALL)
    assert plain.take(3, result_axis).any()
    assert not y.take(3, result_axis).any()
    assert_same(y, plain, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_subnormal_weights_stay_where_there_are_no_large_ones(name):
    layer, shape, *_ = LAYERS[name]
    weights = randn(*shape) * np.float32(1e-39)
    plain = apply(layer, weights, ortolan.GraphOptimizationLevel.ORT_DISABLE_ALL)
    assert np.abs(apply(layer, weights) - plain).max() < 0.01 * np.abs(plain).max()


def session_for(model, as_zero):
    options = ortolan.SessionOptions(intra_op_num_threads=3)
    options.add_session_config_entry("session.set_denormal_as_zero", as_zero)
    return ortolan.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize(("dtype", "tiny"), [(np.float32, 1e-40), (np.float64, 1e-310)])
def test_the_entry_holds_on_every_thread_and_only_in_its_own_runs(dtype, tiny):
    x = np.full(1 << 19, tiny, dtype)
    graph = Formula(dtype)
    given = graph.input(x)
    model = graph.model(given * 1e20, (given + 1e-5) * (tiny * 1e5), graph.op("Mul", x[:4], 1e20))
    flushing, plain = session_for(model, "1"), session_for(model, "0")
    for _ in range(3):
        from_inputs, from_results, from_constants = flushing.run(None, graph.feeds)
        assert not from_inputs.any()
        assert not from_results.any()
        assert not from_constants.any()
        assert (x * dtype(1e20)).all()
        assert all(y.all() for y in plain.run(None, graph.feeds))


def test_a_run_that_fails_leaves_the_callers_mode_alone():
    graph = Formula()
    model = graph.model(graph.op("Gather", randn(3), graph.input(np.array([7]))))
    with pytest.raises(ortolan.Error, match="index 7"):
        session_for(model, "1").run(None, graph.feeds)
    assert np.float32(1e-40) * np.float32(1e20) > 0
