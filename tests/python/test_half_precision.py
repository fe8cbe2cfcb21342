"""Models in float16 and bfloat16 keep float32 between their nodes, and round where onnxruntime does."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, parser

import ortolan
from examples import as_python, standard_cases
from formulas import Formula, steps_of
from provider_support import Nested, load_on
from support import Const, as_dtype, assert_same, load, peer, randn, retyped, single_node
from test_generation import MODELS, decoder, empty_cache, growing

HALVES = [np.float16, ml_dtypes.bfloat16]
LEVELS = list(ortolan.GraphOptimizationLevel)
INF = np.inf

each_level = pytest.mark.parametrize("level", LEVELS, ids=lambda level: level.name)
each_half = pytest.mark.parametrize("dtype", HALVES)

# 1001 k and k k overflow float16, as does the first of `wide`. Its second is 1 in float16.
CONSTANTS = {
    "k": np.float16(300),
    "single_k": np.float32(300),
    "flat": [-1],
    "first": [0],
    "zero": 0,
    "two": 2,
    "yes": True,
}
FEEDS = {
    "x": np.float16([1001]),
    "wide": np.float32([1e5, 1 + 2**-13]),
    "count": np.array([100_000, 2049]),
    "c": np.array(True),
}


def model_of(nodes, output="float16"):
    header = '<ir_version: 10, opset_import: ["": 21, "test": 1]>'
    ports = f"(float16[l] x, float[m] wide, int64[m] count, bool c) => ({output}[n] y)"
    model = parser.parse_model(f"{header} g {ports} {{ {nodes} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in CONSTANTS.items())
    return model


def branches(nodes):
    otherwise = "else_branch = e () => (float16[n] q) { q = Neg(x) }"
    return f"If(c) <then_branch = t () => (float16[n] r) {{ {nodes} }}, {otherwise}>"


def loop(start, nodes):
    ports = "(int64 i, bool go, float16[n] v) => (bool on, float16[n] w)"
    return f"Loop(two, yes, {start}) <body = b {ports} {{ on = Identity(go) {nodes} }}>"


HALF_RESULTS = {
    "arithmetic": ("a = Mul(x, k) y = Div(a, k)", [1001]),
    "the output": ("y = Mul(x, k)", [INF]),
    "a view": ("a = Mul(x, k) b = Reshape(a, flat) y = Div(b, k)", [1001]),
    "a gather": ("a = Mul(x, k) b = Gather(a, first) y = Div(b, k)", [1001]),
    "joined with an input": ("a = Mul(x, k) b = Concat<axis=0>(a, x) y = Div(b, k)", [1001, 1001 / 300]),
    "constants": ("a = Mul(k, k) y = Div(a, x)", [90_000 / 1001]),
    "constants, also for a branch": (
        "a = Mul(k, k) b = Div(a, x) d = " + branches("r = Min(a, x)") + " y = Min(b, d)",
        [90_000 / 1001],
    ),
    "an idle cast": ("a = Mul(x, k) b = Cast<to=10>(a) y = Div(b, k)", [1001]),
    "a node in float32": ("a = Mul(x, k) b = Cast<to=1>(a) d = Relu(b) e = Cast<to=10>(d) y = Div(e, k)", [1001]),
    "within a branch": ("y = " + branches("a = Mul(x, k) r = Div(a, k)"), [1001]),
    "into a branch": ("a = Mul(x, k) y = " + branches("r = Div(a, k)"), [INF]),
    "out of a branch": ("a = " + branches("r = Mul(x, k)") + " y = Div(a, k)", [INF]),
    "within a loop": ("y = " + loop("x", "a = Mul(v, v) w = Div(a, v)"), [1001]),
    "between trips": ("a = " + loop("x", "w = Mul(v, k)") + " b = Div(a, k) y = Div(b, k)", [INF]),
    "into a sequence": ("a = Mul(x, k) s = SequenceConstruct(a) b = SequenceAt(s, zero) y = Div(b, k)", [INF]),
    "after a sequence": ("s = SequenceConstruct(x) a = SequenceAt(s, zero) b = Mul(a, a) y = Div(b, a)", [1001]),
}
SINGLE_RESULTS = {
    "cast up": ("a = Mul(x, k) y = Cast<to=1>(a)", [300_300]),
    "cast there and back": ("a = Cast<to=10>(wide) y = Cast<to=1>(a)", [INF, 1]),
    "the same in bfloat16": ("a = Cast<to=16>(wide) y = Cast<to=1>(a)", [99_840, 1]),
    "the same around a view": ("a = Cast<to=10>(wide) b = Reshape(a, flat) y = Cast<to=1>(b)", [INF, 1]),
    "cast for arithmetic": ("a = Cast<to=10>(wide) b = Neg(a) y = Cast<to=1>(b)", [-1e5, -1 - 2**-13]),
    "cast like": ("a = CastLike(wide, k) b = Neg(a) y = Cast<to=1>(b)", [-1e5, -1 - 2**-13]),
    "cast from integers": ("a = Cast<to=10>(count) b = Neg(a) y = Cast<to=1>(b)", [-1e5, -2049]),
    "cast for a view": (
        "a = Cast<to=10>(wide) b = Unsqueeze(a, first) d = ReduceSum<keepdims=0>(b, first) y = Cast<to=1>(d)",
        [INF, 1],
    ),
    "a test for overflow": ("a = Mul(x, k) b = IsInf(a) y = Cast<to=1>(b)", [1]),
}
CASES = {name: (model_of(nodes), np.float16(y)) for name, (nodes, y) in HALF_RESULTS.items()}
CASES |= {name: (model_of(nodes, "float"), np.float32(y)) for name, (nodes, y) in SINGLE_RESULTS.items()}


@pytest.mark.parametrize("case", CASES)
def test_values_are_rounded_where_onnxruntime_rounds_them(case):
    model, expected = CASES[case]
    assert_same(peer(model, FEEDS), [expected], 0, 0)
    for level in LEVELS:
        assert_same(load(model, level).run(None, FEEDS), [expected], 0, 0)


@pytest.mark.parametrize("case", CASES)
def test_a_saved_model_gives_the_same(case, tmp_path):
    model, expected = CASES[case]
    ortolan.InferenceSession(model, ortolan.SessionOptions(optimized_model_filepath=str(tmp_path / "saved.onnx")))
    saved = onnx.load(tmp_path / "saved.onnx")
    assert_same([*load(saved).run(None, FEEDS), *peer(saved, FEEDS)], [expected, expected], 0, 0)


@each_level
def test_a_constant_that_is_cast_equals_an_input_of_that_type(level):
    graph = Formula(np.float16)
    x = graph.input(np.float16([0.1, 0.2]))
    model = graph.model(x.Equal(graph.op("Cast", np.float32(0.1), to=TensorProto.FLOAT16)))
    assert load(model, level).run(None, graph.feeds)[0].tolist() == [True, False]


@each_level
def test_an_output_is_rounded_for_the_caller_alone(level):
    graph = Formula(np.float16)
    large = graph.input(np.float16([1001])) * 300
    moved = large.Unsqueeze([0]).Transpose()
    outputs = load(graph.model(large, moved, moved / 300), level).run(None, graph.feeds)
    assert [each.item() for each in outputs] == [INF, INF, 1001]


@each_level
def test_bits_and_custom_operators_have_the_declared_type(level):
    ortolan.custom_op("test", "SizeOfHalf")(lambda x: np.full_like(x, x.itemsize))
    model = model_of("a = Neg(x) b = test.SizeOfHalf(a) d = Mul(b, k) e = Mul(d, k) y = Div(e, k)")
    assert_same(load(model, level).run(None, FEEDS), [np.float16([600])], 0, 0)
    graph = Formula(np.float16, opset=26)
    model = graph.model((graph.input(np.float16([1])) / 3).BitCast(to=TensorProto.UINT16))
    assert_same(load(model, level).run(None, graph.feeds), [np.float16([1 / 3]).view(np.uint16)])


@each_level
def test_what_one_operator_is_made_of_stays_wide(level):
    x = (4e4 + 1e3 * randn(1, 2, 64)).astype(np.float16)
    model, feeds = single_node("com.microsoft:SkipLayerNormalization", [x, x, Const(np.ones(64, np.float16))])
    wide = x.astype(float)
    expected = (wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)
    assert_same(load(model, level).run(None, feeds), [expected.astype(np.float16)], 2e-3, 1e-4)
    large = np.float16([[1e4]])
    model, feeds = single_node("Gemm", [large, large], alpha=1e-8)
    assert_same(load(model, level).run(None, feeds), [np.float16([[1]])], 0, 0)


def cast_up(model, outputs):
    """The model, with its outputs undeclared, and those that are float32 in `outputs` cast to that."""
    for port, output in zip(model.graph.output, outputs, strict=True):
        port.ClearField("type")
        if isinstance(output, np.ndarray) and output.dtype == np.float32:
            model.graph.node.append(helper.make_node("Cast", [port.name], [f"{port.name} cast"], to=TensorProto.FLOAT))
            port.name += " cast"
    return model


# These depend on a type or take only float32, or their cases declare it where `retyped` does not look.
BOUND_TO_TYPES = (
    "Bernoulli",
    "BitCast",
    "CastLike",
    "DynamicQuantize",
    "QLinear",
    "Loop",
    "Scan",
    "Optional",
    "Sequence",
)


def test_no_operator_rounds_its_result():
    """Each of the standard's cases in float32, with its inputs in float16 instead."""
    compared = set()
    for case in standard_cases("node"):
        if len(nodes := case.model.graph.node) > 1 or any(part in nodes[0].op_type for part in BOUND_TO_TYPES):
            continue
        feeds = dict(zip((port.name for port in case.model.graph.input), as_python(case.data_sets[0][0]), strict=False))
        singles = [name for name, x in feeds.items() if isinstance(x, np.ndarray) and x.dtype == np.float32]
        if nodes[0].domain or not singles:
            continue
        with np.errstate(over="ignore"):
            narrow = feeds | {name: feeds[name].astype(np.float16) for name in singles}
        expected = load(case.model).run(None, feeds | {name: narrow[name].astype(np.float32) for name in singles})
        model = cast_up(retyped(case.model, np.float32, np.float16), expected)
        assert_same(load(model).run(None, narrow), expected, 1e-6, 1e-6)
        compared.add(nodes[0].op_type)
    assert len(compared) > 140


