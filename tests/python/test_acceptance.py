"""What onnxruntime accepts, Ortolan accepts."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import ortolan
from movement_support import counting, ints
from support import assert_same
from two_engines import LEVELS, assert_agree, parse, session_of


@pytest.mark.parametrize("rate", [np.float32([2]), np.float32([[2]]), [2.0]])
def test_a_scalar_input_takes_one_element(rate):
    model = parse("g (float[2,3] x, float rate) => (float[2,3] y) { y = Mul(x, rate) }")
    assert_agree(model, x=counting(2, 3), rate=rate)


@pytest.mark.parametrize("size", [0, 2])
def test_a_scalar_input_takes_no_other_number_of_elements(size):
    session = session_of(ortolan, parse("g (float x) => (float y) { y = Neg(x) }"))
    with pytest.raises(ortolan.InvalidArgument, match="wants rank 0"):
        session.run(None, {"x": counting(size)})


@pytest.mark.parametrize(
    ("element", "values"),
    [("int64", [1.5, -2.7]), ("bool", [2, 0]), ("float", ["1", "2.5"]), ("float", [None, 1]), ("uint8", [True, 7.0])],
)
def test_lists_are_converted(element, values):
    assert_agree(parse(f"g ({element}[2] x) => ({element}[2] y) {{ y = Identity(x) }}"), x=values)


@pytest.mark.parametrize("join", ["Concat<axis=2>(a, b)", "ConcatFromSequence<axis=2>(both)"])
@pytest.mark.parametrize("empty", [(1, 2, 0, 4), (0, 0, 0, 0), (5, 1, 0, 9)])
@pytest.mark.parametrize("side", [0, 1])
def test_an_empty_part_may_have_any_other_sizes(join, empty, side):
    """The rank and the axis are those of a key-value cache. Sizes that are read from the result are the true ones."""
    graph = f"""g (float[?,?,?,?] a, float[?,?,?,?] b) => (float any, int64[4] sizes) {{
        both = SequenceConstruct(a, b)  any = {join}  sizes = Shape(any) }}"""
    parts = [counting(3, 2, 5, 4)]
    parts.insert(side, counting(*empty))
    assert_agree(parse(graph), a=parts[0], b=parts[1])


def test_an_empty_part_of_fixed_sizes_does_not_decide_those_of_the_result():
    graph = """g (float[1,2,?,4] past, float[?,2,?,4] x) => (float any, int64[4] sizes) {
        any = Concat<axis=2>(past, x)  sizes = Shape(any) }"""
    assert_agree(parse(graph), past=counting(1, 2, 0, 4), x=counting(3, 2, 5, 4))
    assert_agree(parse(graph), past=counting(1, 2, 3, 4), x=counting(3, 2, 0, 4))
    assert_agree(parse(graph), past=counting(1, 2, 0, 4), x=counting(3, 2, 0, 4))


def test_an_empty_part_that_would_leave_a_gap_is_refused():
    session = session_of(ortolan, parse("g (float[?,?] a, float[?,?] b) => (float any) { any = Concat<axis=1>(a, b) }"))
    with pytest.raises(ortolan.InvalidArgument, match="cannot join"):
        session.run(None, {"a": counting(0, 5), "b": counting(3, 2)})


@pytest.mark.parametrize("row", ["w", "4"])
@pytest.mark.parametrize("count", [0, 3])
def test_a_loop_without_trips_joins_other_results(row, count):
    graph = f"""g (float[n,w] found, float[m,w] kept) => (float[?,?] rows, float[?,?] y) {{
        shape = Shape(found)  count = Gather(shape, zero)
        rows = Loop(count, yes) <body = b (int64 i, bool go) => (bool more, float[{row}] row) {{
            more = Identity(go)  one = Gather(found, i)  row = Neg(one) }}>
        y = Concat<axis=0>(kept, rows) }}"""
    assert_agree(parse(graph, zero=np.int64(0), yes=np.True_), found=counting(count, 4), kept=counting(2, 4))


@pytest.mark.parametrize("target", ["n, two", "two, one, n", "one, n, two", "m, two", "m"])
@pytest.mark.parametrize("count", [0, 3])
def test_a_computed_size_of_0_reshapes_an_empty_tensor(target, count):
    """By the letter of the standard, that 0 would stand for the size of the input's own axis."""
    graph = f"""g (float[2,?] x, float[?] other) => (float any) {{
        sizes = Shape(x)  columns = Gather(sizes, second)  n = Unsqueeze(columns, axes)
        others = Shape(other)  length = Gather(others, first)  m = Unsqueeze(length, axes)
        target = Concat<axis=0>({target})  any = Reshape(x, target) }}"""
    model = parse(graph, first=np.int64(0), second=np.int64(1), axes=ints(0), one=ints(1), two=ints(2))
    assert_agree(model, x=counting(2, count), other=counting(2 * count if target == "m" else count))


