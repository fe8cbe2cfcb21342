"""What the tests of operators that move data share."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from support import NEWEST_OPSET, Const, assert_same, build_model, describe, load, reference, run_node, single_node

# One of each size in memory, and those that are special in a file.
TYPES = [np.bool_, np.int8, ml_dtypes.int4, ml_dtypes.bfloat16, np.float32, np.int64, np.complex128, object]
MAX, MIN = np.iinfo(np.int64).max, np.iinfo(np.int64).min


def ints(*values):
    return np.array(values, np.int64)


def counting(*shape, dtype=np.float32):
    numbers = np.arange(np.prod(shape, dtype=np.int64)).reshape(shape)
    if dtype is object:
        return np.vectorize(lambda number: f"a string too long to be held in place, {number}", [object])(numbers)
    return (numbers % 3 == 0 if dtype is np.bool_ else numbers % 7 if dtype is ml_dtypes.int4 else numbers).astype(
        dtype
    )


def check(op, inputs, expected=reference, **options):
    """Compares exactly. Sizes are fixed and free, the later inputs fed and constant, and the first dense and a view."""
    model, feeds = single_node(op, inputs, **options)
    expected = expected(model, feeds) if callable(expected) else expected
    fixed = [inputs[0], *(x if x is None or isinstance(x, Const) else Const(x) for x in inputs[1:])]
    for variant in (inputs, fixed):
        for free in (False, True):
            assert_same(run_node(op, variant, free=free, **options), expected, 0, 0)
    first = feeds.get("in0")
    if isinstance(first, np.ndarray) and first.ndim > 2:
        feeds["in0_moved"] = np.ascontiguousarray(np.moveaxis(feeds.pop("in0"), 1, -1))
        model.graph.input[0].CopyFrom(describe("in0_moved", feeds["in0_moved"]))
        order = [0, first.ndim - 1, *range(1, first.ndim - 1)]
        model.graph.node.insert(0, helper.make_node("Transpose", ["in0_moved"], ["in0"], perm=order))
        assert_same(load(model).run(None, feeds), expected, 0, 0)


def refuses(message, op, inputs, **options):
    with pytest.raises(Exception, match=message):
        run_node(op, inputs, free=True, **options)


def node(op, inputs, outputs, **attributes):
    """Names are separated by spaces, and _ leaves one out."""
    inputs, outputs = (["" if name == "_" else name for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def session(nodes, feeds, outputs, constants=None, opset=NEWEST_OPSET):
    """For feeds of these types and ranks, and of any size."""
    inputs = [describe(name, value, free=True) for name, value in feeds.items()]
    return load(build_model(nodes, inputs, outputs.split(), constants, opset))


def run(nodes, feeds, outputs, constants=None, opset=NEWEST_OPSET):
    return session(nodes, feeds, outputs, constants, opset).run(None, feeds)