def network(dtype):
    """Has weights that are large enough to stay narrow, in every kind of layer."""
    graph = Formula(dtype)
    seeds = iter(range(100))

    def weights(*shape):
        return (randn(*shape, seed=next(seeds)) / 10).astype(dtype)

    x = graph.op("Gather", weights(100, 96), graph.input(np.arange(12).reshape(2, 6), ["batch", "length"]))
    x = x.Transpose(perm=[0, 2, 1]).Conv(weights(96, 96, 3), weights(96), pads=[1, 1]).Relu()
    x = x.ConvTranspose(weights(96, 96, 1)).Transpose(perm=[0, 2, 1])
    x = x.RNN(weights(1, 96, 96), weights(1, 96, 96), hidden_size=96).Squeeze([1])
    query, key, value = (x @ weights(96, 96) + weights(96) for _ in range(3))
    x += (query @ key.Transpose(perm=[0, 2, 1]) / 8).Softmax() @ value
    x = graph.op("Einsum", x, weights(96, 96), equation="bti,ij->btj")
    gate = x @ weights(96, 128)
    x = gate * gate.Sigmoid() * (x @ weights(96, 128))
    x = x @ graph.op("Mul", weights(128, 96), 0.3)
    return graph.model(x.Flatten(axis=2).Gemm(weights(128, 96), weights(128), transB=1)), graph.feeds


