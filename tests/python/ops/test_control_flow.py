import threading

import numpy as np
import pytest
from onnx import TensorProto, helper

import ortolan
from movement_support import MAX, counting, ints, node, run, session
from ortolan import _core
from ortolan.cli.sessions import run_profiled
from support import assert_same
from two_engines import parse, session_of

X = counting(2, 3)
TYPES = {"i": TensorProto.INT64, "go": TensorProto.BOOL}


def graph(inputs, nodes, outputs):
    """Inputs are float32 tensors of any shape, except those in TYPES and a sequence named `list`."""

    def declare(name):
        if name == "list":
            return helper.make_tensor_sequence_value_info(name, TensorProto.INT64, None)
        return helper.make_tensor_value_info(name, TYPES.get(name, TensorProto.FLOAT), [] if name in TYPES else None)

    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    return helper.make_graph(nodes, "body", [declare(name) for name in inputs.split()], results)


def test_branches_may_differ_in_shape():
    then_branch = graph("", [node("Transpose", "x", "t")], "t")
    else_branch = graph("", [node("Reshape", "x flat", "e")], "e")
    nodes = [node("If", "c", "y", then_branch=then_branch, else_branch=else_branch), node("Shape", "y", "s")]
    model = session(nodes, {"x": X, "c": np.array([True])}, "y s", {"flat": ints(-1)})
    assert_same(model.run(None, {"x": X, "c": np.array([True])}), [X.T, ints(3, 2)])
    assert_same(model.run(None, {"x": X, "c": np.array([False])}), [X.ravel(), ints(6)])
    with pytest.raises(Exception, match=r"a condition must be one bool, got bool\[2\]"):
        model.run(None, {"x": X, "c": np.array([True, True])})


@pytest.mark.parametrize("trips", [-1, 0, 1, 2, 37])
def test_a_loop_carries_and_stacks(trips):
    nodes = [node("Concat", "v x", "longer", axis=0), node("Expand", "i pair", "both")]
    loop = node("Loop", "n _ x", "last numbers pairs", body=graph("i go v", nodes, "go longer i both"))
    nodes = [loop, node("Shape", "last", "s")]
    numbers = np.arange(trips)
    last = np.tile(X, (len(numbers) + 1, 1))
    results = run(nodes, {"x": X, "n": np.array(trips)}, "last s numbers pairs", {"pair": ints(2)})
    assert_same(results, [last, ints(*last.shape), numbers, np.stack([numbers, numbers], 1)])


@pytest.mark.parametrize(
    ("limit", "go", "trips"), [("_", True, 4), ("huge", True, 4), ("two", True, 2), ("_", False, 0)]
)
def test_a_loop_ends_at_its_condition_or_its_limit(limit, go, trips):
    loop = node("Loop", f"{limit} c", "y", body=graph("i go", [node("Less", "i three", "more")], "more i"))
    constants = {"huge": np.int64(MAX), "two": np.int64(2), "three": np.int64(3)}
    assert_same(run([loop], {"c": np.array(go)}, "y", constants), [np.arange(trips)])


def test_what_a_body_declares_shapes_its_counter_and_its_empty_results():
    body = graph("i go v", [], "go v i v")
    body.input[0].CopyFrom(helper.make_tensor_value_info("i", TensorProto.INT64, [1]))
    body.output[3].CopyFrom(helper.make_tensor_value_info("v", TensorProto.FLOAT, ["rows", 3]))
    nodes = [node("Loop", "n _ x", "last numbers all", body=body)]
    assert_same(run(nodes, {"n": np.array(2), "x": X}, "numbers all"), [ints(0, 1)[:, None], np.stack([X, X])])
    assert_same(run(nodes, {"n": np.array(0), "x": X}, "numbers all"), [ints()[:, None], counting(0, 0, 3)])


def test_a_loop_builds_a_long_sequence():
    """Copying the sequence on each trip would take minutes."""
    body = graph("i go list", [node("SequenceInsert", "list i", "longer")], "go longer")
    nodes = [node("SequenceEmpty", "", "empty", dtype=TensorProto.INT64), node("Loop", "n _ empty", "all", body=body)]
    nodes.append(node("ConcatFromSequence", "all", "y", axis=0, new_axis=1))
    assert_same(run(nodes, {"n": np.array(100_000)}, "y"), [np.arange(100_000)])


def test_an_endless_loop_can_be_stopped():
    model = session([node("Loop", "_ _ x", "y", body=graph("i go v", [], "go v"))], {"x": X}, "y")
    options = ortolan.RunOptions()
    threading.Timer(0.02, setattr, [options, "terminate", True]).start()
    with pytest.raises(Exception, match="stop|terminate"):
        model.run(None, {"x": X}, options)


def test_carried_values_may_swap_places():
    loop = node("Loop", "n _ x z", "p q", body=graph("i go a b", [], "go b a"))
    assert_same(run([loop], {"n": np.array(3), "x": X, "z": X[0]}, "p q"), [X[0], X])


def test_a_scan_output_cannot_change_its_shape():
    body = graph("i go v", [node("Concat", "v v", "longer", axis=0)], "go longer v")
    with pytest.raises(Exception, match=r"was float32\[2, 3\] and then float32\[4, 3\]"):
        run([node("Loop", "n _ x", "last all", body=body)], {"n": np.array(2), "x": X}, "all")


