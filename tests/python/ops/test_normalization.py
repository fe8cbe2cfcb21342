import numpy as np
import pytest

from support import as_float32, check_node, peer, randn, run_node

FLOATS = [(np.float32, 1e-4), (np.float64, 1e-4), (np.float16, 1e-2)]


def check_in_type(op, inputs, tolerance, opset=22, **options):
    expected = as_float32(op, inputs, opset, **options)
    check_node(op, inputs, against=expected, opset=opset, rtol=tolerance, atol=tolerance, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), FLOATS)
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -2}, {"axis": 2}])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax(op, axis, opset, dtype, tolerance):
    check_in_type(op, [5 * randn(3, 4, 21, dtype=dtype)], tolerance, opset, **axis)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 1), (40, 1), (20000, 1), (5, 3), (700, 3)])
def test_log_softmax_keeps_a_tiny_logarithm(shape, dtype):
    x = np.full(shape, -50, dtype)
    x[-2] = 0
    expected = x - np.log1p((shape[0] - 1) * np.exp(-50))
    check_node("LogSoftmax", [x], against=[expected.astype(dtype)], atol=0, axis=0)


@pytest.mark.parametrize("op", ["Softmax", "Hardmax", "LpNormalization"])
def test_empty_lines(op):
    check_node(op, [randn(2, 0, 3)], against=[randn(2, 0, 3)], opset=11, axis=1)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float32, 1), (np.float32, 1e-30), (np.float32, 1e30), (np.float64, 1e200), (np.float64, 1e-200)],
)
@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("axis", [1, -1])
def test_lp_normalization_of_extremes(axis, p, dtype, scale):
    x = randn(3, 4, 37, dtype=dtype) * dtype(scale)
    x[1] = 0
    check_node("LpNormalization", [x], p=p, axis=axis)


@pytest.mark.parametrize(("dtype", "tolerance"), FLOATS)
@pytest.mark.parametrize(("scale", "bias"), [((4, 5), (4, 5)), ((5,), (1, 4, 1)), ((3, 1, 5), (5,)), ((), (3, 4, 5))])
def test_layer_and_rms_norm_broadcast(scale, bias, dtype, tolerance):
    inputs = [np.asarray(randn(*shape, dtype=dtype)) for shape in ((3, 4, 5), scale, bias)]
    check_node("LayerNormalization", inputs, outputs=3, axis=1, rtol=tolerance, atol=tolerance)
    check_node("RMSNormalization", inputs[:2], axis=-2, rtol=tolerance, atol=tolerance)


def test_rms_norm_gives_the_scale_s_type():
    check_node("RMSNormalization", [randn(2, 9, dtype=np.float64), randn(9)])


@pytest.mark.parametrize(("dtype", "tolerance"), FLOATS)
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5), (3, 3, 130, 140)])
@pytest.mark.parametrize("options", [{"opset": 9}, {"opset": 15, "training_mode": 1, "momentum": 0.7, "outputs": 3}])
def test_batch_norm(options, shape, dtype, tolerance):
    parameters = [np.abs(randn(3, seed=seed, dtype=dtype)) for seed in range(4)]
    check_in_type("BatchNormalization", [randn(*shape, dtype=dtype), *parameters], tolerance, **options)


def test_batch_norm_of_old_opsets():
    x = randn(4, 3, 2)
    each_element = [np.abs(randn(3, 2, seed=seed)) for seed in range(4)]
    check_node("BatchNormalization", [x, *each_element], against=peer, opset=7, spatial=0)
    inputs = [x, *(np.abs(randn(3, seed=seed)) for seed in range(4))]
    trained = run_node("BatchNormalization", inputs, outputs=3, training_mode=1)
    check_node("BatchNormalization", inputs, against=[*trained, x.mean((0, 2)), x.var((0, 2))], opset=9, outputs=5)


@pytest.mark.parametrize(("dtype", "tolerance"), FLOATS)
@pytest.mark.parametrize("shape", [(2, 6, 1), (2, 6, 3, 4), (1, 6, 20000)])
def test_instance_and_group_norm(shape, dtype, tolerance):
    inputs = [randn(*shape, dtype=dtype), randn(6, dtype=dtype), randn(6, seed=1, dtype=dtype)]
    check_in_type("InstanceNormalization", inputs, tolerance, opset=6)
    check_in_type("GroupNormalization", inputs, tolerance, opset=21, num_groups=2)


def test_group_norm_of_opset_18_has_parameters_for_groups():
    x, scale, bias = randn(2, 6, 3), randn(2), randn(2, seed=1)
    expected = run_node("GroupNormalization", [x, scale.repeat(3), bias.repeat(3)], num_groups=2)
    check_node("GroupNormalization", [x, scale, bias], against=expected, opset=18, num_groups=2)


def test_a_large_mean_does_not_swallow_the_variance():
    x = 1000 + randn(5000, 3)
    wide = x.astype(np.float64)
    expected = ((wide - wide.mean(0)) / wide.std(0)).astype(np.float32)
    one, zero = np.ones(3, np.float32), np.zeros(3, np.float32)
    check_node("BatchNormalization", [x, one, zero, zero, one], against=[expected], atol=2e-4, training_mode=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 4, 5, 50])
def test_lrn(size, dtype):
    check_node("LRN", [3 * randn(2, 7, 3, 2, dtype=dtype)], size=size, alpha=0.5, beta=0.6, bias=2.0)


@pytest.mark.parametrize("axes", [{}, {"axes": [1, -1]}])
def test_mean_variance_normalization(axes):
    x, over = randn(2, 3, 4, 5), tuple(axes.get("axes", (0, 2, 3)))
    expected = (x - x.mean(over, keepdims=True)) / x.std(over, keepdims=True)
    check_node("MeanVarianceNormalization", [x], against=[expected], opset=9, **axes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_losses(op, reduction, dtype):
    targets = np.int32([[0, 3, -100], [2, 2, 1]])
    inputs = [randn(2, 4, 3, dtype=dtype), targets, np.abs(randn(4, dtype=dtype))]
    check_node(op, inputs, opset=13, reduction=reduction, ignore_index=-100)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Softmax", [randn(2)], {"axis": 1}, "axis"),
        ("Softmax", [np.int32([1])], {}, "needs floating-point numbers"),
        ("LayerNormalization", [randn(2, 3), randn(2)], {}, "the scale .* does not broadcast"),
        ("BatchNormalization", [randn(2, 3), *[randn(3)] * 3, randn(2)], {}, "the shape of the variance"),
        ("GroupNormalization", [randn(2, 3), randn(3), randn(3)], {"num_groups": 2}, "do not divide into 2 groups"),
        ("LRN", [randn(2, 3)], {"size": 0}, "size must be positive"),
        ("NegativeLogLikelihoodLoss", [randn(1, 3), np.int64([3])], {}, "target 3 is outside"),
    ],
)
def test_errors(op, inputs, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node(op, inputs, **attributes)
