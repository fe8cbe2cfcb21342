import ml_dtypes
import numpy as np
import pytest

from movement_support import MIN, TYPES, check, counting, ints, node, refuses, run, session
from support import assert_same, peer, run_node

X = counting(2, 3, 4)
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def indices_below(size, *shape, dtype=np.int64):
    return np.random.default_rng([size, *shape]).integers(-size, size, shape).astype(dtype)


def coordinates(indices, axis):
    grid = list(np.indices(indices.shape))
    grid[axis] = indices
    return tuple(grid)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_moves(dtype):
    x = counting(2, 3, 4, dtype=dtype)
    for axis in range(3):
        check("Gather", [x, ints(1, -2)], [x.take([1, -2], axis)], axis=axis)
    order = np.broadcast_to(ints(2, 0, 1)[:, None], x.shape)
    check("GatherElements", [x, order], [x[:, [2, 0, 1]]], axis=1)
    check("ScatterElements", [x, order, x], [x[:, [1, 2, 0]]], axis=1)
    check("GatherND", [x, ints(1, 2)], [x[1, 2]])
    check("ScatterND", [x, ints(1, 0)[:, None], x], [x[::-1]])
    check("Compress", [x, np.array([False, True])], [x[:, 1:2]], axis=1)
    check("NonZero", [x], [np.array(np.nonzero(x))])
    check("ReverseSequence", [x, ints(2, 2, 2)], [x[::-1]])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 3), (700,)])
def test_gather(axis, shape):
    indices = indices_below(2, *shape, dtype=np.int32)
    check("Gather", [X, indices], [X.take(indices, axis)], axis=axis)


@pytest.mark.parametrize(("axis", "shape"), [(0, (90, 5, 7)), (1, (3, 200, 1)), (-1, (2, 4, 600)), (1, (4, 0, 2))])
def test_elements(axis, shape):
    x, updates = counting(4, 6, 8), counting(*shape)
    indices = indices_below(x.shape[axis], *shape, dtype=np.int32)
    check("GatherElements", [x, indices], [x[coordinates(indices, axis)]], axis=axis)
    expected = x.copy()
    np.add.at(expected, coordinates(indices, axis), updates)
    check("ScatterElements", [x, indices, updates], [expected], axis=axis, reduction="add")


def test_gather_elements_along_rows():
    indices = indices_below(2, 2, 3, 50) + 2
    check("GatherElements", [X, indices], [np.take_along_axis(X, indices, 2)], axis=2)
    indices[1, 2, 20] = 4
    refuses(r"index 4 is outside 0\.\.3", "GatherElements", [X, indices], axis=2)


def test_expanded_indices():
    nodes = [node("Expand", "i shape", "e"), node("GatherElements", "x e", "y", axis=1)]
    feeds = {"x": X, "i": np.int32([[2], [0]])}
    assert_same(run(nodes, feeds, "y", {"shape": ints(2, 2, 4)}), [X[:, [2, 0]]])


@pytest.mark.parametrize(("batch_dims", "shape"), [(0, (600, 3)), (0, (2, 2, 1)), (1, (2, 400, 2)), (2, (2, 3, 1))])
def test_gather_nd(batch_dims, shape):
    check("GatherND", [X, indices_below(2, *shape)], peer, batch_dims=batch_dims, opset=13)


@pytest.mark.parametrize("reduction", UFUNCS)
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint64, np.int64, ml_dtypes.bfloat16, np.float32, np.float64])
def test_reductions(reduction, dtype):
    x, updates = (counting(3, 2) - 2).astype(int).astype(dtype), (3 - counting(4, 2)).astype(int).astype(dtype)
    expected = x.copy()
    UFUNCS[reduction].at(expected, [2, 0, 2, 2], updates)
    check("ScatterND", [x, np.int32([[2], [0], [-1], [2]]), updates], [expected], reduction=reduction)


def test_special_reductions():
    def reduced(values, dtype, reduction):
        x = np.array(values, dtype)
        return run_node("ScatterElements", [x[:1], ints(*[0] * (len(x) - 1)), x[1:]], reduction=reduction)[0].item()

    assert reduced([-1, -2], np.int8, "mean") == -2
    assert reduced([2**64 - 1, 2**64 - 3], np.uint64, "mean") == 2**64 - 2
    assert reduced([6e4, 6e4, 6e4], np.float16, "mean") == 6e4
    assert reduced([1 + 2j, 3 - 1j], np.complex64, "mul") == 5 + 5j
    for values in ([np.nan, 1], [1, np.nan, 2]):
        assert np.isnan([reduced(values, np.float32, "max"), reduced(values, np.float32, "min")]).all()


def test_scatter_of_opset_9_and_of_no_coordinates():
    check("Scatter", [X, np.int64([[[1]]]), np.float32([[[-1]]])], peer, axis=2, opset=9)
    check("ScatterND", [X, np.zeros((2, 0), np.int64), np.stack([X, X])], [3 * X], reduction="add")


