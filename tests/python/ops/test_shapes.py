import itertools

import numpy as np
import pytest

from movement_support import MAX, MIN, TYPES, check, counting, ints, node, refuses, run, session
from support import assert_same, build_model, describe, peer

X = counting(2, 3, 4)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_moves(dtype):
    x = counting(2, 4, 2, 2, dtype=dtype)
    check("Identity", [x], [x])
    check("Reshape", [x, ints(4, -1)], [x.reshape(4, -1)])
    check("Transpose", [x], [x.T])
    check("Expand", [x, ints(2, 1, 1, 1, 1)], [np.stack([x, x])])
    check("Slice", [x, ints(-1), ints(MIN), ints(1), ints(-2)], [x[:, ::-2]])
    check("Split", [x], [x[:, :2], x[:, 2:]], axis=1, outputs=2, num_outputs=2)
    check("Concat", [x, x[:, :1]], [np.concatenate([x, x[:, :1]], 1)], axis=1)
    check("Tile", [x, ints(1, 2, 1, 3)], [np.tile(x, (1, 2, 1, 3))])
    check("Pad", [x, ints(0, 1, 0, 1, 0, 0, 2, 1)], [np.pad(x, [(0, 0), (1, 0), (0, 2), (1, 1)], "edge")], mode="edge")
    check("DepthToSpace", [x], blocksize=2)


def test_shape_and_size():
    for start, end in [(0, MAX), (1, -1), (-9, 9), (2, 1), (MIN, 2)]:
        check("Shape", [X], [ints(*X.shape[start:end])], start=start, end=end)
    check("Shape", [counting()], [ints()])
    check("Size", [X], [np.int64(24)])
    check("Size", [counting(2, 0)], [np.int64(0)])


def test_reshaping():
    check("Reshape", [X, ints(0, -1, 2)])
    check("Reshape", [counting(1, 1), ints()])
    check("Reshape", [counting(0, 4), ints(2, 0, 3)], allowzero=1)
    check("Reshape", [counting(0, 4), ints(-1, 0)], peer, allowzero=1, opset=21)
    check("Reshape", [counting(0, 4), ints(-1, 2)])
    for axis, rows in [(0, 1), (1, 2), (-1, 6), (3, 24)]:
        check("Flatten", [X], [X.reshape(rows, -1)], axis=axis)
    x = counting(1, 3, 1, 2)
    check("Squeeze", [x])
    check("Squeeze", [x, ints(-2)])
    check("Squeeze", [x, ints()], peer, opset=13)
    check("Unsqueeze", [x, ints(5, -6)], [x[None, ..., None]])


def test_older_opsets():
    x = counting(1, 3, 4)
    check("Reshape", [x], [x.reshape(6, 2)], opset=4, shape=[6, 2])
    check("Squeeze", [x], peer, opset=11, axes=[0])
    check("Squeeze", [x], peer, opset=7)
    check("Unsqueeze", [x], peer, opset=7, axes=[1, 4])
    check("Slice", [x], peer, opset=9, starts=[0, 1], ends=[1, MAX])
    check("Slice", [x], peer, opset=9, starts=[1], ends=[-1], axes=[2])
    check("Split", [x], peer, opset=11, axis=-1, split=[1, 3], outputs=2)
    check("Split", [x], peer, opset=7, axis=1, outputs=3)
    check("Pad", [x], peer, opset=10, pads=[0, 1, 2, 0, 0, 1], value=1.5)
    check("Pad", [x], peer, opset=7, pads=[0, 1, 2, 0, 0, 1], mode="reflect")


def test_slice_agrees_with_the_peer_on_all_kinds_of_bounds():
    bounds = [MIN, -7, -5, -1, 0, 2, 5, 2**31 - 1, MAX - 1, MAX]
    cases = list(itertools.product(bounds, bounds, [1, 2, -1, -3]))
    for size in (0, 5):
        x = counting(size)
        constants = {f"c{value}": ints(value) for value in {*bounds, 1, 2, -1, -3}}
        nodes = [node("Slice", "x c{} c{} c0 c{}".format(*case), f"y{i}") for i, case in enumerate(cases)]
        nodes += [node("Shape", f"y{i}", f"s{i}") for i in range(len(cases))]
        nodes += [node("Concat", " ".join(f"{k}{i}" for i in range(len(cases))), k, axis=0) for k in "ys"]
        expected = peer(build_model(nodes, [describe("x", x)], ["y", "s"], constants, 21), {"x": x})
        assert_same(run(nodes, {"x": x}, "y s", constants), expected)


