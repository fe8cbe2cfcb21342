import numpy as np
import pytest

from movement_support import counting, ints, node, refuses, run
from support import assert_same, run_node

ITEMS = [counting(2, 3) + 10 * i for i in range(3)]
X = counting(2, 5)


def test_building_and_reading():
    assert_same(run_node("SequenceConstruct", ITEMS), [ITEMS])
    assert_same(run_node("SequenceLength", [ITEMS]), [np.int64(3)])
    assert_same(run_node("SequenceAt", [ITEMS, np.int32(-1)]), [ITEMS[2]])
    assert_same(run_node("SequenceErase", [ITEMS]), [ITEMS[:2]])
    assert_same(run_node("SequenceErase", [ITEMS, np.int64(-3)]), [ITEMS[1:]])
    for position in (-3, -1, 0, 3):
        expected = [*ITEMS[:position], X, *ITEMS[position:]]
        assert_same(run_node("SequenceInsert", [ITEMS, X, np.int64(position)]), [expected])


def test_a_sequence_that_is_still_needed_stays_as_it_was():
    nodes = [node("SequenceEmpty", "", "a"), node("SequenceInsert", "a x", "b"), node("SequenceInsert", "b x", "c")]
    nodes.append(node("SequenceErase", "c", "d"))
    assert_same(run(nodes, {"x": X}, "a b c d"), [[], [X], [X, X], [X]])


def test_splitting():
    assert_same(run_node("SplitToSequence", [X]), [[X[:1], X[1:]]])
    assert_same(run_node("SplitToSequence", [X], axis=-1, keepdims=0), [list(X.T)])
    assert_same(run_node("SplitToSequence", [X, np.int32(2)], axis=1, keepdims=0), [np.split(X, [2, 4], 1)])
    assert_same(run_node("SplitToSequence", [X, ints(4, 0, 1)], axis=1), [np.split(X, [4, 4], 1)])
    assert_same(run_node("SplitToSequence", [counting(0)]), [[]])


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_joining(axis):
    assert_same(run_node("ConcatFromSequence", [ITEMS], axis=axis), [np.concatenate(ITEMS, axis)])
    assert_same(run_node("ConcatFromSequence", [ITEMS], axis=axis, new_axis=1), [np.stack(ITEMS, axis)])


def test_optionals():
    nodes = [node("Optional", "x", "some"), node("Optional", "", "none"), node("OptionalGetElement", "some", "y")]
    nodes += [node("OptionalHasElement", name, f"has{i}") for i, name in enumerate(["some", "none", "_"])]
    for x in (X, ITEMS):
        assert_same(run(nodes, {"x": x}, "y none has0 has1 has2"), [x, None, True, False, False])
    with pytest.raises(Exception, match='the optional "none" has no value'):
        run([*nodes, node("OptionalGetElement", "none", "z")], {"x": X}, "z")


def test_errors():
    refuses(r'index 3 is outside 0\.\.2 of "in0"', "SequenceAt", [ITEMS, np.int64(3)])
    refuses(r"position 4 is outside -3\.\.3", "SequenceInsert", [ITEMS, X, np.int64(4)])
    refuses("a sequence of float32 cannot hold int64", "SequenceInsert", [ITEMS, ints(1)])
    refuses("needs a sequence", "SequenceLength", [X])
    refuses("must be positive", "SplitToSequence", [X, np.int64(0)])
    refuses("cannot split axis 0", "SplitToSequence", [X, ints(1)])
    refuses("exceed the limit", "SplitToSequence", [np.zeros((2**40, 0), np.float32)])
    refuses("cannot join", "ConcatFromSequence", [[X, ITEMS[0]]], axis=0)
