from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import ortolan
from processes import output_of
from support import Const, assert_same, check_node, load, randn, run_node, single_node

COUNT = 100_001


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_uniform(dtype):
    (y,) = run_node("RandomUniformLike", [np.zeros(COUNT, dtype)], seed=1.0)
    assert y.dtype == dtype
    assert 0 <= y.min() < y.max() < 1
    np.testing.assert_allclose(np.histogram(y.astype(float), 8, (0, 1))[0] / COUNT, 1 / 8, atol=0.005)


def test_parameters():
    (y,) = run_node("RandomUniform", [], shape=[COUNT], low=-3.0, high=5.0, seed=2.0)
    np.testing.assert_allclose([y.min(), y.max()], [-3, 5], atol=0.01)
    (y,) = run_node("RandomNormal", [], shape=[COUNT], mean=2.0, scale=3.0, seed=2.0, dtype=TensorProto.DOUBLE)
    np.testing.assert_allclose(np.quantile(y, [0.02275, 0.15866, 0.5, 0.84134, 0.97725]), [-4, -1, 2, 5, 8], atol=0.1)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.01
    assert run_node("RandomNormalLike", [np.array([["a"]], object)], dtype=TensorProto.FLOAT)[0].shape == (1, 1)


def test_a_seed_repeats_the_series_on_any_number_of_threads():
    def series(threads, **seed):
        options = ortolan.SessionOptions()
        options.intra_op_num_threads = threads
        model, _ = single_node("RandomNormal", [], shape=[COUNT], **seed)
        session = ortolan.InferenceSession(model.SerializeToString(), options)
        return [session.run(None, {})[0].tobytes() for _ in range(2)]

    assert series(1, seed=3.0) == series(2, seed=3.0)
    assert len({*series(1, seed=3.0), *series(1, seed=4.0), *series(1), *series(1)}) == 8


def test_bernoulli():
    chances = np.tile(np.float32([0, 0.25, 1]), (COUNT, 1))
    (y,) = run_node("Bernoulli", [chances], dtype=TensorProto.BOOL, seed=5.0)
    np.testing.assert_allclose(y.mean(0), chances[0], rtol=0.02)


def test_multinomial():
    logits = np.float32([[1000, -np.inf, 1000 + np.log(3), -np.inf], [0, 0, 0, 0]])
    (y,) = run_node("Multinomial", [logits], sample_size=COUNT, seed=6.0)
    assert y.dtype == np.int32
    shares = [np.bincount(row, minlength=4) / COUNT for row in y]
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75, 0], [0.25] * 4], rtol=0.03)


def test_dropout_only_in_training():
    x = randn(COUNT)
    session = load(single_node("Dropout", [x, Const(0.25, np.float32), np.array(True)], outputs=2, seed=7)[0])
    y, mask = session.run(None, {"in0": x, "in2": np.array(True)})
    assert mask.mean() == pytest.approx(0.75, abs=0.01)
    assert_same(y, x * mask / 0.75)
    idle = [x, np.ones(COUNT, bool)]
    assert_same(session.run(None, {"in0": x, "in2": np.array(False)}), idle)
    check_node("Dropout", [x, np.float32(0.5), Const(False)], outputs=2, against=idle)
    check_node("Dropout", [x], outputs=2, opset=7, against=[x, np.ones_like(x)])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("RandomUniform", [], {"shape": [-1]}, "has a negative size"),
        ("RandomNormalLike", [np.int32([1])], {}, "needs floating-point numbers, got int32"),
        ("Multinomial", [randn(2, 0)], {}, "needs at least one class"),
        ("Dropout", [randn(2), np.float32(1), np.array(True)], {}, "the ratio must be at least 0 and below 1"),
    ],
)
def test_errors(op, inputs, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node(op, inputs, **attributes)


def test_set_seed_makes_sessions_repeatable():
    """In a process of its own, since a seed cannot be taken back."""
    program = """
        import numpy as np, ortolan
        from two_engines import parse, session_of

        model = parse(
            '''g (float[2,50] x) => (float any0, float any1, float any2, float any3, int32 any4, float any5) {
            any0 = RandomUniform<shape=[2,50]>()  any1 = RandomUniformLike(x)  any2 = RandomNormalLike(x)
            any3 = Bernoulli(x)  any4 = Multinomial<sample_size=50>(x)
            any5 = If(yes) <then_branch = t () => (float[2,50] a) { a = RandomNormal<shape=[2,50]>() },
                            else_branch = e () => (float[2,50] b) { b = Neg(x) }> }''',
            yes=True,
        )
        dropout = parse("g (float[2,50] x) => (float any) { any = Dropout(x, p, yes) }", p=np.float32(0.5), yes=True)
        dropping = session_of(ortolan, dropout)

        def draw(session):
            return [y.tobytes() for y in session.run(None, {"x": np.full((2, 50), 0.5, np.float32)})]

        def series(seed):
            ortolan.set_seed(seed)
            session = session_of(ortolan, model)
            first = draw(session)
            assert draw(session_of(ortolan, model)) == first
            return first + draw(session) + draw(dropping) + draw(dropping)

        assert series(3) == series(3)
        assert len({*series(3), *series(-4)}) == 28
    """
    output_of(program, PYTHONPATH=str(Path(__file__).parents[1]))
