import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from movement_support import MAX, MIN, TYPES, check, counting, ints, refuses


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(dtype):
    x = counting(2, 3, 4, dtype=dtype)
    off, on = values = x[0, 0, :2]
    zero = np.array("" if dtype is object else 0, dtype)
    check("ConstantOfShape", [ints(2, 3)], [np.full((2, 3), on, dtype)], value=numpy_helper.from_array(values[1:]))
    check("OneHot", [ints(1, 0), np.int64(2), values], [np.array([[off, on], [on, off]], dtype)])
    check("Trilu", [x], [np.where(np.triu(np.ones(x.shape, bool)), x, zero)])


def test_constant_of_shape():
    for shape in [(), (0,), (2, 0, 3), (300, 300)]:
        check("ConstantOfShape", [ints(*shape)], [np.zeros(shape, np.float32)])


@pytest.mark.parametrize(
    "dtype", [np.int16, np.int32, np.int64, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
)
def test_range(dtype):
    for bounds in [(0, 1024, 1), (3, 10, 3), (10, -4, -3), (5, 5, 1), (5, 0, 1)]:
        check("Range", [np.array(each, dtype) for each in bounds], [np.arange(*bounds).astype(dtype)])


def test_range_with_fractions_and_large_integers():
    check("Range", [np.float32(0.1), np.float32(1), np.float32(0.1)])
    check("Range", [np.int64(MAX - 3), np.int64(MAX), np.int64(2)], [ints(MAX - 3, MAX - 1)])


@pytest.mark.parametrize("k", [MIN, -3, -1, 0, 2, 4, MAX])
def test_diagonals(k):
    x, near = counting(2, 3, 4) + 1, min(max(k, -9), 9)
    check("EyeLike", [x[0]], [np.eye(3, 4, near, bool)], k=k, dtype=TensorProto.BOOL)
    check("Trilu", [x, np.int64(k)], [np.triu(x, near)])
    check("Trilu", [x, np.int64(k)], [np.tril(x, near)], upper=0)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(axis):
    indices = np.array([[0, -1, 3], [-4, 2, -3]])
    check("OneHot", [indices, np.int32(3), np.float32([-1, 2])], axis=axis)
    check("OneHot", [indices.astype(np.float16), np.float32(3), ints(0, 1)], axis=axis)


def test_errors():
    refuses("cannot be negative", "ConstantOfShape", [ints(-1)])
    refuses("too large", "ConstantOfShape", [ints(2**40, 2**40)])
    refuses("delta cannot be 0", "Range", [np.int64(0), np.int64(1), np.int64(0)])
    refuses("cannot count from", "Range", [np.float32(0), np.float32("nan"), np.float32(1)])
    refuses("cannot count from", "Range", [np.float32(0), np.float32("inf"), np.float32(1)])
    refuses("needs one number", "Range", [ints(), np.int64(1), np.int64(1)])
    refuses("cannot be negative", "OneHot", [ints(0), np.int64(-1), ints(0, 1)])
    refuses("an off and an on value", "OneHot", [ints(0), np.int64(1), ints(0)])
    refuses("needs a matrix", "Trilu", [counting(3)])
