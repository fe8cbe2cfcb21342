"""Reductions, ArgMax and ArgMin, TopK, and the cumulative operators."""

import numpy as np
import pytest
from onnx import helper

from support import Const, assert_same, build_model, check_node, describe, load, peer, randn, run_node

REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceL1": lambda x, **how: np.abs(x).sum(**how),
    "ReduceL2": lambda x, **how: np.sqrt((x * x).sum(**how)),
    "ReduceSumSquare": lambda x, **how: (x * x).sum(**how),
    "ReduceLogSum": lambda x, **how: np.log(x.sum(**how)),
    "ReduceLogSumExp": lambda x, **how: np.log(np.exp(x).sum(**how)),
}


def random_shape(rng):
    shape = [int(rng.choice([1, 2, 3, 5, 17])) for _ in range(rng.integers(0, 4))]
    shape.insert(rng.integers(len(shape) + 1), int(rng.choice([1, 40, 300, 4500 if np.prod(shape) < 20 else 9])))
    return shape


def run_on_transposed(rng, op, x, constants, **attributes):
    """The operator gets `x` as a view of an array whose axes lie in a random order."""
    order = rng.permutation(x.ndim)
    fed = np.ascontiguousarray(x.transpose(order))
    nodes = [
        helper.make_node("Transpose", ["fed"], ["x"], perm=np.argsort(order)),
        helper.make_node(op, ["x", *constants], ["y"], **attributes),
    ]
    return load(build_model(nodes, [describe("fed", fed)], ["y"], constants)).run(None, {"fed": fed})[0]


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_axes_and_layout(op, dtype):
    rng = np.random.default_rng(1)
    for _ in range(25):
        x = randn(*random_shape(rng), dtype=dtype)
        x = 1 + x / 1000 if op in ("ReduceProd", "ReduceLogSum") else x
        axes, keep = rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)], bool(rng.integers(2))
        actual = run_on_transposed(rng, op, x, {"axes": axes - x.ndim}, keepdims=keep, noop_with_empty_axes=1)
        expected = REDUCTIONS[op](x.astype(np.float64), axis=tuple(axes), keepdims=keep)
        assert_same(actual, np.asarray(expected, dtype), atol=1e-4)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_old_opsets_and_other_types(op):
    x = np.abs(randn(3, 4, 5)) + 1
    check_node(op, [x], opset=11, axes=[0, -1], keepdims=0, against=peer)
    check_node(op, [x], opset=11, against=peer)
    check_node(op, [x, np.int64([1])])
    for dtype in (np.float16, np.int32, np.uint32, np.int64, np.uint64):
        given = (3 * x).astype(dtype)
        expected = REDUCTIONS[op](given.astype(np.float64), axis=1, keepdims=True).astype(dtype)
        check_node(op, [given, Const([1])], opset=18, against=[expected], rtol=1e-3)


@pytest.mark.parametrize("shape", [(3_000_000,), (1_000_000, 3)])
def test_long_sums_stay_accurate(shape):
    (mean,) = run_node("ReduceMean", [np.full(shape, 0.1, np.float32), Const([0])])
    np.testing.assert_allclose(mean, 0.1, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64])
def test_extremes_of_nothing(dtype):
    assert run_node("ReduceMax", [np.zeros((0, 2), dtype), Const([0])])[0].tolist() == [[np.iinfo(dtype).min] * 2]
    assert run_node("ReduceMin", [np.zeros((0, 2), dtype), Const([0])])[0].tolist() == [[np.iinfo(dtype).max] * 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins(dtype, axis):
    x = randn(70, 70, dtype=dtype)
    x[np.arange(1, 70), np.arange(1, 70)] = np.nan
    for op, function in {"ReduceMax": np.max, "ReduceMin": np.min}.items():
        check_node(op, [x, Const([axis])], keepdims=0, against=[function(x, axis)])
    check_node("ArgMin", [x], axis=axis, keepdims=0, against=[x.argmin(axis)])


def test_log_sum_exp_of_extreme_values():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, -1000]])
    check_node("ReduceLogSumExp", [x, Const([1])], keepdims=0, against=[np.logaddexp(*x.T)])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int64])
