"""The config entries that change onnxruntime's results change Ortolan's alike."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import ortolan
from support import assert_same, randn
from two_engines import parse, session_of

pytestmark = pytest.mark.filterwarnings("error")
GELU, CASTS = "optimization.enable_gelu_approximation", "optimization.enable_cast_chain_elimination"
PAIRS = "session.enable_quant_qdq_cleanup"
CONSTANTS = {"root": 2**0.5, "one": 1, "half": 0.5, "step": 0.1, "bias": [1, 2, 3]}


@pytest.mark.parametrize(
    ("key", "nodes", "opset", "changes"),
    [
        (GELU, "a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)", 17, True),
        (GELU, "y = com.microsoft.Gelu(x)", 21, True),
        (GELU, "y = com.microsoft.BiasGelu(x, bias)", 21, True),
        (GELU, "y = Gelu(x)", 21, False),
        (CASTS, "a = Cast<to=10>(x)  b = Cast<to=1>(a)  y = Neg(b)", 21, True),
        (CASTS, "a = Cast<to=6>(x)  b = Cast<to=7>(a)  c = Cast<to=1>(b)  y = Neg(c)", 21, True),
        (CASTS, "a = Cast<to=6>(x)  b = Neg(a)  y = Cast<to=1>(b)", 21, False),
        (PAIRS, "a = QuantizeLinear(x, step, zero)  b = DequantizeLinear(a, step, zero)  y = Neg(b)", 21, True),
        (PAIRS, "a = QuantizeLinear(x, step, zero)  b = DequantizeLinear(a, half, zero)  y = Neg(b)", 21, False),
    ],
)
def test_entries_that_trade_accuracy(key, nodes, opset, changes):
    constants = {name: np.float32(value) for name, value in CONSTANTS.items()}
    model = parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", opset, zero=np.uint8(128), **constants)

    def result(engine, value, level=99):
        return session_of(engine, model, level, {key: value}).run(None, {"x": np.float32([0.37, -2.7, 30.1])})[0]

    for value in "01":
        assert_same(result(ortolan, value), result(onnxruntime, value), rtol=1e-6, atol=1e-6)
    assert (result(ortolan, "1") != result(ortolan, "0")).any() == changes
    assert_same(result(ortolan, "1", level=0), result(ortolan, "0", level=0), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.int8])
def test_the_accuracy_level_of_dequantised_weights(dtype):
    graph = """g (float[2,64] x) => (float[2,16] y) {
        w = DequantizeLinear<axis=0, block_size=32>(levels, scales)  y = MatMul(x, w) }"""
    model = parse(graph, levels=np.random.default_rng(0).integers(-8, 8, (64, 16)).astype(dtype), scales=randn(2, 16))

    def result(engine, level):
        config = {"session.qdq_matmulnbits_accuracy_level": level}
        return session_of(engine, model, config=config).run(None, {"x": randn(2, 64)})[0]

    exact = result(onnxruntime, "1")
    assert_same(result(ortolan, "1"), exact, atol=1e-4)
    assert 1e-3 < np.linalg.norm(result(ortolan, "4") - exact) / np.linalg.norm(exact) < 2e-2


@pytest.mark.parametrize(
    ("output", "inner", "message"),
    [
        ("?,5", "n,4", '"y" is declared with 5 as its size 1'),
        ("?", "n,4", '"y" is declared with rank 1'),
        ("?,4", "n,5", '"inner" is declared with 5 as its size 1'),
    ],
)
def test_strict_shape_inference(output, inner, message):
    graph = "g (float[n,4] x) => (float[{}] y) <float[{}] inner> {{ inner = Abs(x)  y = Neg(inner) }}"
    strict = {"session.strict_shape_type_inference": "1"}
    for engine in (ortolan, onnxruntime):
        session_of(engine, parse(graph.format(output, inner)))
        session_of(engine, parse(graph.format("7,4", "other,?")), config=strict)
    with pytest.raises(Exception, match="ShapeInferenceError"):
        session_of(onnxruntime, parse(graph.format(output, inner)), config=strict)
    with pytest.raises(ortolan.InvalidGraph, match=message):
        session_of(ortolan, parse(graph.format(output, inner)), config=strict)
