"""Functions of one number, and the activations."""

import math

import ml_dtypes
import numpy as np
import pytest

from support import check_node, randn, run_node

MAGNITUDES = np.concatenate(
    [np.logspace(-30, 38, 300), np.linspace(0, 3, 601), np.linspace(3, 90, 349), [np.inf, np.nan]]
)
SPREAD = np.concatenate([MAGNITUDES, -MAGNITUDES]).astype(np.float32)

FUNCTIONS = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Sign": np.sign,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Erf": np.vectorize(math.erf),
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Relu": lambda x: np.maximum(x, 0),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


@pytest.mark.parametrize("op", FUNCTIONS)
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 1e-14), (np.float16, 1e-3)])
def test_accuracy_over_the_whole_range(op, dtype, rtol):
    with np.errstate(all="ignore"):
        x = SPREAD.astype(dtype)
        expected = FUNCTIONS[op](x.astype(np.float64)).astype(dtype)
    check_node(op, [x], against=[expected], rtol=rtol, atol=100 * np.finfo(dtype).smallest_subnormal)


@pytest.mark.parametrize("op", ["Floor", "Ceil", "Round", "Expm1", "Log1p", "Asin", "Atan", "Sinh", "Asinh", "Atanh"])
def test_zero_keeps_its_sign(op):
    assert np.signbit(run_node(op, [np.float32([0, -0.0])])[0]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LeakyRelu", {"alpha": 0.3}),
        ("ThresholdedRelu", {"alpha": 0.3}),
        ("Shrink", {"lambd": 0.7, "bias": 0.2}),
        ("Elu", {"alpha": 2.0}),
        ("Selu", {}),
        ("Selu", {"alpha": 2.0, "gamma": 3.0}),
        ("Celu", {"alpha": 2.0}),
        ("Celu", {"alpha": -2.0}),
        ("Swish", {"alpha": 1.7}),
        ("HardSigmoid", {"alpha": 0.5, "beta": 0.6}),
        ("HardSwish", {}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_attributes(op, attributes, dtype):
    check_node(op, [3 * randn(3, 37, dtype=dtype)], **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_gelu_and_gates(dtype):
    gate, value = randn(3, 1000, dtype=dtype), randn(3, 1000, dtype=dtype, seed=1)
    x, wide_value = gate.astype(np.float64), value.astype(np.float64)
    rtol = 2**-7 if dtype is ml_dtypes.bfloat16 else 1e-5
    exact = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    by_tanh = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    for approximate, y in (("none", exact), ("tanh", by_tanh)):
        check_node("Gelu", [gate], approximate=approximate, against=[y.astype(dtype)], rtol=rtol)
        check_node("GeGLU", [gate, value], approximate=approximate, against=[(y * wide_value).astype(dtype)], rtol=rtol)
    swish = x / (1 + np.exp(-2 * x))
    check_node("SwiGLU", [gate, value], alpha=2.0, against=[(swish * wide_value).astype(dtype)], rtol=rtol)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_are_exact(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.min + 1, 0, 1, limits.max], dtype)
    for op in ("Abs", "Neg", "Sign", "Relu"):
        check_node(op, [x], against=[FUNCTIONS[op](x)])
    check_node("PRelu", [x, dtype(3)], against=[np.where(x < 0, x * dtype(3), x)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.float8_e5m2])
def test_tests_for_nan_and_infinity(dtype):
    x = np.float32([1, np.nan, np.inf, -np.inf]).astype(dtype)
    assert run_node("IsNaN", [x])[0].tolist() == [False, True, False, False]
    assert run_node("IsInf", [x])[0].tolist() == [False, False, True, True]
    assert run_node("IsInf", [x], detect_negative=0)[0].tolist() == [False, False, True, False]


def test_errors():
    with pytest.raises(Exception, match="needs floating-point numbers, got int32"):
        run_node("Sigmoid", [np.int32([1])])
    with pytest.raises(Exception, match="approximate"):
        run_node("Gelu", [randn(2)], approximate="fast")
    with pytest.raises(Exception, match="needs inputs of one shape"):
        run_node("SwiGLU", [randn(2, 3), randn(3)])