@pytest.mark.parametrize("step", [2, 3])
def test_long_rows_at_small_steps(step):
    for length in (32, 33, 100, 5000):
        x = counting(2, length, step)
        check("Transpose", [x], [x.transpose(0, 2, 1)], perm=[0, 2, 1])
        check("Slice", [x, ints(-1), ints(MAX), ints(2)], [x[..., -1:]])


def test_slice_with_extreme_steps_and_narrow_indices():
    check("Slice", [X, ints(1), ints(MAX), ints(2), ints(MAX)], [X[..., 1:2]])
    check("Slice", [X, ints(-1), ints(MIN), ints(2), ints(MIN)], [X[..., 3:]])
    check("Slice", [X, np.int32([1, 0]), np.int32([2, 3]), None, np.int32([1, 2])], [X[1:2, ::2]])


def test_sizes_computed_from_other_sizes_hold_for_every_size():
    """`k` is a size less 3, so it has either sign. Each result's Shape may be worked out at load."""
    constants = {
        "zero": ints(0),
        "one": ints(1),
        "three": ints(3),
        "back": ints(-1),
        "end": ints(MAX),
        "start": ints(MIN),
    }
    rules = {
        "Slice x k end": lambda x, k: x[k:],
        "Slice x zero k": lambda x, k: x[:k],
        "Slice x back k zero back": lambda x, k: x[:k:-1],
        "Slice x one k zero three": lambda x, k: x[1:k:3],
        "Range zero k one": lambda x, k: np.arange(k),
        "Range k zero three": lambda x, k: np.arange(k, 0, 3),
        "Range three k back": lambda x, k: np.arange(3, k, -1),
        "Tile x n": lambda x, k: np.tile(x, k + 3),
        "Pad x pads": lambda x, k: np.pad(x, (k + 3, 1)),
        "ConstantOfShape n": lambda x, k: np.zeros(k + 3, np.float32),
        "Expand one n": lambda x, k: np.ones(k + 3, np.int64),
    }
    nodes = [node("Shape", "z", "n"), node("Sub", "n three", "k"), node("Concat", "n one", "pads", axis=0)]
    for i, rule in enumerate(rules):
        nodes += [node(*rule.split(" ", 1), f"y{i}"), node("Shape", f"y{i}", f"s{i}")]
    outputs = " ".join(f"y{i} s{i}" for i in range(len(rules)))
    model = session(nodes, {"x": counting(1), "z": counting(1)}, outputs, constants)
    for size, other in itertools.product(range(5), range(9)):
        x = counting(size)
        expected = [each for rule in rules.values() for y in [rule(x, other - 3)] for each in (y, ints(*y.shape))]
        assert_same(model.run(None, {"x": x, "z": counting(other)}), expected)


def test_a_computed_size_in_reshape_may_be_zero_or_minus_one():
    nodes = [node("Shape", "z", "n"), node("Sub", "n one", "k"), node("Concat", "k two", "to", axis=0)]
    nodes += [node("Reshape", "x to", "y"), node("Shape", "y", "s")]
    model = session(nodes, {"x": counting(3, 2), "z": counting(1)}, "s", {"one": ints(1), "two": ints(2)})
    for other in (0, 1, 4):
        assert_same(model.run(None, {"x": counting(3, 2), "z": counting(other)}), [ints(3, 2)])