def test_scattering_in_place_spares_values_that_are_still_needed():
    nodes = [node("Concat", "x x", "a", axis=0), node("ScatterND", "a i u", "b"), node("ScatterND", "b j u", "c")]
    nodes.append(node("ScatterElements", "c order c", "d"))
    constants = {"i": ints(0)[None], "j": ints(1)[None], "u": np.float32([9]), "order": ints(3, 2, 1, 0)}
    x = np.float32([1, 2])
    model = session(nodes, {"x": x}, "a d", constants)
    for _ in range(2):
        assert_same(model.run(None, {"x": x}), [np.float32([1, 2, 1, 2]), np.float32([2, 1, 9, 9])])


def test_tensor_scatter():
    cache, update = counting(2, 3, 5, 2), -counting(2, 3, 2, 2)
    check("TensorScatter", [cache, update])
    check("TensorScatter", [cache, update, ints(3, 1)])
    check("TensorScatter", [cache, update, ints(9, -1)], mode="circular")
    check("TensorScatter", [cache, cache[:, :1], ints(2, 0)], axis=1)


def test_reverse_sequence():
    check("ReverseSequence", [X, ints(3, 0)], peer, batch_axis=0, time_axis=1, opset=13)
    check("ReverseSequence", [X[..., 0], ints(1, 2, 0)], peer, opset=13)


@pytest.mark.parametrize("shape", [(5000,), (7, 300, 3), (40, 70, 1), (3, 0)])
@pytest.mark.parametrize("share", [0.001, 0.5])
def test_non_zero_and_compress(shape, share):
    mask = np.random.default_rng(0).random(shape) < share
    check("NonZero", [mask], [np.array(mask.nonzero())])
    check("Compress", [counting(*shape), mask.ravel()], [counting(*shape)[mask]])


def test_what_counts_as_zero():
    check("NonZero", [np.float16([-0.0, np.nan, 0, 1e-7])], [np.int64([[1, 3]])])
    check("NonZero", [np.array(1.0)], [np.zeros((0, 1), np.int64)])


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint64, np.float16, np.float64, np.complex64])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique(dtype, axis):
    x = indices_below(1, 9, 2, 8)[:, :, [0, 1, 0, 2]].astype(dtype)
    y, first, inverse, counts = np.unique(x, True, True, True, axis)
    attributes = {"outputs": 4} if axis is None else {"outputs": 4, "axis": axis}
    check("Unique", [x], [y, first, inverse.ravel(), counts], **attributes)
    order = first.argsort()
    expected = [y.take(order, axis), first[order], order.argsort()[inverse.ravel()], counts[order]]
    check("Unique", [x], expected, sorted=0, **attributes)


def test_unique_of_special_values():
    check("Unique", [np.float32([np.nan, 0, -0.0, -np.inf, -np.nan])], [np.float32([-np.inf, 0, np.nan])])
    check("Unique", [np.array(["b", "", "é", "b"], object)], [np.array(["", "b", "é"], object)])
    check("Unique", [counting(0)], [counting(0), ints(), ints(), ints()], outputs=4)


@pytest.mark.parametrize(
    ("message", "op", "inputs", "attributes"),
    [
        (r'index 600 is outside 0\.\.511 of "in0"', "Gather", [counting(512, 2), ints(1, 600)], {}),
        (r'index -3 is outside -2\.\.1 of "in0"', "Gather", [X, np.int64(-3)], {}),
        ("which is empty", "Gather", [counting(0, 2), ints(0)], {}),
        ("needs integers", "Gather", [X, counting(1)], {}),
        ("is outside", "GatherElements", [counting(2), ints(MIN)], {}),
        ("only axis 0 may be larger", "GatherElements", [X, np.zeros((1, 4, 1), np.int64)], {}),
        (r"index 3 is outside 0\.\.2", "GatherND", [X, ints(0, 3)], {}),
        ("4 coordinates do not fit", "GatherND", [X, ints(0, 0, 0, 0)], {}),
        ("batches of .* differ", "GatherND", [X, np.zeros((3, 1), np.int64)], {"batch_dims": 1}),
        ("is outside", "ScatterElements", [counting(2), ints(2), counting(1)], {}),
        (r"needs updates of float32.*, got int64", "ScatterElements", [counting(2), ints(0), ints(1)], {}),
        (r"needs updates of float32\[3, 4\]", "ScatterND", [X, ints(0), counting(4, 3)], {}),
        ("not defined for bool", "ScatterND", [X > 0, ints(0), X[0] > 0], {"reduction": "mean"}),
        (r"2 steps from index 2 are outside 0\.\.2", "TensorScatter", [X, X[:, :2], ints(0, 2)], {}),
        ("that of the batch", "TensorScatter", [X, X], {"axis": 0}),
        (r"length 3 is outside 0\.\.2", "ReverseSequence", [X, ints(1, 1, 3)], {}),
    ],
)
def test_errors(message, op, inputs, attributes):
    refuses(message, op, inputs, **attributes)
