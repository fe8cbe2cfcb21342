import numpy as np
import pytest
from onnx import helper

from support import Const, as_float32, assert_same, build_model, check_node, describe, load, peer, randn, run_node


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


CONVOLUTIONS = [
    ((2, 3, 17), (5, 3, 4), {"strides": [2], "pads": [3, 1]}),
    ((2, 6, 9, 8), (4, 3, 3, 2), {"group": 2, "dilations": [2, 1], "pads": [1, 0, 2, 3]}),
    ((1, 20, 7, 6), (20, 1, 3, 3), {"group": 20, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 4, 7, 6), (3, 4, 2, 4), {"auto_pad": "SAME_LOWER", "strides": [1, 3]}),
    ((1, 2, 5, 6, 4), (3, 2, 2, 3, 1), {"auto_pad": "VALID"}),
    ((1, 2, 4, 3, 4, 3), (4, 1, 2, 1, 3, 2), {"group": 2, "pads": [1] * 8, "strides": [1, 2, 1, 1]}),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-4), (np.float16, 1e-2)])
@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_conv(x, w, attributes, dtype, tolerance):
    inputs = [randn(*shape, dtype=dtype) for shape in (x, w, w[:1])]
    expected = as_float32("Conv", inputs, **attributes)
    check_node("Conv", inputs, against=expected, opset=11, atol=tolerance, rtol=tolerance, **attributes)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_input_channels_leave_the_bias(op, dtype):
    weights = np.zeros((2, 0, 1) if op == "Conv" else (0, 2, 1), dtype)
    bias = np.array([1, 2], dtype)
    expected = np.broadcast_to(bias[:, None], (3, 2, 4))
    check_node(op, [np.zeros((3, 0, 4), dtype), weights, bias], against=[expected])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 3, 9), (3, 5, 4), {"strides": [2], "pads": [1, 2]}),
        ((1, 2, 9000), (2, 1, 64), {"strides": [16], "pads": [5, 700]}),
        ((3, 4, 5, 6), (4, 9, 3, 3), {"group": 2, "strides": [2, 3], "output_padding": [1, 2], "dilations": [2, 2]}),
        ((2, 9, 5, 6), (9, 1, 4, 4), {"group": 9, "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((2, 2, 60, 40), (2, 32, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 2, 60, 40), (2, 90, 2, 2), {"strides": [3, 1], "pads": [70, 0, 1, 0]}),
        ((1, 2, 4, 5), (2, 1, 3, 2), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 4, 5), (2, 1, 3, 2), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 4, 5), (2, 2, 3, 3), {"strides": [2, 2], "output_shape": [8, 12]}),
        ((2, 2, 3, 4, 2), (2, 3, 2, 3, 2), {"strides": [2, 1, 3]}),
    ],
)
def test_conv_transpose(x, w, attributes, dtype):
    inputs = [randn(*shape, dtype=dtype) for shape in (x, w, [w[1] * attributes.get("group", 1)])]
    expected = as_float32("ConvTranspose", inputs, **attributes)
    for weights in (inputs[1], Const(inputs[1])):
        check_node("ConvTranspose", [inputs[0], weights, inputs[2]], against=expected, **attributes)


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_conv_integer(x, w, attributes):
    inputs = [integers(np.uint8, *x), integers(np.uint8, *w), np.uint8(7), np.uint8(200)]
    check_node("ConvInteger", inputs, against=peer, opset=10, **attributes)