def test_arg_extremes_with_ties(dtype):
    rng = np.random.default_rng(2)
    for _ in range(40):
        x = rng.integers(0, 100, random_shape(rng)).astype(dtype)
        axis, last = int(rng.integers(x.ndim)), int(rng.integers(2))
        for op, function in {"ArgMax": np.argmax, "ArgMin": np.argmin}.items():
            expected = x.shape[axis] - 1 - function(np.flip(x, axis), axis) if last else function(x, axis)
            assert_same(run_on_transposed(rng, op, x, {}, axis=axis, keepdims=0, select_last_index=last), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.uint32, np.int64, np.uint64])
def test_top_k_prefers_the_first_of_equals(dtype):
    rng = np.random.default_rng(3)
    for _ in range(25):
        given = rng.integers(-100, 100, random_shape(rng))
        x = given.astype(dtype)
        axis, largest = int(rng.integers(x.ndim)), int(rng.integers(2))
        k = min(x.shape[axis], int(rng.choice([0, 1, 5, 100, 10**6])))
        ranks = np.where(given < 0, given + 1000, given) if np.dtype(dtype).kind == "u" else given
        places = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(np.arange(k), axis)
        expected = [np.take_along_axis(x, places, axis), places]
        assert_same(run_node("TopK", [x, np.int64([k])], outputs=2, axis=axis, largest=largest), expected)


def test_top_k_of_special_values():
    x = np.float32([-0.0, np.inf, -np.nan, 0, -np.inf, np.nan])
    assert run_node("TopK", [x], k=6, opset=9, outputs=2)[1].tolist() == [2, 5, 1, 0, 3, 4]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_cumulative(op, dtype, exclusive, reverse):
    function = np.add if op == "CumSum" else np.multiply
    for shape, axis in [((2, 5, 1030), 1), ((3, 9), -1), ((1, 4), 0), ((2, 0), 0)]:
        x = np.random.default_rng(4).integers(1, 4, shape).astype(dtype)
        flipped = axis if reverse else ()
        expected = np.flip(function.accumulate(np.flip(x, flipped), axis, dtype), flipped)
        expected = (expected - x if op == "CumSum" else expected // x) if exclusive else expected
        check_node(op, [x, np.int32(axis)], exclusive=exclusive, reverse=reverse, against=[expected])


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("ReduceSum", [randn(2), np.int64([1])], {}, "axis 1 is out of range for rank 1"),
        ("ReduceSum", [np.array([True])], {}, "needs numbers, got bool"),
        ("ArgMax", [randn(0, 2)], {}, "has no element to choose"),
        ("TopK", [randn(2), np.int64([3])], {"outputs": 2}, "cannot take the top 3 of the 2 elements"),
        ("TopK", [randn(2), np.int64([-1])], {"outputs": 2}, "cannot take the top -1"),
        ("CumSum", [randn(2), np.int64([0, 0])], {}, "the axis must be a single value"),
    ],
)
def test_errors(op, inputs, options, message):
    with pytest.raises(Exception, match=message):
        run_node(op, inputs, **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16])
@pytest.mark.parametrize(
    ("shape", "axes"), [((9000, 3), (1,)), ((3, 9000), (1,)), ((300, 2, 700), (0, 2)), ((300, 700), (0,))]
)
def test_narrow_types_over_many_blocks(dtype, shape, axes):
    x = (np.abs(randn(*shape)) * 40).astype(dtype)
    wide = x.astype(np.float64)
    expected = {"ReduceMax": wide.max(axes), "ReduceMean": wide.mean(axes)}
    if dtype == np.float16:
        expected["ReduceLogSumExp"] = np.log(np.exp(wide).sum(axes))
    for op, y in expected.items():
        check_node(op, [x, Const(axes)], keepdims=0, against=[y.astype(dtype)], rtol=1e-3)
    axis = axes[-1]
    check_node("ArgMax", [x], axis=axis, keepdims=0, against=[x.argmax(axis)])
    last = shape[axis] - 1 - np.flip(x, axis).argmin(axis)
    check_node("ArgMin", [x], axis=axis, keepdims=0, select_last_index=1, against=[last])
