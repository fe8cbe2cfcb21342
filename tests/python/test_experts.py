"""Mixtures of experts that were exported as plain operators compute only the experts that their tokens chose."""

import numpy as np
import pytest
from onnx import helper

import ortolan
from formulas import Formula, Wire, steps_of
from ortolan import _core
from ortolan._sessions.events import events_of
from ortolan.cli.sessions import run_profiled
from support import assert_same, load, randn, retyped

TOKENS, EXPERTS, CHOSEN, WIDTH, INNER = 9, 6, 2, 32, 48
UP, DOWN = randn(EXPERTS, WIDTH, 2 * INNER) / 6, randn(EXPERTS, INNER, WIDTH) / 6
BIAS = randn(EXPERTS, 2 * INNER)
PLAIN = ortolan.GraphOptimizationLevel.ORT_DISABLE_ALL


def route(x):
    """The weights and the indices [tokens, CHOSEN] of the chosen experts, and the gate [tokens, EXPERTS]."""
    logits = x @ randn(WIDTH, EXPERTS)
    best = logits.TopK([CHOSEN])
    x.graph.nodes[-1].output.append("choices")
    weights, choices = best.Softmax(), Wire(x.graph, "choices")
    return weights, choices, logits.Shape().ConstantOfShape().ScatterElements(choices, weights, axis=1)


def swiglu(h):
    gate, value = (h.Slice([start], [start + INNER], [-1]) for start in (0, INNER))
    return gate * gate.Sigmoid() * value


def expert(x, index, up=UP):
    return swiglu(x @ up[index] + BIAS[index]) @ DOWN[index]


def gathered_rows(x, up=UP):
    weights, choices, _ = route(x)
    h = x.Unsqueeze([1, 2]) @ x.graph.op("Gather", up, choices) + x.graph.op("Gather", BIAS[:, None], choices)
    return ((swiglu(h) @ x.graph.op("Gather", DOWN, choices)).Squeeze([2]) * weights.Unsqueeze([2])).ReduceSum([1])


def gathered_columns(x):
    weights, choices, _ = route(x)
    indices = (choices - np.int64(EXPERTS)).Unsqueeze([2])
    up, down = (x.graph.op("GatherND", w, indices) for w in (UP.transpose(0, 2, 1), DOWN))
    h = swiglu((up @ x.Unsqueeze([1, 3])).Squeeze([3]))
    return weights.Unsqueeze([1]) @ (down.Transpose(perm=[0, 1, 3, 2]) @ h.Unsqueeze([3])).Squeeze([3])


def gathered_einsum(x):
    weights, choices, _ = route(x)
    h = swiglu(x.Einsum(x.graph.op("Gather", UP, choices), equation="th,tkhi->tki"))
    return x.graph.op("Gather", DOWN, choices).Einsum(h, equation="tkih,tki->kht") * weights.Transpose().Unsqueeze([1])


def stacked(x, up=UP):
    gate = route(x)[2]
    y = swiglu(x.Tile([EXPERTS, 1]).Reshape([EXPERTS, -1, WIDTH]) @ up + BIAS[:, None]) @ DOWN
    return (y * gate.Transpose().Unsqueeze([2])).ReduceSum([0])


def stacked_einsum(x, up=UP):
    h = swiglu(x.Einsum(up.transpose(2, 0, 1), equation="th,ieh->tei"))
    return route(x)[2].Einsum(h.Einsum(DOWN, equation="tei,eih->teh"), equation="te,teh->th")


def stacked_and_transposed(x, up=UP):
    y = ((x @ up).Slice([0], [2 * INNER], [2], [2]).Clip(None, 1.0).Gelu() @ DOWN).Transpose(perm=[1, 0, 2])
    return route(x)[2].Unsqueeze([1]) @ y


def one_by_one(x, up=UP):
    gate = route(x)[2]
    return x.graph.op("Sum", *(gate.Slice([e], [e + 1], [1]) * expert(x, e, up) for e in range(EXPERTS)))


def concatenated(x, up=UP):
    y = x.graph.op("Concat", *(expert(x, e, up).Unsqueeze([-1]) for e in range(EXPERTS)), axis=-1)
    return (y * route(x)[2].Unsqueeze([1])).ReduceSum([2])


def selected(x):
    choice, y = (x @ randn(WIDTH, EXPERTS)).ArgMax(axis=1), x
    for e in range(EXPERTS):
        y = choice.Equal(np.int64(e)).Where(expert(x, e), y)
    return y


def gated_inputs(x, up=UP):
    return (swiglu((x * route(x)[2].Transpose().Unsqueeze([2])) @ up) @ DOWN).ReduceSum([0])


def gated_in_the_middle(x, up=UP):
    return ((swiglu(x @ up) * route(x)[2].Transpose().Unsqueeze([2])) @ DOWN).ReduceSum([0])


