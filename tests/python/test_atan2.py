"""The atan2 that exporters spell out. PyTorch's real exports are in exporters/test_pytorch.py."""

import itertools

import numpy as np
import pytest

import ortolan
from formulas import Formula, fused_steps_of
from provider_support import Nested, load_on
from support import assert_same
from two_engines import LEVELS, parse, session_of

SPECIAL = [-np.inf, -2, -1e-3, -0.0, 0, 0.5, 3, np.inf, np.nan]
Y, X = np.array(list(itertools.product(SPECIAL, repeat=2))).T


def as_pytorch_writes(y, x, half_turn=np.pi, edge=0.0):
    angle = (y / x).Atan()
    return x.Less(edge).Where(y.Greater(0.0).Where(angle + half_turn, angle - half_turn), angle)


def as_tf2onnx_writes(y, x):
    graph = x.graph
    one, sx, sy = graph.op("Identity", np.ones(1, graph.dtype)), x.Sign(), y.Sign()
    square = sx * sx
    turns = (sy + sx * (sy * sy - one)) * (sx - one) * np.array([-np.pi / 2], graph.dtype)
    return square * (y / (x + (square - one))).Atan() + turns


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("formula", [as_pytorch_writes, as_tf2onnx_writes])
def test_zeros_and_infinities(formula, dtype, level):
    graph = Formula(dtype)
    y, x = Y.astype(dtype), X.astype(dtype)
    model = graph.model(formula(graph.input(y), graph.input(x)))
    tolerance = 2 * np.finfo(dtype).eps
    assert_same(session_of(ortolan, model, level).run(None, graph.feeds), [np.arctan2(y, x)], tolerance, 0)


@pytest.mark.parametrize("level", LEVELS)
def test_constant_operands_and_parts_that_others_read(level):
    graph = Formula()
    grid, x = graph.op("Identity", np.float32([[0], [1]])), graph.input(np.float32([-1, 0]))
    angle = as_pytorch_writes(grid, x)
    (left,) = (node.output[0] for node in graph.nodes if node.op_type == "Less")
    model = graph.model(angle, as_pytorch_writes(grid, grid), type(x)(graph, left))
    expected = [np.float32([[1, 0], [0.75, 0.5]]) * np.pi, np.float32([[0], [np.pi / 4]]), np.array([True, False])]
    assert_same(session_of(ortolan, model, level).run(None, graph.feeds), expected)


@pytest.mark.parametrize("change", [{"half_turn": 3.14}, {"edge": 0.1}, {"edge": np.zeros((1, 1), np.float32)}])
def test_another_formula_is_left_alone(change):
    graph = Formula()
    y, x = (graph.input(np.ones(3, np.float32)) for _ in range(2))
    assert "Atan" in fused_steps_of(graph.model(as_pytorch_writes(y, x, **change)))


@pytest.mark.parametrize("level", LEVELS)
def test_the_phase_of_a_silence(level):
    graph = """g (float[1,n] x) => (float[1,f,11] phase) { s = STFT(x, hop, window, size)
        re = Gather<axis=3>(s, first)  im = Gather<axis=3>(s, second)  q = Div(im, re)  a = Atan(q)
        above = Greater(im, zero)  plus = Add(a, pi)  minus = Sub(a, pi)  turned = Where(above, plus, minus)
        left = Less(re, zero)  phase = Where(left, turned, a) }"""
    numbers = {"hop": 5, "size": 20, "first": 0, "second": 1, "zero": np.float32(0), "pi": np.float32(np.pi)}
    model = parse(graph, window=np.hanning(21)[:20].astype(np.float32), **numbers)
    (phase,) = session_of(ortolan, model, level).run(None, {"x": np.full((1, 100), -0.02944175, np.float32)})
    assert np.isfinite(phase).all()
    assert (phase[..., 0] == np.float32(np.pi)).all()


def test_providers_are_shown_only_standard_operators():
    graph = Formula()
    y, x = Y.astype(np.float32), X.astype(np.float32)
    session = load_on(graph.model(as_pytorch_writes(graph.input(y).Neg(), graph.input(x))), provider := Nested())
    assert_same(session.run(None, graph.feeds), [np.arctan2(-y, x)])
    assert [node.op_type for region in provider.regions for node in region.graph.node] == ["Neg"]
