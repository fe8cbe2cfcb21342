import numpy as np
import pytest

from movement_support import MAX, MIN, check, counting, ints, refuses
from support import assert_same, load, single_node

X = counting(2, 3, 4)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_any_pads_crop_first_and_then_pad(mode):
    rng = np.random.default_rng(0)
    model = load(single_node("Pad", [X, ints(*[0] * 6)], free=True, mode=mode)[0])
    for _ in range(200):
        x = counting(*rng.integers(3, 6, 3)) + 1
        pads = rng.choice([-1, -1, 0, 0, 1, 2, 5, 17], (2, 3))
        kept = x[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in pads.T)]
        assert_same(model.run(None, {"in0": x, "in1": pads.ravel()}), [np.pad(kept, np.maximum(pads.T, 0), mode)])


def test_values_and_axes():
    check("Pad", [X, ints(1, 2, 0, 1), np.float32(7), np.int32([-1, 0])])
    check("Pad", [X, ints(1, 2), np.float32([7]), ints(1)], [np.pad(X, [(0, 0), (1, 2), (0, 0)], constant_values=7)])
    check("Pad", [X, ints(0, 2, 1, 0, 1, 3)], mode="reflect")
    check("Pad", [counting(0, 2), ints(1, 0, 1, 1), np.float32(7)])
    check("Pad", [counting(3), ints(-5, 4), np.float32(7)])
    check("Pad", [counting(3), ints(5, -6), np.float32(7)])
    check("Pad", [counting(), ints()], [counting()])
    check("Pad", [np.array(["a"], object), ints(1, 0)], [np.array(["", "a"], object)])


def test_center_crop_pad():
    check("CenterCropPad", [X, ints(5, 2, 1)])
    check("CenterCropPad", [X, np.int32([7, 1])], axes=[-1, 0])


def test_errors():
    refuses("two pads for each of 3 axes", "Pad", [X, ints(1, 1)])
    refuses("remove more than", "Pad", [counting(2), ints(-2, -1)])
    refuses("too large", "Pad", [counting(2), ints(MIN, MAX)])
    refuses('no element of "in0" is left', "Pad", [counting(0), ints(1, 1)], mode="edge")
    refuses("one value to pad with", "Pad", [counting(2), ints(1, 1), counting(2)])
    refuses("needs elements of type float32", "Pad", [counting(2), ints(1, 1), np.int8(1)])
    refuses("a size for each of 3 axes", "CenterCropPad", [X, ints(1)])
