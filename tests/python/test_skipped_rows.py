"""Rows that nobody reads are not computed, and no answer shows it."""

import itertools

import numpy as np
import pytest

from formulas import Formula
from ortolan import _core
from ortolan._sessions.events import events_of
from ortolan.cli.sessions import run_profiled
from skipping_support import (
    HEADS,
    TOKENS,
    WIDTH,
    check,
    rows_of_products,
)
from support import build_model, load, randn


@pytest.mark.parametrize(
    ("pick", "rows"),
    [
        (lambda y: y.Gather(np.int64(-1), axis=1), 1),
        (lambda y: y.Gather(y.Shape().Gather(np.int64(1)) - np.int64(1), axis=1), 1),
        (lambda y: y.Gather(np.int64(0), axis=1) + y.Gather(np.int64(1), axis=-2), 2),
        (lambda y: y.Gather([2, 0], axis=1), 3),
        (lambda y: y.Slice([-3], [-1], [1]), 3),
        (lambda y: y.Slice([1], [4], [1]), 4),
        (lambda y: y.Transpose(perm=[1, 0, 2]).Gather(np.int64(0)), 1),
        (lambda y: y.Softmax(axis=1).Gather(np.int64(0), axis=1), 7),
        (lambda y: y.Slice([-1], [-4], [1], [-1]), 7),
        (lambda y: y.Gather(np.int64(0), axis=1) + y.Gather(np.int64(-1), axis=1), 7),
    ],
)
@pytest.mark.parametrize("shape", [["batch", "tokens", WIDTH], [2, 7, WIDTH]])
def test_a_pick_moves_back_through_row_wise_nodes(pick, rows, shape):
    graph = Formula()
    x, other = graph.input(randn(2, 7, WIDTH), shape), graph.input(randn(2, 7, WIDTH, seed=1), shape)
    flat = x.Reshape([-1, WIDTH]).Gemm(randn(WIDTH, WIDTH), randn(WIDTH)).Reshape(x.Shape())
    model = graph.model(pick((flat.Relu() + other).LayerNormalization(randn(WIDTH)) @ randn(WIDTH, 5)))
    session = check(model, graph.feeds)
    assert rows_of_products(session, graph.feeds) == [2 * rows] * 2
    if shape[0] == "batch":
        check(
            model,
            {"x0": randn(2, 3, WIDTH), "x1": randn(1, 1, WIDTH)},
            {"x0": randn(2, 1, WIDTH), "x1": randn(2, 5, WIDTH)},
        )
        with pytest.raises(Exception, match="broadcast"):
            session.run(None, {"x0": randn(2, 7, WIDTH), "x1": randn(2, 6, WIDTH)})


def elements_at(y, tokens):
    return y.GatherElements(tokens.Unsqueeze([2]).Expand([1, 1, 5]), axis=1)


def with_sequences(tokens):
    return tokens.Unsqueeze([2]).Pad([0, 0, 1, 0, 0, 0]) + np.array([[[0, 0]], [[-1, 0]]])


@pytest.mark.parametrize(
    ("pick", "rows"),
    [
        (lambda y, tokens: y.Gather(tokens, axis=1), (8, 10)),
        (lambda y, tokens: y.Flatten(axis=2).Gather(tokens.Mod(np.int64(7)) + np.array([[0], [7]])), (2, 4)),
        (lambda y, tokens: y.GatherND(tokens.Unsqueeze([2]), batch_dims=1), (2, 4)),
        (lambda y, tokens: y.GatherND(with_sequences(tokens)), (2, 4)),
        (elements_at, (2, 4)),
        (lambda y, tokens: elements_at(y.Softmax(axis=1), tokens), (14, 14)),
        (
            lambda y, tokens: elements_at(y, y.ReduceSum([2], keepdims=0).ArgMax(axis=1) + tokens * np.int64(0)),
            (14, 14),
        ),
    ],
)
@pytest.mark.parametrize("shape", [["batch", "tokens", WIDTH], [2, 7, WIDTH]])
def test_indices_of_a_run_choose_the_rows(pick, rows, shape):
    graph = Formula()
    x, tokens = graph.input(randn(2, 7, WIDTH), shape), graph.input(np.array([[2], [5]]), [2, "picks"])
    y = (x + randn(1, WIDTH)).LayerNormalization(randn(WIDTH)) @ randn(WIDTH, 5)
    model = graph.model(pick(y, tokens.Identity() * np.int64(1)))
    one, several, every, none = (
        {**graph.feeds, "x1": np.array(indices, np.int64)}
        for indices in ([[2], [5]], [[2, 4], [-1, 6]], [[0, 6], [6, 0]], [[], []])
    )
    session = check(model, one, several, every, none)
    assert (*rows_of_products(session, one), *rows_of_products(session, several)) == rows


@pytest.mark.parametrize("index", [7, -8, 2**63 - 1, -(2**63)])
def test_an_index_of_a_run_past_the_rows_is_still_refused(index):
    graph = Formula()
    y = graph.input(randn(2, 7, WIDTH), ["batch", "tokens", WIDTH]) @ randn(WIDTH, 5)
    model = graph.model(elements_at(y, graph.input(np.array([[1], [index]]))))
    with pytest.raises(Exception, match=f"index {index} is outside"):
        load(model).run(None, graph.feeds)