@pytest.mark.parametrize("level", LEVELS)
def test_an_empty_sequence_is_folded_and_unfolded_as_in_pytorch(level):
    graph = """g (float[b,t,4] x) => (float any, int64[3] sizes) { rows = Reshape(x, flat)
        outer = Shape<end=2>(x)  target = Concat<axis=0>(outer, four)  any = Reshape(rows, target)
        sizes = Shape(any) }"""
    session = session_of(ortolan, parse(graph, flat=ints(-1, 4), four=ints(4)), level)
    assert_same(session.run(None, {"x": counting(3, 0, 4)}), [counting(3, 0, 4), ints(3, 0, 4)])


def test_a_sparse_matrix_multiplies_a_dense_one():
    graph = """g (float[2,3] a, float[3,4] b) => (float[2,4] y) {
        y = com.microsoft.SparseToDenseMatMul<alpha=2.0>(a, b) }"""
    model = parse(graph)
    model.graph.input[0].CopyFrom(helper.make_sparse_tensor_value_info("a", 1, [2, 3]))

    def product(engine):
        device = engine.OrtDevice.make("cpu", 0)
        a = engine.SparseTensor.sparse_coo_from_numpy(ints(2, 3), np.float32([5, 7]), ints([0, 1], [1, 2]), device)
        feeds = {
            "a": engine.OrtValue.ort_value_from_sparse_tensor(a),
            "b": engine.OrtValue.ortvalue_from_numpy(counting(3, 4)),
        }
        return session_of(engine, model).run_with_ort_values(["y"], feeds)[0].numpy().copy()

    assert_same(product(ortolan), product(onnxruntime))


@pytest.mark.parametrize("level", LEVELS)
def test_outputs_have_the_inferred_shapes(level):
    graph = """g (float[n,4] x, float[?,4] unnamed, float[m,4] other, float[n,4] twin) => (
        float any0, float any1, float any2, float any3, float any4, float any5, int64 any6,
        float[a,b] named, float[?,?] free, float[7,4] fixed, float[?,5] wrong_size, float[?] wrong_rank) {
        any0 = Neg(x)  any1 = Neg(unnamed)  any2 = Concat<axis=0>(x, x)  any3 = Add(x, other)  any4 = Add(x, twin)
        any5 = Transpose(x)  any6 = NonZero(x)
        named = Abs(x)  free = Relu(x)  fixed = Cos(x)  wrong_size = Exp(x)  wrong_rank = Sin(x) }"""
    actual, expected = (session_of(engine, parse(graph), level).get_outputs() for engine in (ortolan, onnxruntime))
    assert {port.name: port.shape for port in actual} == {port.name: port.shape for port in expected}


def bind_and_run(session, feeds):
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("any")
    session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda session: session.run(None, {"x": counting(4)}),
        lambda session: session.run(None, {"x": counting(4), "sizes": ints(3, 3)}),
        lambda session: session.run(None, {"x": counting(4), "sizes": [2**70, 1]}),
        lambda session: session.run(None, {"x": counting(2, 2), "sizes": ints(2, 2)}),
        lambda session: bind_and_run(session, {"x": counting(4), "sizes": ints(3, 3)}),
    ],
)
def test_the_clause_that_catches_a_mistake_on_onnxruntime_catches_it_here(mistake):
    model = parse("g (float[n] x, int64[2] sizes) => (float any) { any = Reshape(x, sizes) }")
    with pytest.raises(Exception, match=r"\w") as caught:
        mistake(session_of(onnxruntime, model))
    with pytest.raises(getattr(ortolan, caught.type.__name__, caught.type)):
        mistake(session_of(ortolan, model))
