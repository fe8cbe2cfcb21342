import numpy as np
import pytest
from onnx import helper

from quantized_support import assert_near_levels, grid, levels, scales
from support import Const, assert_same, check_node, load, peer, randn, run_node, single_node

BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def check_levels(op, inputs, share=0.02, **attributes):
    model, feeds = single_node(f"com.microsoft:{op}", inputs, opset=21, **attributes)
    assert_near_levels(load(model).run(None, feeds)[0], peer(model, feeds)[0], share)


def check_floats(op, inputs, **options):
    check_node(f"com.microsoft:{op}", inputs, against=peer, opset=21, **options)


@BYTES
@pytest.mark.parametrize(
    ("op", "scale", "attributes"),
    [
        ("LeakyRelu", 0.021, {"alpha": 0.3}),
        ("Sigmoid", 1 / 200, {}),
        ("GlobalAveragePool", 0.007, {}),
        ("GlobalAveragePool", 0.007, {"channels_last": 1}),
        ("AveragePool", 0.017, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": 1}),
        ("AveragePool", 0.017, {"kernel_shape": [2, 2], "strides": [2, 1], "channels_last": 1}),
    ],
)
def test_unary(op, scale, attributes, dtype):
    inputs = [levels(3, 8, 7, 6, dtype=dtype), *grid(0.0313, 120, dtype), *grid(scale, 40, dtype)]
    check_levels(f"QLinear{op}", inputs, **attributes)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(opset):
    model, feeds = single_node(
        "com.microsoft:QLinearSoftmax", [levels(4, 5, 3), *grid(0.03, 120), *grid(1 / 256, 0)], opset=21, axis=1
    )
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_near_levels(load(model).run(None, feeds)[0], peer(model, feeds)[0])


def test_reduce_mean():
    x = levels(4, 5, 6)
    (y,) = run_node("com.microsoft:QLinearReduceMean", [x, *grid(0.03, 120), *grid(0.013, 99)], axes=[1], keepdims=0)
    assert_near_levels(y, np.clip(np.rint((x - 120.0).mean(1) * 0.03 / 0.013) + 99, 0, 255).astype(np.uint8))


@BYTES
@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_binary(op, dtype):
    a, b = levels(4, 5, 6, dtype=dtype), levels(5, 1, dtype=dtype)
    check_levels(f"QLinear{op}", [a, *grid(0.0313, 120, dtype), b, *grid(0.0171, 99, dtype), *grid(0.047, 110, dtype)])


@BYTES
def test_zero_points_default_to_0(dtype):
    a, b, zero = levels(4, 5, dtype=dtype), levels(5, dtype=dtype), dtype(0)
    given = [a, np.float32(0.0313), zero, b, np.float32(0.0171), zero, np.float32(0.047), zero]
    actual = run_node("com.microsoft:QLinearAdd", [None if each is zero else each for each in given])
    assert_same(actual, run_node("com.microsoft:QLinearAdd", given))


@BYTES
def test_where_and_concat(dtype):
    a = [levels(4, 5, dtype=dtype), *grid(0.0313, 120, dtype)]
    b = [levels(4, 5, dtype=dtype, seed=1), *grid(0.0171, 99, dtype)]
    check_levels("QLinearWhere", [randn(4, 5) > 0, *a, *b, *grid(0.029, 110, dtype)])
    check_levels("QLinearConcat", [*grid(0.029, 110, dtype), *a, *b], axis=-1)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_conv(channels_last):
    weights = [Const(levels(6, 5, 3, 3, dtype=np.int8, low=-63, high=63)), Const(scales(6)), Const(0, np.int8)]
    inputs = [levels(2, 5, 7, 5), *grid(0.03, 120), *weights, *grid(0.3, 128), Const(np.arange(6) * 99, np.int32)]
    check_levels("QLinearConv", inputs, channels_last=channels_last, pads=[1, 1, 0, 1])


@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0)])
def test_gemm(trans_a, trans_b):
    a, b = levels(9, 20), levels(20, 7, dtype=np.int8, low=-63, high=63)
    inputs = [a.T.copy() if trans_a else a, *grid(0.03, 120), Const(b.T.copy() if trans_b else b), Const(scales(7))]
    inputs += [Const(np.zeros(7, np.int8)), Const(np.arange(7) * 500, np.int32)]
    check_floats("QGemm", inputs, transA=trans_a, transB=trans_b, alpha=0.7)
    check_levels("QGemm", [*inputs, *grid(0.21, 128)], transA=trans_a, transB=trans_b)


@pytest.mark.parametrize("columns", [(), (70,)])
@pytest.mark.parametrize("given", [Const, np.asarray])
def test_products_that_give_floats(columns, given):
    b, zeros, bias = given(levels(21, 70)), given(levels(*columns)), given(randn(70))
    check_floats("DynamicQuantizeMatMul", [randn(2, 9, 21), b, given(scales(*columns)), zeros, bias])
    check_floats("DynamicQuantizeMatMul", [randn(9, 21), b, given(scales(*columns))], atol=1e-4)
    a = [levels(2, 9, 21), b, np.float32(0.03), given(scales(*columns)), np.uint8(7), zeros, bias]
    check_floats("MatMulIntegerToFloat", a)


def test_quantize_and_dequantize():
    check_floats("QuantizeLinear", [randn(3, 4), scales(3), levels(3, dtype=np.int16, low=-9, high=9)], axis=0)
    check_floats("DequantizeLinear", [levels(3, 4, dtype=np.uint16), scales(), np.uint16(30000)])


def test_a_concat_with_a_stray_input_is_refused():
    with pytest.raises(Exception, match="three inputs for each part"):
        run_node("com.microsoft:QLinearConcat", [*grid(1, 0), levels(2), np.float32(1)], axis=0)
