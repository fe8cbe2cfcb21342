import itertools

import numpy as np
import pytest

from support import Const, assert_same, check_node, peer, randn, run_node

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def scales(*values):
    return Const(values, np.float32)


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_picks_onnxruntime_s_pixels(rounding, coordinates):
    attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": coordinates, "opset": 19, "against": peer}
    for before, after in [((6, 14), (20, 6)), ((10, 3), (1, 21)), ((26, 20), (64, 6))]:
        check_node("Resize", [randn(2, *before), None, None, np.int64([2, *after])], **attributes)
    check_node("Resize", [randn(2, 10, 9), None, scales(1, 0.7, 3)], **attributes)


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("options", [{}, {"antialias": 1}, {"exclude_outside": 1, "cubic_coeff_a": -0.5}])
def test_interpolation(options, mode, coordinates):
    inputs = [randn(2, 3, 11, 9), None, scales(1, 1, 0.4, 2.3)]
    check_node("Resize", inputs, mode=mode, coordinate_transformation_mode=coordinates, **options)


def test_a_position_that_rounds_to_just_below_a_pixel():
    attributes = {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"}
    check_node("Resize", [randn(2, 9), None, scales(1, 2.5)], against=peer, opset=19, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_choice_of_axes(dtype, mode):
    for factors in itertools.product([1, 2], repeat=4):
        check_node("Resize", [randn(2, 3, 2, 21, dtype=dtype), None, scales(*factors)], mode=mode)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    inputs = [randn(1, 6, 9), None, None, np.int64([7, 11])]
    check_node("Resize", inputs, mode="linear", axes=[-1, 1], keep_aspect_ratio_policy=policy)


def test_crop_extrapolates():
    inputs = [randn(2, 6, 9), np.float32([0, -0.3, 0.9, 1, 1.2, 0.1]), None, Const([2, 11, 5])]
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    check_node("Resize", inputs, mode="linear", **attributes)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.int64, np.bool_, np.complex128, object])
def test_nearest_takes_any_type(dtype):
    x = np.arange(6).reshape(2, 3)
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    check_node("Resize", [x, None, scales(2, 3)], against=[x.repeat(2, 0).repeat(3, 1)])


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_integers_round_and_saturate(dtype):
    limits = np.iinfo(dtype)
    check_node("Resize", [np.array([limits.min, limits.max, limits.max, 3, 0], dtype), None, scales(2)], mode="cubic")


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_linear_interpolation_of_integers_drops_fractions(dtype):
    x = np.random.default_rng(0).integers(-128, 128, (1, 2, 5, 6)).astype(dtype)
    check_node("Resize", [x, None, scales(1, 1, 2, 4)], mode="linear", opset=19, against=peer)
    for level in range(1, 128, 9):
        (flat,) = run_node("Resize", [np.full((3, 7), level, dtype), None, scales(2.7, 3.3)], mode="linear")
        assert (flat == level).all()


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("height", [1, 1.1, 2])
def test_scales_that_change_no_size_keep_the_image(mode, height):
    check_node("Resize", [randn(1, 2, 4, 10), None, scales(1, 1, height, 1.05)], mode=mode, opset=19, against=peer)


def test_complex_numbers_interpolate():
    parts = [randn(3, 4, seed=seed) for seed in range(2)]
    real, imaginary = (run_node("Resize", [x, None, scales(2, 2)], mode="linear")[0] for x in parts)
    results = run_node("Resize", [parts[0] + 1j * parts[1], None, scales(2, 2)], mode="linear")
    np.testing.assert_array_equal(results[0], real + 1j * imaginary)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    x, empty = randn(1, 2, 7, 5), Const([], np.float32)
    check_node("Upsample", [x], against=peer, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    check_node("Upsample", [x, scales(1, 1, 2.5, 3)], against=peer, opset=9, mode=mode)
    check_node("Resize", [x, scales(1, 1, 0.6, 1.7)], against=peer, opset=10, mode=mode)
    check_node("Resize", [x, empty, empty, Const([1, 2, 3, 8])], against=peer, opset=11, mode=mode)


def test_an_empty_batch():
    assert_same(run_node("Resize", [randn(0, 3), None, scales(1, 2)], mode="linear"), [randn(0, 6)])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([randn(2, 3)], "needs 2 scales or 2 sizes"),
        ([randn(2, 3), None, np.float32([1, np.nan])], "scales must be positive"),
        ([randn(2, 3), None, np.float32([1, np.inf])], "would have inf positions"),
        ([randn(2, 0), None, None, np.int64([2, 2])], "cannot resize"),
    ],
)
def test_errors(inputs, message):
    with pytest.raises(Exception, match=message):
        run_node("Resize", inputs)
