"""The Gradient operator, against central differences in float64."""

import numpy as np
import pytest
from onnx import helper, parser

import ortolan
from support import assert_same, build_model, describe, load, randn

TRAINING = "ai.onnx.preview.training"
BRANCH = 'b () => (double e) { e = G<xs=["a"], y="a">(a) }'


def nodes_of(text):
    return list(parser.parse_graph(f"g () => () {{ {text} }}").node)


def model_of(text, feeds, outputs, constants=None, free=False, opset=22):
    inputs = [describe(name, array, free) for name, array in feeds.items()]
    return build_model(nodes_of(text), inputs, outputs, constants, opset)


def differences(model, feeds, name, step=1e-6):
    session, slopes = load(model), np.empty_like(feeds[name])
    for index in np.ndindex(slopes.shape):
        nudge = np.zeros_like(slopes)
        nudge[index] = step
        above, below = (session.run(None, {**feeds, name: np.asarray(feeds[name] + n)})[0] for n in (nudge, -nudge))
        slopes[index] = (above - below).sum() / (2 * step)
    return slopes


def check(text, shapes, opset=22):
    """`text` makes y of a, b and c. The sine gives each of its elements a weight of its own."""
    feeds = {name: randn(*shape, dtype=np.float64, seed=ord(name)) for name, shape in zip("abc", shapes, strict=False)}
    text += " loss = Sin(y)"
    expected = [differences(model_of(text, feeds, ["loss"], opset=opset), feeds, name) for name in feeds]
    outputs, xs = [f"by_{name}" for name in feeds], ", ".join(f'"{name}"' for name in feeds)
    text += f' {", ".join(outputs)} = {TRAINING}.Gradient<xs=[{xs}], y="loss">({", ".join(feeds)})'
    for free in (False, True):
        for level in (ortolan.GraphOptimizationLevel.ORT_DISABLE_ALL, None):
            model = model_of(text, feeds, outputs, free=free, opset=opset)
            assert_same(load(model, level).run(None, feeds), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    "op",
    [
        *["Neg", "Abs", "Reciprocal", "Exp", "Sin", "Cos", "Erf", "Tanh", "Sigmoid", "Softplus", "Relu", "Sign"],
        *["LeakyRelu<alpha=0.3>", "Elu<alpha=0.7>", "Gelu", 'Gelu<approximate="tanh">', "Identity", "Cast<to=11>"],
        *["Softmax", "Softmax<axis=1>", "LogSoftmax<axis=0>", "Flatten<axis=2>", "Transpose", "ReduceSum"],
        *["Transpose<perm=[1, 2, 0]>", "ReduceMean<keepdims=0>", "ReduceSum<keepdims=0, noop_with_empty_axes=1>"],
    ],
)
def test_one_input(op):
    check(f"y = {op}(a)", [(2, 3, 4)])


@pytest.mark.parametrize(
    "op",
    [
        *["Softmax", "LogSoftmax<axis=-2>", "Unsqueeze<axes=[1]>", "ReduceSum<axes=[0, 2], keepdims=0>"],
        "ReduceMean<axes=[-1]>",
    ],
)
def test_older_opsets(op):
    check(f"y = {op}(a)", [(2, 3, 4)], opset=11)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Sum"])
@pytest.mark.parametrize("shapes", [[(2, 3), (2, 3)], [(2, 1, 3), (4, 1)], [(), (3,)], [(0, 2), (1, 2)]])
def test_broadcasting(op, shapes):
    check(f"y = {op}(a, b)", shapes)


@pytest.mark.parametrize("left", [(3,), (2, 3), (2, 1, 2, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 4), (2, 3, 4)])
def test_matmul(left, right):
    check("y = MatMul(a, b)", [left, right])


@pytest.mark.parametrize("turn_a", [0, 1])
@pytest.mark.parametrize("turn_b", [0, 1])
def test_gemm(turn_a, turn_b):
    shapes = [(3, 2) if turn_a else (2, 3), (4, 3) if turn_b else (3, 4), (4,)]
    check(f"y = Gemm<transA={turn_a}, transB={turn_b}, alpha=0.5, beta=2.0>(a, b, c)", shapes)


@pytest.mark.parametrize(
    "text",
    [
        "e = Abs(a) r = Sqrt(e) l = Log(r) p = Pow(e, b) y = Mul(l, p)",
        "m = Greater(a, b) y = Where(m, a, b)",
        "s = Shape(a) e = Expand(b, s) k = Constant<value_ints=[3, 2]>() y = Reshape(e, k)",
        "k = Constant<value_ints=[1]>() m = ReduceMean<keepdims=0>(a, k) u = Unsqueeze(m, k) y = Mul(u, b)",
        "y = Mul(a, a)",
        f'h = MatMul(a, b) t = Tanh(h) y = {TRAINING}.Gradient<xs=["b"], zs=["a"], y="t">(b, a)',
    ],
)
def test_several_nodes(text):
    check(text, [(2, 3), (3,)])


def test_is_taken_at_the_given_values_and_by_inner_ones():
    feeds = {"x": randn(3), "at": randn(3, seed=1)}
    text = f'dh, dw = {TRAINING}.Gradient<xs=["h", "w"], y="y">(at, at) h = Floor(x) e = Exp(h) y = Mul(e, w)'
    model = model_of(text, feeds, ["dh", "dw", "y"], {"w": np.float32([1, 2, 3])})
    power = np.exp(feeds["at"])
    expected = [power * feeds["at"], power, np.exp(np.floor(feeds["x"])) * np.float32([1, 2, 3])]
    assert_same(load(model).run(None, feeds), expected)


def test_by_a_weight_in_a_function():
    body = nodes_of(f'y = Mul(p, q) d = {TRAINING}.Gradient<xs=["q"], zs=["p"], y="y">(q, p)')
    imports = [helper.make_opsetid("", 22), helper.make_opsetid(TRAINING, 1)]
    function = helper.make_function("own", "Slope", ["p", "q"], ["d"], body, imports)
    x, nodes = randn(3), nodes_of("y = own.Slope(x, w)")
    model = build_model(nodes, [describe("x", x)], ["y"], {"w": randn(3, seed=1)}, 22, {"own": 1}, [function])
    assert_same(load(model).run(None, {"x": x}), [x])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('y = Floor(a) d = G<xs=["a"], y="y">(a)', 'makes "y" .*no rule for the operator "Floor"'),
        ('y = Neg(a) d = G<xs=["a"], y="z">(a)', '"z" is neither an input'),
        ('y = Neg(a) d = G<xs=["a"]>(a)', "y must name a value"),
        ('y = Neg(a) d = G<xs=["a"], y="y">(a, a)', "an input for each of the 1 names"),
        ('y = Neg(a) d = G<xs=["a", "a"], y="y">(a, a)', 'name "a" twice'),
        ('y = Neg(a) d, e = G<xs=["a"], y="y">(a)', "has 2 outputs"),
        ('y = Mul(a) d = G<xs=["a"], y="y">(a)', "input 1 of .* is missing"),
        ('d = G<xs=["a"], y="d">(a)', "cycle"),
        (f"c = Greater(a, a) d = If<then_branch={BRANCH}, else_branch={BRANCH}>(c)", "inside the body"),
    ],
)
def test_errors(text, message):
    with pytest.raises(ortolan.Error, match=message):
        load(model_of(text.replace("G<", f"{TRAINING}.Gradient<"), {"a": randn(dtype=np.float64)}, ["d"]))
