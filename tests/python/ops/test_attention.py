"""The standard's Attention and its relatives."""

import numpy as np
import pytest
from onnx import helper

import ortolan
from support import assert_same, build_model, check_node, describe, load, randn, reference, run_node


def heads(batch, count, tokens, size, seed=0, dtype=np.float32):
    return randn(batch, count, tokens, size, seed=seed, dtype=dtype)


def packed(x):
    return np.ascontiguousarray(x.transpose(0, 2, 1, 3)).reshape(x.shape[0], x.shape[2], -1)


SETTINGS = [
    {},
    {"is_causal": 1},
    {"softcap": 1.5, "scale": 0.7},
    {"left_window_size": 3, "right_window_size": 1},
    {"left_window_size": 0, "is_causal": 1},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize(("queries", "past"), [(1, 300), (20, 0), (7, 150)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_with_a_cache(settings, queries, past, dtype):
    q, k, v = (heads(2, n, queries, size, seed, dtype) for seed, (n, size) in enumerate([(6, 8), (2, 8), (2, 5)]))
    mask = randn(2, 1, queries, past + queries) > -1
    cache = [heads(2, 2, past, size, 3, dtype) for size in (8, 5)]
    check_node("Attention", [q, k, v, mask, *cache], outputs=3, **settings)
    inputs = [*map(packed, (q, k, v)), mask, *cache]
    check_node("Attention", inputs, outputs=3, q_num_heads=6, kv_num_heads=2, **settings)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("mode", [None, 1, 2, 3])
def test_scores_and_lengths(settings, mode):
    inputs = [heads(3, 4, 5, 8), heads(3, 2, 9, 8, 1), heads(3, 2, 9, 4, 2), randn(4, 5, 9), None, None, [9, 3, 0]]
    inputs[-1] = np.array(inputs[-1])
    shown = {} if mode is None else {"outputs": 4, "qk_matmul_output_mode": mode}
    check_node("Attention", inputs, **settings, **shown)


@pytest.mark.parametrize("opset", [23, 24, 25])
@pytest.mark.parametrize("shape", [(6,), (3, 6), (2, 3, 6), (2, 1, 1, 6), (3, 4)])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_masks(opset, shape, dtype):
    mask = randn(*shape) > 0 if dtype is bool else randn(*shape)
    check_node("Attention", [heads(2, 2, 3, 4), heads(2, 2, 6, 4, 1), heads(2, 2, 6, 4, 2), mask], opset=opset)


def test_half_precision_keeps_its_types():
    inputs = [heads(1, 2, 3, 8, seed, np.float16) for seed in range(5)]
    check_node("Attention", [*inputs[:3], None, *inputs[3:]], outputs=4, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
@pytest.mark.parametrize("outputs", [3, 4])
def test_empty(batch, queries, keys, outputs):
    k = heads(batch, 2, keys, 4)
    results = run_node("Attention", [heads(batch, 2, queries, 4), k, k], outputs=outputs)
    assert_same(results[:3], [np.zeros((batch, 2, queries, 4), np.float32), k, k])


Q = heads(1, 4, 2, 8)


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([Q, heads(1, 3, 2, 8), heads(1, 3, 2, 8)], {}, "heads do not divide"),
        ([Q, heads(1, 0, 2, 8), heads(1, 0, 2, 8)], {}, "heads do not divide"),
        ([Q, heads(1, 4, 2, 7), Q], {}, "queries and keys differ in size"),
        ([Q, Q, heads(1, 4, 3, 8)], {}, "each key needs a value"),
        ([Q, heads(2, 4, 2, 8), Q], {}, "batch sizes differ"),
        ([packed(Q)] * 3, {}, "an attribute must give its number of heads"),
        ([packed(Q)] * 3, {"q_num_heads": 5, "kv_num_heads": 5}, "does not divide into 5 heads"),
        ([Q, Q, Q, randn(2, 3)], {}, "does not broadcast"),
        ([Q, Q, Q, None, Q], {}, "must be given together"),
        ([Q, Q, Q, None, heads(1, 2, 2, 8), Q], {}, "past_key must have the shape"),
        ([Q, Q, Q, None, Q, heads(1, 4, 5, 8)], {}, "each key needs a value"),
        ([Q, Q, Q, None, None, None, np.array([1, 2])], {}, "nonpad_kv_seqlen"),
        ([Q, Q, Q, None, None, None, np.array([-1])], {}, "negative length"),
        ([Q, Q, Q], {"left_window_size": -2}, "left_window_size"),
    ],
)
@pytest.mark.parametrize("free", [False, True])
def test_errors(inputs, attributes, message, free):
    with pytest.raises(ortolan.Error, match=message):
        run_node("Attention", inputs, free=free, **attributes)


def modifier(op, *constants, **attributes):
    names = [f"c{i}" for i in range(len(constants))]
    node = helper.make_node(op, ["s", *names], ["t"], **attributes)
    inputs = [helper.make_empty_tensor_value_info("s")]
    return build_model([node], inputs, ["t"], dict(zip(names, constants, strict=True))).graph


@pytest.mark.parametrize(
    "graphs",
    [
        {},
        {"score_mod": modifier("Add", randn(3, 3))},
        {"score_mod": modifier("Transpose", perm=[0, 1, 3, 2]), "prob_mod": modifier("Sqrt")},
        {"prob_mod": modifier("Identity"), "softmax_precision": 11},
    ],
    ids=["plain", "scores", "both", "float64"],
)
def test_flex_attention(graphs):
    check_node("ai.onnx.preview:FlexAttention", [heads(2, 4, 3, 8), heads(2, 2, 3, 8, 1), heads(2, 2, 3, 5)], **graphs)


def test_flex_attention_checks_what_a_graph_gives():
    with pytest.raises(ortolan.Error, match="score_mod must give float32"):
        run_node("ai.onnx.preview:FlexAttention", [Q, Q, Q], score_mod=modifier("Flatten"))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 6])
