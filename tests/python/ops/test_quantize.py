import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import ortolan
from support import Const, check_node, peer, randn, run_node
from two_engines import parse, session_of

LEVELS = [np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
# Each of these indexes a codebook of its own.


def levels(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape)).astype(dtype)


@pytest.mark.parametrize("dtype", LEVELS)
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((10,), {}),
        ((300,), {"axis": -1}),
        ((3, 5, 300), {"block_size": 2}),
        ((3, 10, 10), {"axis": 2, "block_size": 32}),
        ((1, 10, 300), {"axis": 0, "block_size": 2**62}),
    ],
)
def test_granularities(dtype, shape, attributes):
    x, scale, zero = randn(3, 10, 300), np.abs(randn(*shape)) / 20 + np.float32(0.01), levels(dtype, *shape)

    def spread(parameter):
        axis = attributes.get("axis", 1)
        if "block_size" in attributes:
            return parameter.take(np.arange(x.shape[axis]) // attributes["block_size"], axis)
        return parameter[:, None] if shape == (10,) else parameter

    limits, wide_zero = ml_dtypes.iinfo(dtype), spread(zero.astype(np.float32))
    y = np.clip(np.rint(x / spread(scale)) + wide_zero, limits.min, limits.max)
    check_node("QuantizeLinear", [x, scale, zero], against=[y.astype(dtype)], **attributes)
    expected = (y - wide_zero) * spread(scale)
    check_node("DequantizeLinear", [y.astype(dtype), scale, zero], against=[expected], rtol=0, atol=0, **attributes)


def test_ties_and_extremes():
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -1e30, np.inf, -np.inf, np.nan])
    assert run_node("QuantizeLinear", [x, np.float32(1), np.int8(1)])[0].tolist() == [
        1,
        3,
        3,
        1,
        -1,
        127,
        -128,
        127,
        -128,
        -128,
    ]


def test_precision_of_the_division():
    x = randn(5000) * 30
    check_node("QuantizeLinear", [x.astype(np.float16), np.float16(0.3), np.int8(0)])
    check_node("QuantizeLinear", [x, np.float32(0.3), np.int8(0)], precision=TensorProto.FLOAT16)


def test_a_bias_with_the_default_axis():
    check_node("DequantizeLinear", [np.int32([1, -2, 3]), np.float32([1, 2, 3])], against=[np.float32([1, -4, 9])])


@pytest.mark.parametrize("x", [randn(7, 900), np.abs(randn(5)), -np.abs(randn(5)), np.zeros(3, np.float32)])
def test_dynamic(x):
    check_node("DynamicQuantizeLinear", [x], outputs=3, opset=11, against=peer, rtol=0, atol=0)


@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "a_zero_shape", "b_zero_shape"),
    [
        ((7, 33), (33, 70), (), ()),
        ((2, 150, 64), (64, 129), (2, 150, 1), (129,)),
        ((5, 1), (3, 1, 2), (5,), (3, 1, 2)),
        ((2, 1, 4, 9), (3, 9, 5), (1,), (5,)),
        ((9,), (9,), (), ()),
        ((4, 0), (0, 3), (), ()),
    ],
)
def test_integer_products_are_exact(left, right, a_shape, b_shape, a_zero_shape, b_zero_shape):
    a, b = levels(left, *a_shape), levels(right, *b_shape, seed=1)
    a_zero, b_zero = levels(left, *a_zero_shape, seed=2), levels(right, *b_zero_shape, seed=3)
    by_row = a_zero[:, None] if a_zero.ndim == 1 else a_zero
    sums = (a.astype(np.int32) - by_row) @ (b.astype(np.int32) - b_zero)
    check_node("MatMulInteger", [a, Const(b), a_zero, b_zero], against=[sums])
    check_node("MatMulInteger", [a, b], against=[a.astype(np.int32) @ b.astype(np.int32)])
    a_scale, b_scale = np.full(a_zero_shape, 0.125, np.float32), np.full(b_zero_shape, 0.25, np.float32)
    expected = np.clip(np.rint(sums / 512) + 3, -128, 127).astype(np.int8)
    check_node(
        "QLinearMatMul", [a, a_scale, a_zero, b, b_scale, b_zero, np.float32(16), np.int8(3)], against=[expected]
    )


