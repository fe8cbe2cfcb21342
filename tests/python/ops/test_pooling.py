import numpy as np
import pytest

from support import Const, as_float32, check_node, peer, randn, run_node

WINDOWS = [
    ((2, 3, 130), {"kernel_shape": [4], "strides": [3], "pads": [1, 2]}),
    ((2, 19, 9, 8), {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1, "pads": [1, 1, 1, 1]}),
    ((1, 2, 7, 99), {"kernel_shape": [2, 3], "dilations": [2, 3], "pads": [1, 0, 0, 2]}),
    ((1, 2, 7, 6), {"kernel_shape": [2, 4], "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ((1, 2, 5, 6, 4), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 2], "auto_pad": "SAME_UPPER", "ceil_mode": 0}),
    ((1, 2, 5, 5), {"kernel_shape": [7, 7], "strides": [7, 7]}),
    ((0, 2, 5), {"kernel_shape": [2]}),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {}),
        ("LpPool", {"p": 3}),
    ],
)
@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_pooling(shape, window, op, options, dtype):
    x = randn(*shape, dtype=dtype)
    check_node(op, [x], against=as_float32(op, [x], **window, **options), **window, **options)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_four_spatial_axes(op):
    x = randn(1, 2, 2, 4, 2, 3)
    windows = x.reshape(1, 2, 1, 2, 2, 2, 2, 1, 1, 3)
    expected = (np.max if op == "MaxPool" else np.mean)(windows, axis=(3, 5, 7, 9))
    check_node(op, [x], against=[expected], kernel_shape=[2, 2, 1, 3], strides=[2, 2, 1, 3])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_max_pool_of_bytes_finds_the_first_of_equals(dtype):
    x = (3 * randn(2, 3, 6, 5)).astype(np.int8).view(dtype)
    check_node("MaxPool", [x], against=peer, opset=12, outputs=2, kernel_shape=[3, 3])


def test_a_window_over_no_pixels_is_still_written():
    check_node("LpPool", [randn(1, 2, 0)], against=[np.zeros((1, 2, 1), np.float32)], kernel_shape=[2], strides=[3])


@pytest.mark.parametrize("side", [2, 6, 40])
def test_global_max_pool_passes_nan_on_wherever_it_stands(side):
    x = randn(1, 16, side, side)
    x.reshape(16, -1)[range(8), np.linspace(0, side * side - 1, 8, dtype=int)] = np.nan
    check_node("GlobalMaxPool", [x], against=[x.max((2, 3), keepdims=True)])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 8, 0, 4), (2, 3, 0)])
def test_the_average_of_an_empty_image_is_zero_as_in_reduce_mean(shape, dtype):
    expected = np.zeros(shape[:2] + (1,) * (len(shape) - 2), dtype)
    check_node("GlobalAveragePool", [np.zeros(shape, dtype)], against=[expected])


def test_max_pool_passes_nan_on():
    x = np.float32([[[1, np.nan, 3, -np.inf, -np.inf]]])
    expected = [np.float32([[[np.nan, np.nan, 3, -np.inf]]]), np.int64([[[1, 1, 2, 3]]])]
    check_node("MaxPool", [x], against=expected, outputs=2, kernel_shape=[2])
    check_node("MaxPool", [x], against=expected[:1], kernel_shape=[2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("shape", [(2, 3, 50), (2, 3, 40, 41), (2, 5, 3, 1), (1, 2, 3, 2, 3, 2)])
@pytest.mark.parametrize(
    ("op", "function"), [("GlobalMaxPool", np.max), ("GlobalAveragePool", np.mean), ("GlobalLpPool", np.linalg.norm)]
)
def test_global_pooling(op, function, shape, dtype):
    x = 300 * randn(*shape, dtype=dtype)
    expected = function(x.astype(np.float64).reshape(*shape[:2], -1), axis=2).astype(dtype)
    check_node(op, [x], against=[expected.reshape(shape[:2] + (1,) * (len(shape) - 2))], rtol=1e-3)


@pytest.mark.parametrize("shape", [None, Const([2, 3, 5, 7])])
def test_max_unpool(shape):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    check_node("MaxUnpool", [*run_node("MaxPool", [randn(2, 3, 4, 6)], outputs=2, **window), shape], **window)


def test_errors():
    x = randn(1, 1, 2)
    with pytest.raises(Exception, match="needs the attribute kernel_shape"):
        run_node("MaxPool", [x])
    with pytest.raises(Exception, match="does not suit the 1 spatial axes"):
        run_node("AveragePool", [x], kernel_shape=[1, 1])
    with pytest.raises(Exception, match="p must be positive"):
        run_node("LpPool", [x], kernel_shape=[1], p=0)
    with pytest.raises(Exception, match="index 9 is outside"):
        run_node("MaxUnpool", [x, np.int64([[[0, 9]]])], kernel_shape=[2])


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("width", [25, 32, 67, 3980, 4100])
@pytest.mark.parametrize("stride", [1, 2])
def test_channels_first_planes(op, width, stride):
    x = randn(2, 3, 9, width)
    for kernel, pads, ceil_mode in [([2, 2], [0] * 4, 0), ([3, 3], [1] * 4, 1), ([2, 5], [1, 3, 0, 2], 1)]:
        for extra in [{}] if op == "MaxPool" else [{}, {"count_include_pad": 1}]:
            window = {"kernel_shape": kernel, "pads": pads, "strides": [2, stride], "ceil_mode": ceil_mode}
            check_node(op, [x], against=peer, opset=22, **window, **extra)


def test_nan_wins_in_planes():
    x = randn(1, 2, 4, 40)
    x[0, 1, 2, 6] = x[0, 0, 1, 39] = np.nan
    expected = x.reshape(1, 2, 2, 2, 20, 2).max(axis=(3, 5))
    check_node("MaxPool", [x], against=[expected], kernel_shape=[2, 2], strides=[2, 2])
