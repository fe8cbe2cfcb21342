"""A small BERT, as onnxruntime's own optimisers rewrite it."""

import math
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from formulas import Formula, steps_of
from support import assert_same, load, peer, randn

WIDTH, HEADS = 32, 4


@pytest.fixture(scope="module")
def bert():
    graph = Formula(opset=17)
    ids = np.random.default_rng(0).integers(0, 50, (2, 9))
    words, mask = (graph.input(x, ["batch", "tokens"]) for x in (ids, (np.arange(9) < [[9], [5]]).astype(np.int64)))
    seeds = iter(range(100))

    def weights(*shape):
        return randn(*shape, seed=next(seeds)) / 4

    def linear(x, rows, columns):
        return x @ weights(rows, columns) + weights(columns)

    def norm(x):
        return x.LayerNormalization(weights(WIDTH) + 1, weights(WIDTH), axis=-1, epsilon=1e-12)

    x = norm(graph.op("Gather", weights(50, WIDTH), words))
    hidden = (1 - mask.Unsqueeze([1]).Unsqueeze([2]).Cast(to=onnx.TensorProto.FLOAT)) * -10000
    for _ in range(2):
        q, k, v = (
            linear(x, WIDTH, WIDTH).Reshape([0, 0, HEADS, WIDTH // HEADS]).Transpose(perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        y = (q @ k / math.sqrt(WIDTH // HEADS) + hidden).Softmax(axis=3) @ v
        x = norm(linear(y.Transpose(perm=[0, 2, 1, 3]).Reshape([0, 0, WIDTH]), WIDTH, WIDTH) + x)
        y = linear(x, WIDTH, 2 * WIDTH)
        x = norm(linear(y * ((y / math.sqrt(2)).Erf() + 1) * 0.5, 2 * WIDTH, WIDTH) + x)
    model = graph.model(x)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(x.name, 1, ["batch", "tokens", WIDTH]))
    return model, graph.feeds


def by_session(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "model.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(options.optimized_model_filepath)


def by_transformers(model, _):
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    copy = onnx.load_from_string(model.SerializeToString())
    optimised = optimize_by_fusion(copy, "bert", HEADS, WIDTH)
    optimised.topological_sort()
    return optimised.model


def heavy_steps(model):
    kinds = ("Linear", "Attention", "LayerNormalization", "MatMul", "Softmax", "Gelu", "Erf", "Add")
    return Counter(kind for step in steps_of(model) for kind in kinds if step.endswith(kind))


@pytest.mark.parametrize("optimise", [by_session, by_transformers])
def test_it_runs_as_the_original_does(bert, optimise, tmp_path):
    model, feeds = bert
    optimised = optimise(model, tmp_path)
    fused = {node.op_type for node in optimised.graph.node if node.domain == "com.microsoft"}
    assert fused >= {"BiasGelu", "SkipLayerNormalization"}
    assert fused & {"Attention", "FusedMatMul"}
    assert_same(load(optimised).run(None, feeds), peer(model, feeds))
    assert heavy_steps(optimised) == heavy_steps(model) == {"Linear": 8, "Attention": 2, "LayerNormalization": 5}