@each_half
@each_level
def test_a_network_gives_the_rounded_result_of_float32(dtype, level):
    model, feeds = network(dtype)
    (expected,) = load(retyped(model, dtype, np.float32), level).run(None, feeds)
    assert_same(load(model, level).run(None, feeds), [expected.astype(dtype)], ml_dtypes.finfo(dtype).eps, 1e-5)


@each_half
def test_a_network_is_fused_as_in_float32_and_its_weights_stay_narrow(dtype):
    model, _ = network(dtype)
    steps = steps_of(model)
    work = [step.rpartition(":")[2] for step in steps_of(retyped(model, dtype, np.float32))]
    assert [step.rpartition(":")[2] for step in steps if step not in ("cpu:Convert", "cpu:WidenWeights")] == work
    assert (steps.count("cpu:Convert"), steps.count("cpu:WidenWeights")) == (2, 1)
    for level in LEVELS[:-2]:
        graph = ortolan.describe_graph(model, ortolan.SessionOptions(graph_optimization_level=level))
        assert "(float32[96, 96" not in graph
        assert " float32[96, 96" not in graph.replace(": float32", "")


@each_half
def test_rounded_constants_still_make_a_gelu(dtype):
    graph = Formula(dtype)
    x = graph.input(randn(8, dtype=dtype))
    assert steps_of(graph.model(x * ((x / 2**0.5).Erf() + 1) * 0.5)) == ["cpu:Convert", "Gelu", "cpu:Convert"]


