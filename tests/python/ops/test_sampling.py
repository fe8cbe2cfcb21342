import numpy as np
import pytest

from support import Const, as_float32, check_node, peer, randn, run_node


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("channels", [2, 21])
def test_grid_sample(channels, mode, padding, align_corners):
    inputs = [randn(2, channels, 5, 7), 1.5 * randn(2, 6, 9, 2)]
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    check_node("GridSample", inputs, against=peer, opset=16, atol=1e-4, **attributes)


@pytest.mark.parametrize("shapes", [[(1, 2, 5), (1, 7, 1)], [(1, 2, 3, 4, 2), (1, 2, 3, 2, 3)]])
def test_grid_sample_at_other_ranks(shapes):
    check_node("GridSample", [randn(*shape, dtype=np.float64) for shape in shapes])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_points_at_infinity(mode):
    inputs = [np.float32([[[1, 2, 3]]]), np.float32([[[-np.inf], [1e30]]])]
    check_node("GridSample", inputs, against=[np.float32([[[0, 0]]])], mode=mode)
    check_node("GridSample", inputs, against=[np.float32([[[1, 3]]])], mode=mode, padding_mode="border")


def test_grid_sample_of_strings():
    inputs = [np.array([[["a", "b"]]], object), np.float32([[[0.5], [3], [-0.5]]])]
    check_node("GridSample", inputs, against=[np.array([[["b", "", "a"]]], object)], mode="nearest")


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize(("theta", "size"), [((2, 2, 3), [2, 1, 3, 5]), ((2, 3, 4), [2, 1, 4, 2, 3])])
def test_affine_grid(theta, size, align_corners):
    check_node("AffineGrid", [randn(*theta), np.int64(size)], against=peer, opset=20, align_corners=align_corners)


REGIONS = np.float32([[0, 0, 17, 13], [3.3, 2.1, 9.7, 4.2], [-9, -7, 6, 40], [5, 5, 5, 5], [50, 50, 70, 70]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, sampling_ratio, opset, dtype):
    inputs = [randn(2, 19, 7, 9, dtype=dtype), REGIONS.astype(dtype), np.int64([0, 1, 1, 0, 1])]
    options = {
        "mode": mode,
        "sampling_ratio": sampling_ratio,
        "output_height": 2,
        "output_width": 3,
        "spatial_scale": 0.5,
    }
    check_node("RoiAlign", inputs, against=as_float32("RoiAlign", inputs, opset, **options), opset=opset, **options)


def test_roi_align_of_absurd_regions_ends():
    regions = np.float32([[-1e30, -1e30, 1e30, 1e30], [np.nan] * 4, [0, 0, np.inf, np.inf], [-1e9, 0, 1e9, 1e9]])
    check_node("RoiAlign", [randn(1, 1, 4, 4), regions, np.zeros(4, np.int64)], against=[np.zeros((4, 1, 1, 1), "f")])


def test_max_roi_pool():
    regions = np.insert(REGIONS, 0, [0, 1, 1, 0, 1], axis=1)
    check_node(
        "MaxRoiPool", [randn(2, 3, 7, 9), regions], against=peer, opset=9, pooled_shape=[2, 3], spatial_scale=0.5
    )


@pytest.mark.parametrize("centered", [0, 1])
@pytest.mark.parametrize(("most", "least_score"), [(5, None), (2**62, np.float32([-0.5]))])
def test_non_max_suppression(most, least_score, centered):
    boxes, scores = np.abs(randn(2, 300, 4)), np.round(randn(2, 3, 300), 1)
    inputs = [boxes, scores, np.int64([most]), np.float32([0.4]), least_score]
    check_node("NonMaxSuppression", inputs, against=peer, opset=11, center_point_box=centered)


@pytest.mark.parametrize(("count", "most"), [(0, Const([3])), (4, None), (4, Const([-1]))])
def test_nothing_selected(count, most):
    check_node("NonMaxSuppression", [randn(1, count, 4), randn(1, 2, count), most], against=[np.zeros((0, 3), "i8")])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("GridSample", [randn(1, 1, 2, 2), randn(1, 2, 2, 3)], "2 coordinates last"),
        ("AffineGrid", [randn(1, 2, 3), np.int64([1, 1, 2])], "size must be the shape"),
        ("RoiAlign", [randn(1, 1, 2, 2), randn(1, 4), np.int64([1])], "batch index 1 is outside"),
        ("NonMaxSuppression", [randn(1, 2, 4), randn(1, 1, 3)], "the shape of the boxes"),
    ],
)
def test_errors(op, inputs, message):
    with pytest.raises(Exception, match=message):
        run_node(op, inputs)
