"""Arithmetic, comparisons and logic, and the strided loop that they share."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from support import Const, assert_same, build_model, check_node, describe, load, peer, randn, run_node

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def numbers(dtype, *shape, seed=0):
    """Integers come from the whole of their range, and are never 0."""
    if dtype in FLOATS:
        return randn(*shape, dtype=dtype, seed=seed)
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True) | dtype(1)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_binary_operators_take_every_type(dtype):
    a, b = numbers(dtype, 3, 37), numbers(dtype, 37, seed=1)
    a[0] = b
    functions = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum}
    functions |= {"Mod": np.mod, "Equal": np.equal, "Less": np.less, "Greater": np.greater}
    functions |= {"LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal}
    if dtype in INTEGERS:
        functions |= {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}
        functions["Div"] = lambda x, y: (x - np.fmod(x, y)) // y
        check_node("BitwiseNot", [a], against=[~a])
    else:
        functions["Div"] = np.divide
    for op, function in functions.items():
        check_node(op, [a, b], against=[function(a, b)])
    check_node("Mod", [a, b], fmod=1, against=[np.fmod(a, b)])
    check_node("Clip", [a, b.min(), None], against=[np.maximum(a, b.min())])
    check_node("Clip", [a, None, b.min()], against=[np.minimum(a, b.min())])


def view_of_random_layout(rng, name, shape, dtype):
    """Nodes that make `name` a permuted, sliced or reversed view; the array to feed them; and the view."""
    order, step = rng.permutation(len(shape)), int(rng.choice([1, 1, 2, -1]))
    axis = int(rng.integers(len(shape)))
    whole = rng.integers(-9, 9, [size * abs(step) if i == axis else size for i, size in enumerate(shape)]).astype(dtype)
    far = 1 << 40
    bounds = {"starts": 0 if step > 0 else far, "ends": far * step, "axes": axis, "steps": step}
    nodes = [helper.make_node("Constant", [], [name + key], value_ints=[value]) for key, value in bounds.items()]
    nodes.append(helper.make_node("Transpose", [name + "_fed"], [name + "_whole"], perm=np.argsort(order)))
    nodes.append(helper.make_node("Slice", [name + "_whole", *(name + key for key in bounds)], [name]))
    return (
        nodes,
        np.ascontiguousarray(whole.transpose(order)),
        whole[(slice(None),) * axis + (slice(None, None, step),)],
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int64])
def test_any_strides_and_broadcasts(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = [int(rng.choice([1, 2, 3, 7, 16])) for _ in range(rng.integers(0, 4))]
        shape.insert(rng.integers(len(shape) + 1), int(rng.choice([1, 5, 100, 300, 2100 if len(shape) < 3 else 9])))
        nodes, feeds, views = [], {}, []
        for name in "abc":
            own = [size if rng.random() < 0.7 else 1 for size in shape][rng.integers(len(shape)) // 2 :]
            more, feeds[name + "_fed"], view = view_of_random_layout(rng, name, own, dtype)
            nodes += more
            views.append(view)
        steps = [("Sub", "ab", "d"), ("Neg", "d", "e"), ("Mul", "ce", "f"), ("Less", "ac", "g"), ("Where", "gfb", "y")]
        nodes += [helper.make_node(op, list(inputs), [output]) for op, inputs, output in steps]
        model = build_model(nodes, [describe(*feed) for feed in feeds.items()], ["y"])
        a, b, c = views
        assert_same(load(model).run(None, feeds), [np.where(a < c, c * -(a - b), b)], rtol=0, atol=0)


@pytest.mark.parametrize("shapes", [((), ()), ((0, 3), (3,)), ((2, 0), (2, 1)), ((1, 1), ()), ((1,) * 9, (2,))])
def test_scalars_and_empty_tensors(shapes):
    check_node("Add", [randn(*shape) for shape in shapes])


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_any_number_of_inputs(op, count):
    check_node(op, [randn(2, 3, 4), randn(4), randn(3, 1), np.float32([1, np.nan, 0, 2])][:count])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(dtype):
    lowest = np.array([np.iinfo(dtype).min], dtype)
    check_node("Div", [lowest, dtype(-1)], against=[lowest])
    check_node("Mod", [lowest, dtype(-1)], against=[lowest * 0])
    for op in ("Div", "Mod"):
        with pytest.raises(Exception, match="cannot divide an integer by zero"):
            run_node(op, [lowest, dtype(0)])


def test_pow():
    x = randn(5, 7)
    for exponent in (np.float32(2), np.float32(3), np.int64(2), np.int32(-3), np.float64(4), np.float32([[[2]]])):
        check_node("Pow", [x, Const(exponent)])
    check_node("Pow", [np.abs(x), randn(7)])
    check_node("Pow", [np.abs(x), np.float32(0.5)])
    check_node("Pow", [np.int32([4, 9]), np.float32(0.5)], against=[np.int32([2, 3])])
    check_node("Pow", [np.int64([3, -1, 2, 1]), np.int64([39, -3, -1, -5])], against=[np.int64([3**39, -1, 0, 1])])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_any_distance(dtype):
    x, distances = numbers(dtype, 6, 1), np.array([0, 1, 7, 8, 15, 16, 31, 32, 63, 64, 100, -1]).astype(dtype)
    check_node("BitShift", [x, distances], direction="LEFT", against=[x << distances])
    check_node("BitShift", [x, distances], direction="RIGHT", against=[x >> distances])


def test_any_byte_but_zero_is_true():
    a, b = np.uint8([0, 2, 255, 4]).view(bool), np.uint8([0, 1, 0, 4]).view(bool)
    for op, expected in {"And": [0, 1, 0, 1], "Or": [0, 1, 1, 1], "Xor": [0, 0, 1, 0], "Equal": [1, 1, 0, 1]}.items():
        assert run_node(op, [a, b])[0].view(np.uint8).tolist() == expected
    assert run_node("Not", [a])[0].view(np.uint8).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("dtype", [object, bool, np.int16, np.complex64, np.complex128])
def test_where_takes_every_type(dtype):
    a, b = (
        np.array(values).astype(str if dtype is object else int).astype(dtype) for values in ([0, 1, 2], [[3], [0]])
    )
    condition = randn(2, 2, 3) > 0
    check_node("Where", [condition, a, b], against=[np.where(condition, a, b)])


def test_equal_strings():
    check_node("Equal", [np.array(["a", "", "ü"], object), np.array([["ü"], [""]], object)])


def test_old_opsets():
    x, channels = randn(2, 3, 4), randn(3)
    check_node("Add", [x, channels], opset=6, broadcast=1, axis=1, against=[x + channels[:, None]])
    check_node("PRelu", [x, channels], opset=6, against=[np.where(x < 0, x * channels[:, None], x)])
    check_node("Clip", [x], opset=9, min=-0.5, against=peer)
    check_node("Clip", [x], opset=9, min=-0.5, max=0.25, against=peer)


def test_arithmetic_on_shapes_holds_for_every_size():
    steps = [
        ("Shape", "x", "s"),
        ("Mul", "st", "a"),
        ("Sub", "at", "b"),
        ("Neg", "b", "c"),
        ("Div", "ct", "d"),
        ("Div", "sh", "e"),
        ("Mod", "sh", "f"),
        ("Mod", "ch", "g"),
        ("Min", "sh", "i"),
        ("Equal", "sm", "j"),
        ("Where", "jts", "k"),
        ("Less", "sh", "l"),
        ("Where", "lts", "n"),
        ("ReduceProd", "a", "p"),
    ]
    nodes = [helper.make_node(op, list(inputs), [output]) for op, inputs, output in steps]
    nodes.append(helper.make_node("Cast", ["a"], ["q"], to=TensorProto.INT32))
    constants = {"t": np.int64([2, 2]), "h": np.int64(3), "m": np.int64(-1)}
    model = build_model(nodes, [describe("x", randn(1, 1), free=True)], list("abcdefgijklnpq"), constants, opset=21)
    session = load(model)
    for shape in [(0, 5), (7, 1), (3, 4)]:
        assert_same(session.run(None, {"x": randn(*shape)}), peer(model, {"x": randn(*shape)}))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Add", [randn(2, 3), randn(2)], "broadcast"),
        ("Add", [randn(2), np.int32([1, 2])], "float32.*int32|int32.*float32"),
        ("Mul", [np.array(["a"], object)] * 2, "needs numbers, got string"),
        ("And", [randn(2), randn(2)], "needs booleans, got float32"),
        ("BitwiseOr", [randn(2), randn(2)], "needs integers, got float32"),
        ("Where", [randn(2)] * 3, "the condition must hold booleans"),
        ("Clip", [randn(2), randn(2)], "a bound must be a single value"),
        ("BitShift", [np.uint8([1])] * 2, "direction"),
    ],
)
def test_errors(op, inputs, message):
    with pytest.raises(Exception, match=message):
        run_node(op, inputs)
