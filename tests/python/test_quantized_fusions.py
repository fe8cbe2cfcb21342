"""Each way to write a quantised layer becomes one packed node, and keeps its answer."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from quantized_support import BYTES, Net, assert_near_levels, levels, scales
from support import randn


@BYTES
@pytest.mark.parametrize("columns", [(), (70,)])
def test_dynamic_quantisation_with_bias_residual_and_activation(dtype, columns):
    net = Net(x=randn(2, 40, 33), r=randn(2, 40, 70))
    x, scale, zero = net.DynamicQuantizeLinear("x", outputs=3)
    sums = net.MatMulInteger(x, levels(33, 70, dtype=dtype), zero, levels(*columns, dtype=dtype))
    y = net.Mul(net.Cast(sums, to=TensorProto.FLOAT), net.Mul(scale, scales(*columns, size=0.001)))
    net.check(net.Tanh(net.Add(net.Add(randn(70), y), "r")), ["DynamicQuantizeLinear", "cpu:Int8Linear"])


def test_dynamically_quantised_convolution():
    net = Net(x=randn(2, 5, 9, 6))
    x, scale, zero = net.DynamicQuantizeLinear("x", outputs=3)
    sums = net.ConvInteger(x, levels(6, 5, 3, 3), zero, np.uint8(99), pads=[1, 1, 1, 1])
    y = net.Add(net.Mul(net.Cast(sums, to=TensorProto.FLOAT), net.Mul(scale, scales())), randn(1, 6, 1, 1))
    net.check(net.Relu(y), ["DynamicQuantizeLinear", "cpu:Int8Conv"])
    # As many values along the last axis are no bias.
    net.check(net.Add(net.nodes[-3].output[0], randn(6)), ["DynamicQuantizeLinear", "cpu:Int8Conv", "Add"])


def test_integer_sums_take_no_tail():
    net = Net(x=levels(5, 9), r=levels(5, 4, dtype=np.int32, low=-9999, high=9999))
    y = net.Relu(net.Add(net.MatMulInteger("x", levels(9, 4, dtype=np.int8)), "r"))
    net.check(y, ["cpu:Int8Linear", "Add", "Relu"])


@BYTES
def test_qlinear_operators_keep_their_bits(dtype):
    x, y = [np.float32(0.03), dtype(7)], [np.float32(0.4), dtype(9)]
    net = Net(x=levels(2, 6, 7, 5, dtype=dtype))
    weights = [levels(4, 3, 2, 3), scales(4), levels(4, low=99, high=150)]
    image = net.QLinearConv("x", *x, *weights, *y, np.arange(4, dtype=np.int32) * 999, group=2, pads=[1, 0, 2, 1])
    net.check(image, ["cpu:Int8Conv"])
    net.check(net.QLinearMatMul("x", *x, levels(5, 9, dtype=np.int8), scales(9), np.int8(0), *y), ["cpu:Int8Linear"])


@BYTES
@pytest.mark.parametrize("weights", [np.uint8, np.int8])
def test_a_residual_block_stays_in_bytes(dtype, weights):
    net = Net(x=levels(2, 16, 13, 12, dtype=dtype))

    def rounded(x, scale, zero):
        return net.rounded(x, scale, zero, dtype)

    x = rounded(net.MaxPool(net.real("x", 0.0313, 200, dtype), kernel_shape=[2, 2], ceil_mode=1), 0.0313, 200)
    bias = net.DequantizeLinear(np.arange(24, dtype=np.int32) * 99, scales(24, size=1e-3), axis=0)
    y = rounded(net.Relu(net.Conv(x, net.weights(24, 16, 1, 1, dtype=weights), bias)), 0.0213, 10)
    y = net.Conv(y, net.weights(24, 1, 3, 3, dtype=weights), group=24, pads=[1] * 4)
    y = rounded(net.Clip(y, np.float32(0), np.float32(0.5)), 0.0047, 20)
    y = rounded(net.Conv(y, net.weights(16, 24, 3, 3, dtype=weights), pads=[1] * 4), 0.0071, 128)
    y = net.quantized(net.Relu(net.Add(x, y)), 0.0171, 30, dtype)
    net.check(y, ["MaxPool", *["cpu:Int8LookUp"] * (dtype == np.int8), *["cpu:Int8Conv"] * 3], assert_near_levels)


@pytest.mark.parametrize(("shape", "rest"), [((5, 7), []), ((1, 7), ["cpu:Int8Arithmetic"])])
def test_gemm_with_a_residual_that_may_broadcast(shape, rest):
    net = Net(x=levels(5, 20), r=levels(*shape))
    y = net.Gemm(net.real("x", 0.0313, 120), net.weights(7, 20), randn(7), transB=1)
    y = net.Add(net.real(net.quantized(y, 0.031, 128), 0.031, 128), net.real("r", 0.017, 99))
    net.check(net.quantized(y, 0.0413, 128), ["cpu:Int8Linear", *rest], assert_near_levels)


def test_a_change_of_grid_is_kept():
    net = Net(x=levels(5, 20))
    y = net.quantized(net.Transpose(net.real("x", 0.03, 120)), 0.03, 121)
    net.check(y, ["Transpose", "cpu:Int8LookUp"])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2])
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("grain", ["tensor", "column", "block"])
def test_dequantised_weights_stay_packed(dtype, transposed, grain):
    def laid_out(array):
        return array.T.copy() if transposed else array

    net = Net(x=randn(7, 45))
    shape = {"tensor": (), "column": (37,), "block": (3, 37)}[grain]
    attributes = {"axis": transposed, "block_size": 16} if grain == "block" else {"axis": 1 - transposed}
    inputs = [levels(45, 37).astype(dtype), scales(*shape, size=0.002), levels(*shape, seed=1).astype(dtype)]
    weights = net.DequantizeLinear(*map(laid_out, inputs), **attributes)
    net.check(net.Relu(net.Gemm("x", weights, randn(37), transB=transposed)), ["cpu:LowBitLinear"])


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((24,), {"axis": 0}), ((2, 16), {"axis": 0, "block_size": 12}), ((24, 2), {"block_size": 8})],
)
def test_weights_that_no_kernel_takes_fold_to_floats(shape, attributes):
    net = Net(x=randn(7, 24))
    net.check(
        net.MatMul("x", net.DequantizeLinear(levels(24, 16), scales(*shape, size=0.002), **attributes)), ["cpu:Linear"]
    )


def test_matmul_nbits_takes_a_tail():
    net = Net(x=randn(3, 32), r=randn(3, 9))
    y = net.MatMulNBits("x", levels(9, 2, 8), scales(9, 2), K=32, N=9, block_size=16, domain="com.microsoft")
    net.check(net.Sigmoid(net.Add("r", net.Add(y, randn(9)))), ["cpu:LowBitLinear"])