def test_sizes_keep_their_places_through_a_chain_of_small_operators():
    nodes = [
        node("Shape", "x", "s"),
        node("Reshape", "s square", "a"),
        node("Transpose", "a", "b"),
        node("Concat", "b a", "c", axis=1),
        node("Split", "c", "d e", axis=0, num_outputs=2),
        node("Expand", "e tall", "f"),
        node("Gather", "f picks", "g", axis=1),
        node("Flatten", "g", "h", axis=0),
        node("Slice", "h back start one back", "y"),
    ]
    constants = {"square": ints(2, 2), "tall": ints(2, 1), "picks": ints(-2, 0, 1)}
    constants |= {"back": ints(-1), "start": ints(MIN), "one": ints(1)}
    assert_same(run(nodes, {"x": counting(2, 3, 4, 5)}, "y", constants), [ints(5, 3, 4, 5, 3, 4)[None]])


def test_split_concat_and_tile():
    check("Split", [counting(7)], outputs=3, num_outputs=3)
    check("Split", [X, ints(0, 4, 0)], axis=2, outputs=3)
    check("Concat", [X, counting(2, 0, 4), X], axis=-2)
    check("Tile", [X, ints(2, 0, 1)])
    check("Tile", [counting(*[1] * 20), ints(*[1] * 19, 3)])
    check("Expand", [counting(3, 1), ints(2, 1, 0)], [counting(2, 3, 0)])


@pytest.mark.parametrize("axis", range(4))
def test_concat_of_views(axis):
    x = counting(2, 3, 4, 5)
    nodes = [node("Transpose", "x", "t", perm=[0, 3, 1, 2]), node("Slice", "t one end axis", "part")]
    nodes.append(node("Concat", "part t part", "y", axis=axis))
    t = x.transpose(0, 3, 1, 2)
    part = np.delete(t, 0, axis)
    constants = {"one": ints(1), "end": ints(MAX), "axis": ints(axis)}
    assert_same(run(nodes, {"x": x}, "y", constants), [np.concatenate([part, t, part], axis)])


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks(mode):
    check("DepthToSpace", [counting(2, 18, 2, 3)], blocksize=3, mode=mode)
    check("SpaceToDepth", [counting(2, 2, 6, 9)], blocksize=3, mode=mode)


@pytest.mark.parametrize(
    ("message", "op", "inputs", "attributes"),
    [
        (r"cannot reshape float32\[2, 3, 4\] to \[5, -1\]", "Reshape", [X, ints(5, -1)], {}),
        ("may have one -1", "Reshape", [X, ints(-1, -1)], {}),
        ("may have one -1", "Reshape", [X, ints(-2, -12)], {}),
        ("could be any size", "Reshape", [counting(0, 2), ints(0, -1)], {}),
        ("which the shape .* lacks", "Reshape", [X, ints(2, 3, 4, 0)], {}),
        ("too large|overflow", "Reshape", [X, ints(MAX, MAX)], {}),
        ("exceeds the limit", "Reshape", [counting(1), ints(*[1] * 33)], {}),
        ("its size is not 1", "Squeeze", [X, ints(0)], {}),
        ("twice", "Unsqueeze", [X, ints(0, -5)], {}),
        ("out of range", "Flatten", [X], {"axis": 4}),
        ("twice", "Transpose", [X], {"perm": [0, 0, 1]}),
        ("cannot be negative", "Expand", [X, ints(-1, 3, 4)], {}),
        ("too large", "Expand", [X, ints(2**55, 1, 1, 1)], {}),
        ("a step cannot be 0", "Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}),
        ("differ in length", "Slice", [X, ints(0), ints(1, 1)], {}),
        ("cannot split axis 0", "Split", [X, ints(3, -1)], {"outputs": 2}),
        ("cannot split axis 1", "Split", [X], {"outputs": 2, "axis": 1, "opset": 13}),
        ("cannot join the shapes", "Concat", [X, counting(2, 4, 3)], {"axis": 0}),
        ("cannot join the shapes", "Concat", [X, counting(2)], {"axis": 0}),
        ("a count for each axis", "Tile", [X, ints(2)], {}),
        ("no multiple of 4", "DepthToSpace", [counting(1, 6, 1, 1)], {"blocksize": 2}),
        ("must be positive", "SpaceToDepth", [counting(1, 1, 2, 2)], {"blocksize": 0}),
    ],
)
def test_errors(message, op, inputs, attributes):
    refuses(message, op, inputs, **attributes)