def test_rotary_embedding(interleaved, turned):
    x, pairs = heads(2, 3, 5, 20), (turned or 20) // 2
    settings = {"interleaved": interleaved, "rotary_embedding_dim": turned}
    positions = np.random.default_rng(0).integers(0, 9, (2, 5))
    check_node("RotaryEmbedding", [x, randn(9, pairs), randn(9, pairs, seed=1), positions], **settings)
    check_node("RotaryEmbedding", [packed(x), randn(2, 5, pairs), randn(2, 5, pairs, seed=1)], num_heads=3, **settings)


def test_rotary_embedding_of_a_transposed_input():
    feeds = {"x": heads(2, 3, 8, 5), "c": randn(2, 5, 4), "s": randn(2, 5, 4, seed=1)}
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"], perm=[0, 1, 3, 2]),
        helper.make_node("RotaryEmbedding", ["t", "c", "s"], ["y"]),
    ]
    model = build_model(nodes, [describe(*item) for item in feeds.items()], ["y"])
    assert_same(load(model).run(None, feeds), reference(model, feeds))


@pytest.mark.parametrize(
    ("table", "positions", "message"),
    [
        ((3, 4), [[0, 3]], "position 3 is outside the 3 rows"),
        ((3, 4), [[0, -1]], "position -1 is outside"),
        ((3, 5), [[0, 1]], "a column for each pair"),
        ((3, 4), [[0, 1, 2]], "needs angles for 1 sequences of 2 tokens"),
    ],
)
def test_rotary_embedding_errors(table, positions, message):
    with pytest.raises(ortolan.Error, match=message):
        run_node("RotaryEmbedding", [Q, randn(*table), randn(*table), np.array(positions)])


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("query_heads", "value_heads"), [(4, 0), (2, 6)])
@pytest.mark.parametrize("fine", [False, True])
def test_linear_attention(rule, query_heads, value_heads, fine):
    states = value_heads or 2
    decay = -abs(randn(2, 7, states * (3 if fine else 1))) if "gated" in rule else None
    beta = abs(randn(2, 7, states if fine else 1)) / 3 if "delta" in rule else None
    past = randn(2, states, 3, 5) if fine else None
    inputs = [randn(2, 7, query_heads * 3), randn(2, 7, 6, seed=1) / 2, randn(2, 7, states * 5), past, decay, beta]
    counts = {"q_num_heads": query_heads, "kv_num_heads": 2, "v_num_heads": value_heads}
    check_node("LinearAttention", inputs, outputs=3, update_rule=rule, **counts)