@pytest.mark.parametrize("shape", [(1, 700, 3, 3), (1, 2, 30, 30)])
def test_conv_integer_is_exact_beyond_float32(shape):
    x, w = integers(np.uint8, *shape) | 241, integers(np.int8, 2, *shape[1:]) | -16
    zeros = np.array([127, 126], np.int8)
    expected = (x.astype(np.int64) * (w.astype(np.int64) - zeros[:, None, None, None])).sum(axis=(1, 2, 3))
    assert np.abs(expected).min() > 2**25
    check_node("ConvInteger", [x, w, None, zeros], against=[expected.astype(np.int32).reshape(1, 2, 1, 1)])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_conv(dtype):
    scales = np.linspace(0.01, 0.03, 6, dtype=np.float32)
    x, w, bias = integers(dtype, 2, 4, 7, 6), integers(np.int8, 6, 2, 3, 3), np.arange(6, dtype=np.int32) * 999
    inputs = [x, np.float32(0.1), dtype(3), w, scales, np.zeros(6, np.int8), np.float32(0.5), dtype(90), bias]
    sums = run_node("ConvInteger", [x, w, dtype(3)], group=2)[0] + bias[:, None, None]
    scaled = sums.astype(np.float32) * (inputs[1] * scales / inputs[6])[:, None, None]
    expected = np.clip(np.rint(scaled) + 90, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    check_node("QLinearConv", inputs, against=[expected], group=2)


def test_deform_conv():
    inputs = [randn(2, 6, 4, 5), randn(4, 3, 2, 2), 2 * randn(2, 24, 3, 3), randn(4), randn(2, 12, 3, 3)]
    check_node("DeformConv", inputs, group=2, offset_group=3, strides=[1, 2], pads=[0, 1, 0, 0], against=peer, opset=22)


def test_deform_conv_without_offsets_is_conv():
    x, w = randn(1, 2, 4, 3, 5, dtype=np.float64), randn(3, 2, 2, 2, 3, dtype=np.float64)
    check_node("DeformConv", [x, w, np.zeros((1, 36, 3, 2, 3))], against=run_node("Conv", [x, w]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16, np.complex64])
def test_col2im(dtype):
    x = np.round(5 * randn(2, 18, 20)).astype(dtype)
    sizes, attributes = [Const([7, 6]), Const([2, 3])], {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}
    (expected,) = run_node("Col2Im", [x.real.astype(np.float64), *sizes], **attributes)
    check_node("Col2Im", [x.real.astype(np.float32), *sizes], against=peer, opset=18, **attributes)
    check_node("Col2Im", [x, *sizes], against=[expected.astype(dtype)], **attributes)


@pytest.mark.parametrize("length", [0, 1, 9])
def test_causal_conv_with_state(length):
    inputs = [randn(2, 5, length), randn(5, 1, 3), randn(5), randn(2, 5, 4)]
    check_node("CausalConvWithState", inputs, outputs=2, dilation=2, activation="silu")


@pytest.mark.parametrize(
    ("op", "constants", "attributes"),
    [
        ("MaxPool", [], {"kernel_shape": [3, 2]}),
        ("GlobalAveragePool", [], {}),
        ("BatchNormalization", [np.abs(randn(18, seed=i)) for i in range(4)], {}),
        ("InstanceNormalization", [randn(18), randn(18, seed=1)], {}),
        ("GroupNormalization", [randn(18), randn(18, seed=1)], {"num_groups": 3}),
        ("Softmax", [], {"axis": 1}),
        ("LogSoftmax", [], {"axis": 2}),
        ("Hardmax", [], {}),
        ("LpNormalization", [], {"axis": 1}),
        ("LRN", [], {"size": 3}),
        ("Resize", [None, np.float32([1, 1, 2, 1.5])], {}),
        ("Resize", [None, np.float32([1, 1, 0.6, 2])], {"mode": "cubic"}),
        ("GridSample", [randn(2, 3, 4, 2)], {}),
        ("ConvTranspose", [randn(18, 2, 2, 2)], {}),
    ],
)
def test_operators_take_a_convolution_s_layout(op, constants, attributes):
    given = {f"c{i}": array for i, array in enumerate(constants) if array is not None}
    names = [f"c{i}" if f"c{i}" in given else "" for i in range(len(constants))]
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node(op, ["c", *names], ["y"], **attributes)]
    feeds = {"x": randn(2, 3, 40, 30)}
    model = build_model(nodes, [describe("x", feeds["x"])], ["y"], {"w": randn(18, 3, 1, 1), **given}, opset=21)
    assert_same(load(model).run(None, feeds), peer(model, feeds), atol=1e-4)


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("Conv", [(1, 3, 5), (2, 4, 1)], {}, "has 3 channels, but the weights"),
        ("Conv", [(1, 4, 5), (3, 2, 1)], {"group": 2}, "do not divide into 2 groups"),
        ("Conv", [(1, 1, 2), (1, 1, 3)], {}, "the window spans 3 positions"),
        ("Conv", [(1, 1, 2), (1, 1, 1), (2,)], {}, "the shape of the bias must be"),
        ("Conv", [(1, 1, 2), (1, 1, 1)], {"strides": [0]}, "strides must be from 1"),
        ("Conv", [(1, 1, 2), (1, 1, 1)], {"pads": [2**62, 2**62]}, "pads must be from 0"),
        ("Conv", [(1, 1, 2), (1, 1, 1)], {"dilations": [1, 1]}, "dilations is .* but needs 1 values"),
        ("Conv", [(1, 1, 2), (1, 1, 1)], {"kernel_shape": [2]}, "kernel_shape is"),
        ("ConvTranspose", [(1, 1, 2), (1, 1, 1)], {"pads": [2, 2]}, "the pads take more than"),
        ("DeformConv", [(1, 1, 2, 2), (1, 1, 1, 1), (1, 1, 2, 2)], {}, "the shape of the offsets"),
        ("ConvInteger", [(1, 1, 2), (1, 1, 1)], {}, "must be int8 or uint8"),
    ],
)
def test_errors(op, shapes, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node(op, [randn(*shape) for shape in shapes], **attributes)