RUNNING_SUM = graph("sum item", [node("Add", "sum item", "next")], "next next")


@pytest.mark.parametrize(("input_axis", "output_axis"), [(0, 0), (1, -1), (-1, 1)])
@pytest.mark.parametrize(("read", "write"), [(0, 0), (1, 0), (0, 1)])
def test_scan(input_axis, output_axis, read, write):
    x = counting(2, 3, 4)
    sums = np.moveaxis(x, input_axis, 0)[:: 1 - 2 * read].cumsum(0)
    attributes = {"scan_input_axes": [input_axis], "scan_input_directions": [read]}
    attributes |= {"scan_output_axes": [output_axis], "scan_output_directions": [write]}
    nodes = [
        node("Scan", "zero x", "last y", body=RUNNING_SUM, num_scan_inputs=1, **attributes),
        node("Shape", "y", "s"),
    ]
    y = np.moveaxis(sums[:: 1 - 2 * write], 0, output_axis)
    assert_same(run(nodes, {"zero": 0 * sums[0], "x": x}, "last y s"), [sums[-1], y, ints(*y.shape)])


def test_scan_of_opset_8_pads_short_sequences():
    x, lengths = counting(3, 4, 2), ints(0, 4, 2)
    scan = node("Scan", "lengths zero x", "last y", body=RUNNING_SUM, num_scan_inputs=1, directions=[1])
    last, y = np.zeros((3, 2), np.float32), np.zeros_like(x)
    for item, length in enumerate(lengths):
        last[item], y[item, :length] = x[item, :length].sum(0), x[item, :length][::-1].cumsum(0)
    assert_same(run([scan], {"lengths": lengths, "zero": 0 * last, "x": x}, "last y", opset=8), [last, y])


def test_a_scan_of_no_steps():
    body = graph("sum item", [node("Add", "sum item", "next")], "next next")
    body.output[1].CopyFrom(helper.make_tensor_value_info("next", TensorProto.FLOAT, [3]))
    scan = node("Scan", "first x", "last y", body=body, num_scan_inputs=1, scan_output_axes=[1])
    assert_same(run([scan], {"first": X[1], "x": X[:0]}, "last y"), [X[1], counting(3, 0)])


def test_scan_checks_its_lengths():
    scan = node("Scan", "x z", "p q", body=RUNNING_SUM, num_scan_inputs=2)
    with pytest.raises(Exception, match="the scan inputs differ in length: 2 and 3"):
        run([scan], {"x": X, "z": X.T}, "p")


def test_sequence_map():
    body = graph("a b c", [node("Concat", "a b c", "joined", axis=0), node("Shape", "a", "shape")], "joined shape")
    nodes = [node("SequenceMap", "xs x zs", "ys shapes", body=body)]
    expected = [[np.concatenate([X, X, X]), np.concatenate([X[:1], X, X])], [ints(2, 3), ints(1, 3)]]
    assert_same(run(nodes, {"xs": [X, X[:1]], "x": X, "zs": [X, X]}, "ys shapes"), expected)
    with pytest.raises(Exception, match='the sequences "xs" and "zs" differ in length'):
        run(nodes, {"xs": [X], "x": X, "zs": [X, X]}, "ys")


PICK = "flat = Reshape(view, all)  y = Gather(flat, i)"
BODIES = {
    "Loop": f"""any = Loop(n, yes) <body = b (int64 i, bool go) => (bool more, float y) {{
        more = Identity(go)  {PICK} }}>""",
    "passed on": """last, any = Loop(n, yes, view) <body = b (int64 i, bool go, float[?,?] v) =>
        (bool more, float[?,?] same, float y) {
        more = Identity(go)  same = Identity(v)  flat = Reshape(v, all)  y = Gather(flat, i) }>""",
    "If": f"""any = Loop(n, yes) <body = b (int64 i, bool go) => (bool more, float z) {{ more = Identity(go)
        z = If(go) <then_branch = t () => (float y) {{ {PICK} }},
                    else_branch = e () => (float w) {{ w = Neg(x) }}> }}>""",
    "Scan": f"any = Scan(places) <num_scan_inputs = 1, body = b (int64 i) => (float y) {{ {PICK} }}>",
    "SequenceMap": f"""list = SplitToSequence<keepdims=0>(places)
        picked = SequenceMap(list) <body = b (int64 i) => (float y) {{ {PICK} }}>
        any = ConcatFromSequence<axis=0, new_axis=1>(picked)""",
}


@pytest.mark.parametrize("level", [0, 99])
@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_an_outer_view_is_not_copied_on_each_trip(body, level, dtype):
    text = f"g (float[?,?] x, int64 n, int64[?] places) => (float any) {{ view = Transpose(x)  {BODIES[body]} }}"
    model = session_of(ortolan, parse(text.replace("float", dtype), yes=True, all=ints(-1)), level)
    x = counting(40, 50, dtype=np.float16 if dtype == "float16" else np.float32)
    feeds = {"x": x, "n": np.array(30), "places": np.arange(30)}
    for _ in range(2):
        profile = _core.Profile()
        profile.wants_blocks = True
        run_profiled(model, feeds, profile)
        assert 1 <= sum(size >= x.nbytes for _, _, size, _, _ in profile.blocks()) <= 3
    assert_same(model.run(None, feeds), [x.T.ravel()[:30]])