class Decoder:
    """One layer of each kind of causal attention, after a past of 3 tokens."""

    def __init__(self):
        self.graph = Formula(opset=23)
        self.x = self.graph.input(randn(2, TOKENS, WIDTH), ["batch", "tokens", WIDTH])
        self.query, self.key, self.value = (self.x @ (randn(WIDTH, WIDTH, seed=seed) / 4) for seed in range(3))
        self.past = [self.graph.input(randn(2, HEADS, 3, 8, seed=seed)) for seed in range(2)]
        self.angles = [turn(randn(TOKENS + 3, 4)) for turn in (np.cos, np.sin)]
        self.positions = self.graph.input(np.arange(TOKENS) + np.array([[3], [1]]), ["batch", "tokens"])

    def standard(self, **attributes):
        operands = self.key, self.value, None, *self.past
        return self.query.Attention(*operands, q_num_heads=HEADS, kv_num_heads=HEADS, is_causal=1, **attributes)

    def rotated(self):
        self.query = self.query.RotaryEmbedding(*self.angles, self.positions, num_heads=HEADS)
        return self.standard()

    def rotated_by_own_angles(self):
        angles = (self.graph.op("Gather", table, self.positions.Slice([0], [1], [0])) for table in self.angles)
        heads = self.query.Reshape([0, 0, HEADS, 8]).Transpose(perm=[0, 2, 1, 3]).RotaryEmbedding(*angles)
        self.query = heads.Transpose(perm=[0, 2, 1, 3]).Reshape([0, 0, WIDTH])
        return self.standard()

    def multi_head(self):
        query = self.query.RotaryEmbedding(self.positions, *self.angles, domain="com.microsoft")
        operands = self.key, self.value, None, None, None, *self.past
        return query.MultiHeadAttention(*operands, num_heads=HEADS, unidirectional=1, domain="com.microsoft")

    def group_query(self, **attributes):
        lengths = np.array([TOKENS + 2, TOKENS], np.int32), np.int32(TOKENS + 3)
        attributes |= {"num_heads": HEADS, "kv_num_heads": HEADS, "do_rotary": 1, "domain": "com.microsoft"}
        return self.query.GroupQueryAttention(self.key, self.value, *self.past, *lengths, *self.angles, **attributes)

    def windowed(self):
        return self.group_query(local_window_size=5)

    def packed(self):
        self.query, self.key, self.value = self.x @ (randn(WIDTH, 3 * WIDTH) / 4), None, None
        return self.group_query()


@pytest.mark.parametrize("indices", [None, [[5], [31]], [[0, 20], [39, 38]]], ids=["last", "one", "several"])
@pytest.mark.parametrize(
    "kind", ["standard", "rotated", "rotated_by_own_angles", "multi_head", "group_query", "windowed", "packed"]
)
def test_causal_attention_computes_only_the_queries_that_are_read(kind, indices):
    decoder = Decoder()
    graph = decoder.graph
    y = (getattr(decoder, kind)() + decoder.x) @ randn(WIDTH, 5)
    y = y.Gather(np.int64(-1), axis=1) if indices is None else elements_at(y, graph.input(np.array(indices)))
    model = build_model(graph.nodes, graph.inputs, [y.name], graph.constants, graph.opset, {"com.microsoft": 1})
    session, profile = check(model, graph.feeds), _core.Profile()
    most, read = (1, 2) if np.size(indices) < 4 else (21, 23)
    assert rows_of_products(session, graph.feeds).count(read) == (1 if kind == "packed" else 2)
    run_profiled(session, graph.feeds, profile)
    (attention,) = (event for event in events_of(profile) if event.op.endswith("Attention"))
    assert attention.operations == 2 * 2 * HEADS * most * (TOKENS + 3) * 16


@pytest.mark.parametrize("order", list(itertools.product([0, 1], repeat=3)))
def test_operands_of_attention_may_be_one_value_when_its_guard_fails(order):
    graph = Formula()
    values = [graph.input(randn(1, 5, 5, seed=seed), ["batch", "tokens", "tokens"]) for seed in range(2)]
    query, key, value, mask = values[0], *(values[number] for number in order)
    wide = graph.input(randn(3, 1, 5), ["batch", 1, "tokens"])
    for added in (mask, wide):
        check(graph.model(((query @ key + added).Softmax(axis=-1) @ value).Gather([0], axis=1)), graph.feeds)


def test_an_index_past_the_rows_is_still_refused():
    graph = Formula()
    y = graph.input(randn(2, 7, WIDTH), ["batch", "tokens", WIDTH]) @ randn(WIDTH, 5)
    with pytest.raises(Exception, match=r"index 3 is outside 0\.\.1"):
        load(graph.model(y.Gather(np.int64(3), axis=1))).run(None, {"x0": randn(2, 2, WIDTH)})
