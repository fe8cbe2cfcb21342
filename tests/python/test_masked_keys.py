"""Attention fuses with masks of every kind, and skips the keys that they hide."""

import numpy as np
import pytest

from formulas import Formula, steps_of
from ortolan import _core
from ortolan._sessions.events import events_of
from ortolan.cli.sessions import run_profiled
from skipping_support import LOWEST, check
from support import assert_same, build_model, load, peer, randn


@pytest.mark.parametrize("spoiled", [None, "query", "key", "value", "huge key"])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("fill", [-1e4, LOWEST, -np.inf])
def test_attention_skips_masked_keys_that_cannot_matter(fill, causal, spoiled):
    tokens = 300
    shown = (np.arange(tokens) >= np.array([[0], [150]])) & (np.arange(tokens) < np.array([[70], [290]]))
    shown = shown[:, None, None] & (np.tri(tokens, dtype=bool) if causal else True)
    arrays = {name: randn(2, 2, tokens, 8, seed=seed) for seed, name in enumerate(["query", "key", "value"])}
    if spoiled:
        arrays[spoiled.split()[-1]][0, 1, 200, 3] = 1e5 if spoiled == "huge key" else np.nan
    graph = Formula()
    query, key, value = map(graph.input, arrays.values())
    mask = graph.input(np.where(shown, 0, fill).astype(np.float32))
    model = graph.model((query @ key.Transpose(perm=[0, 1, 3, 2]) + mask).Softmax(axis=-1) @ value)
    profile = _core.Profile()
    run_profiled(check(model, graph.feeds, atol=2e-3), graph.feeds, profile)
    skips = spoiled is None or (spoiled == "huge key" and fill < -1e4)
    assert ("skips masked keys" in events_of(profile)[-1].kernel) == skips


@pytest.mark.parametrize("spoiled", [None, (1, np.nan), (1, np.inf), (2, np.nan), (2, -np.inf)])
@pytest.mark.parametrize("form", ["spelled out", "standard", "multi-head", "group query"])
def test_one_query_skips_masked_keys_and_gives_nan_where_onnxruntime_does(form, spoiled):
    keys = 400
    arrays = [np.abs(randn(1, count, 8, seed=seed)) for seed, count in enumerate([1, keys, keys])]
    if spoiled:
        arrays[spoiled[0]][0, 200, 3] = spoiled[1]
    graph = Formula(opset=23)
    query, key, value = map(graph.input, arrays)
    mask = graph.input(np.where(abs(np.arange(keys) - 200) < 90, LOWEST, 0).astype(np.float32).reshape(1, 1, 1, -1))
    attributes = {"num_heads": 1, "domain": "com.microsoft"}
    if form == "spelled out":
        y = (query @ key.Transpose(perm=[0, 2, 1]) + mask.Squeeze([0])).Softmax(axis=-1) @ value
    elif form == "standard":
        y = query.Attention(key, value, mask, q_num_heads=1, kv_num_heads=1)
    elif form == "multi-head":
        y = query.MultiHeadAttention(key, value, None, None, mask, **attributes)
    else:
        cache = key.Unsqueeze([1]), value.Unsqueeze([1]), np.array([keys - 1], np.int32), np.int32(keys)
        y = query.GroupQueryAttention(query, query, *cache, None, None, None, mask, kv_num_heads=1, **attributes)
        graph.nodes[-1].output.extend(["present_key", "present_value"])
    model = build_model(graph.nodes, graph.inputs, [y.name], graph.constants, graph.opset, {"com.microsoft": 1})
    session, profile = load(model), _core.Profile()
    assert_same(session.run(None, graph.feeds), peer(model, graph.feeds), atol=2e-6)
    run_profiled(session, graph.feeds, profile)
    assert ("skips masked keys" in events_of(profile)[-1].kernel) == (spoiled is None)


@pytest.mark.parametrize("tokens", [3, 20])
@pytest.mark.parametrize(
    ("masked", "fuses"),
    [
        (lambda s, hidden, bias: hidden.Where(-2, s), True),
        (lambda s, hidden, bias: hidden.Not().Where(s, LOWEST) + bias, True),
        (lambda s, hidden, bias: hidden.Where(-np.inf, s + bias), True),
        (lambda s, hidden, bias: bias + s + hidden.Where(-1e4, 0), True),
        (lambda s, hidden, bias: (s.Reshape([2, 2, 2, -1]) + randn(2, 1, 1)).Reshape(s.Shape()), True),
        (lambda s, hidden, bias: hidden.Where(-2, s + bias), False),
        (lambda s, hidden, bias: hidden.Where(0, s), False),
    ],
)
def test_attention_fuses_with_filled_and_several_masks(masked, fuses, tokens):
    graph = Formula()
    query, key, value = (graph.input(randn(4, 2, tokens, 8, seed=seed)) for seed in range(3))
    hidden, bias = graph.input(np.arange(tokens) % 3 == 1), graph.input(randn(2, tokens, tokens))
    graph.feeds["x1"][0, 0, 1] = np.nan  # A fill hides this key, and an added mask does not.
    model = graph.model(masked(query @ key.Transpose(perm=[0, 1, 3, 2]) * 0.3, hidden, bias).Softmax(axis=-1) @ value)
    check(model, graph.feeds)
    assert ("ortolan:Attention" in steps_of(model)) == fuses