def test_products_of_8_bit_floats():
    dtype = ml_dtypes.float8_e4m3fn
    a, b, one, zero = randn(3, 4, dtype=dtype), randn(4, 5, dtype=dtype), np.float32(1), np.zeros((), dtype)
    expected = (a.astype(np.float32) @ b.astype(np.float32) / 2).astype(dtype)
    check_node("QLinearMatMul", [a, one, zero, b, one, zero, 2 * one, zero], against=[expected])


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "packing", [{"bits": 1}, {"bits": 5}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 3, "group_size": 39}]
)
def test_packing(word, packing):
    codes = np.random.default_rng(0).integers(0, packing.get("radix") or 1 << packing["bits"], (3, 83, 2), np.uint8)
    check_node("Pack", [codes], axis=1, output_type=word, **packing)
    (packed,) = run_node("Pack", [codes], axis=1, output_type=word, **packing)
    check_node("Unpack", [packed, np.int64(83)], axis=1, against=[codes], **packing)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_formats(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    x = levels(np.uint8, 100 * size)
    check_node("DequantizePacked", [x], format=name, shape=[50, 2 * elements], rtol=0, atol=0)
    check_node("DequantizePacked", [x[:0]], format=name, shape=[0, elements], output_dtype=10)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [randn(2, 3), randn(2)], {}, r"must be a single value or have the shape \[3\], got \[2\]"),
        ("QuantizeLinear", [randn(2, 5), randn(2, 2)], {"block_size": 2}, r"the shape \[2, 3\], got \[2, 2\]"),
        ("QuantizeLinear", [randn(2), randn(), np.int32(0)], {}, "cannot quantise to int32"),
        ("DequantizeLinear", [np.int8([1]), randn(), np.uint8(0)], {}, "the zero point of int8.* is uint8"),
        ("MatMulInteger", [levels(np.int8, 2, 3), levels(np.int8, 3, 4), np.int8([1, 2, 3])], {}, "one for each row"),
        ("Pack", [np.uint8([4])], {"bits": 2}, "the code 4 is not below the radix"),
        ("Pack", [np.uint8([0])], {"radix": 2, "group_size": 2**40}, "do not fit in 63 bits"),
        ("Unpack", [np.uint8([0]), np.int64(9)], {"bits": 1}, "9 codes take 2 words, got 1"),
        ("DequantizePacked", [np.uint8([0])], {"format": "gguf:q4_0", "shape": [32]}, r"takes uint8\[18\]"),
    ],
)
def test_errors(op, inputs, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node(op, inputs, **attributes)


@pytest.mark.parametrize("level", [0, 99])
@pytest.mark.parametrize(
    "nodes",
    [
        "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
        "t = Transpose(x)  q, s, z = DynamicQuantizeLinear(t)  d = DequantizeLinear(q, s, z)  y = Transpose(d)",
        "q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z)  f = Cast<to=1>(p)  y = Mul(f, s)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scale)",
        "y = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32, accuracy_level=4>(x, codes, scales)",
    ],
)
def test_a_nan_does_not_change_how_other_rows_are_quantised(nodes, level):
    weights = np.random.default_rng(0).integers(-60, 60, (32, 8), np.int8)
    constants = {"w": weights, "scale": np.float32(0.1), "codes": weights.view(np.uint8)[:16].reshape(8, 1, 16)}
    model = parse(f"g (float[n,32] x) => (float[n,?] y) {{ {nodes} }}", scales=randn(8), **constants)
    session = session_of(ortolan, model, level)
    for row, column in [(0, 0), (5, 3), (199, 31)]:
        x = randn(200, 32) / 3
        x[row, column] = 0
        (expected,) = session.run(None, {"x": x})
        x[row, column] = np.nan
        (actual,) = session.run(None, {"x": x})
        np.testing.assert_array_equal(np.delete(actual, row, 0), np.delete(expected, row, 0))