def low_bits(x):
    def product(x, depth, columns, seed):
        codes = np.random.default_rng(seed).integers(0, 256, (columns, depth // 16, 8), np.uint8)
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 16}
        return x.MatMulNBits(codes, randn(columns * depth // 16) / 30, domain="com.microsoft", **sizes)

    gate = route(x)[2]
    results = [product(swiglu(product(x, WIDTH, 2 * INNER, e)), INNER, WIDTH, e) for e in range(EXPERTS)]
    return x.graph.op("Sum", *(gate.Slice([e], [e + 1], [1]) * y for e, y in enumerate(results)))


GATHERED = [gathered_rows, gathered_columns, gathered_einsum]
GATED = [stacked, stacked_einsum, stacked_and_transposed, one_by_one, concatenated, gated_inputs, gated_in_the_middle]


def model_of(form, tokens=None, **options):
    graph = Formula()
    return graph.model(form(graph.input(randn(TOKENS, WIDTH), [tokens, WIDTH]), **options))


def assert_plain_answer(model, x, **tolerances):
    actual = load(model).run(None, {"x0": x})
    assert_same(actual, load(model, PLAIN).run(None, {"x0": x}), **tolerances)
    return actual[0]


def operations_of_experts(model, x):
    profile = _core.Profile()
    run_profiled(load(model), {"x0": x}, profile)
    return sum(event.operations for event in events_of(profile) if "Expert" in event.op)


@pytest.mark.parametrize("form", [*GATHERED, *GATED, selected, low_bits])
@pytest.mark.parametrize("tokens", [None, TOKENS, 1])
def test_only_chosen_experts_are_computed(form, tokens):
    model, x = model_of(form, tokens), randn(tokens or TOKENS, WIDTH)
    assert_plain_answer(model, x)
    chosen = 1 if form is selected else CHOSEN
    assert operations_of_experts(model, x) == 2 * len(x) * chosen * 3 * WIDTH * INNER
    assert not {"ortolan:ExpertMatMul", "ortolan:LowBitExpertMatMul"} & set(steps_of(model))


@pytest.mark.parametrize("form", [gathered_rows, gathered_einsum, stacked_einsum, one_by_one, gated_inputs])
def test_without_tokens(form):
    assert_plain_answer(model_of(form), randn(0, WIDTH))


@pytest.mark.parametrize("form", GATED)
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, 3e19])
def test_inputs_that_overflow_in_an_unchosen_expert(form, value):
    x, up = randn(TOKENS, WIDTH), UP.copy()
    x[3, 5] = value
    up[1:, 5] = 0  # Finite inputs overflow in the first expert alone.
    up[0, 5] = 9
    for sign in (1, -1):
        assert_plain_answer(model_of(form, up=up * sign), x * sign, rtol=1e-3)


@pytest.mark.parametrize("form", GATED)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite(form, value):
    up = UP.copy()
    up[2, 3, 4] = value
    y = assert_plain_answer(model_of(form, up=up), randn(TOKENS, WIDTH))
    assert np.isnan(y).all() or value == np.inf  # An activation may turn infinity into a number.


def test_weights_so_large_that_ordinary_inputs_overflow():
    up = UP.copy()
    up[2] *= 1e25
    y = assert_plain_answer(model_of(stacked, up=up), randn(TOKENS, WIDTH))
    assert np.isnan(y).all()


def read_elsewhere(x):
    y = swiglu(x @ UP) @ DOWN
    return y * route(x)[2].Transpose().Unsqueeze([2]) + y


def mixing_rows(x):
    y = (swiglu(x @ UP) @ DOWN).Slice([-1], [-99], [1], [-1])
    return y * route(x)[2].Transpose().Unsqueeze([2])


def dividing(x):
    return (1 / (x @ UP)) * route(x)[2].Transpose().Unsqueeze([2])


def gated_softly(x):
    return (swiglu(x @ UP) @ DOWN) * (x @ randn(WIDTH, EXPERTS)).Softmax().Transpose().Unsqueeze([2])


@pytest.mark.parametrize("form", [read_elsewhere, mixing_rows, dividing, gated_softly])
def test_near_misses_are_left_alone(form):
    model = model_of(form, TOKENS)
    assert not [step for step in steps_of(model) if "Expert" in step]


@pytest.mark.parametrize("form", [gathered_rows, stacked_einsum])
def test_in_float16(form):
    model = retyped(model_of(form), np.float32, np.float16)
    for node in model.graph.node:
        if node.op_type == "ConstantOfShape":
            node.attribute.append(helper.make_attribute("value", helper.make_tensor("", 10, [1], [0])))
    assert steps_of(model).count("cpu:Experts") == 2
    assert_plain_answer(model, randn(TOKENS, WIDTH, dtype=np.float16), rtol=2e-3, atol=1e-3)


def test_a_choice_outside_the_experts():
    graph = Formula()
    x, choices = graph.input(randn(2, 1, WIDTH)), graph.input(np.int64([0, EXPERTS]))
    model = graph.model(x @ graph.op("Gather", UP, choices))
    with pytest.raises(Exception, match=r"expert 6 is outside 0\.\.5"):
        load(model).run(None, graph.feeds)


def test_a_gate_from_a_node_whose_first_output_is_left_out():
    graph = Formula()
    x = graph.input(randn(TOKENS, WIDTH))
    choices = (x @ randn(WIDTH, EXPERTS)).TopK([1])
    graph.nodes[-1].output.insert(0, "")
    model = graph.model(expert(x, 0) * choices.Cast(to=1))
    assert "cpu:Experts" in steps_of(model)
    assert_plain_answer(model, graph.feeds["x0"])