@each_half
@pytest.mark.parametrize("kind", MODELS)
def test_a_cache_stays_narrow_and_grows_in_place(kind, dtype):
    model, feeds_of = MODELS[kind]
    model = retyped(model, np.float32, dtype)
    session, single = growing(model), load(retyped(model, dtype, np.float32))
    caches, tolerance = [[each.astype(dtype) for each in empty_cache()]], 8 * float(ml_dtypes.finfo(dtype).eps)
    for tokens in (4, 1, 1):
        feeds = as_dtype(feeds_of(caches[-1], tokens), dtype)
        outputs = session.run(None, feeds)
        expected = single.run(None, as_dtype(feeds, np.float32))
        assert_same(outputs, [each.astype(dtype) for each in expected], tolerance, tolerance)
        caches.append(outputs[1:])
    assert np.shares_memory(caches[-1][0], caches[-2][0])


def test_an_exported_decoder_is_fused_as_in_float32():
    steps = steps_of(retyped(decoder(), np.float32, np.float16))
    assert [step for step in steps if step != "cpu:Convert"] == steps_of(decoder())


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceL1", "ReduceSumSquare"])
def test_a_reduction_reads_a_narrow_input_and_gives_a_wide_result(op):
    graph = Formula(np.float16)
    model = graph.model(graph.op(op, graph.input(np.ones(100_000, np.float16))) / 1000)
    assert steps_of(model) == [op, "Div", "cpu:Convert"]
    assert_same(load(model).run(None, graph.feeds), [np.float16([100])], 0, 0)


def test_another_provider_sees_the_declared_types():
    model = model_of("a = Neg(x) b = Abs(a) d = Mul(b, k) y = Div(d, k)")
    session = load_on(model, provider := Nested(lambda node: node.op_type == "Abs"))
    assert_same(session.run(None, FEEDS), [FEEDS["x"]], 0, 0)
    (region,) = (each.graph for each in provider.regions)
    assert {port.type.tensor_type.elem_type for port in [*region.input, *region.output]} == {TensorProto.FLOAT16}
    assert [row.op for row in session.get_provider_report()] == ["Neg", "Abs", "Mul", "Div"]


def test_a_model_that_mixes_types_is_still_refused():
    model, _ = single_node("MatMul", [randn(2, 2), randn(2, 2, dtype=np.float16)])
    with pytest.raises(ortolan.InvalidGraph, match="float32 and float16"):
        load(model)
