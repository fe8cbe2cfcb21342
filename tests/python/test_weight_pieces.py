"""A large matrix or filter is read and packed a piece at a time, which changes nothing but the peak of memory."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ortolan
from large_matrices import (
    FORMS,
    dictionaries,
    floats,
    look_up,
    model_of,
    product,
    through,
    tied,
    tied_to_the_matrix,
    with_lists,
    with_sparse_weights,
)
from load_peaks import check_peak
from support import assert_same, build_model, check_node, describe, load, peer, randn, run_node


@pytest.mark.parametrize("form", FORMS)
def test_pieces_give_the_bits_of_the_whole(form):
    model, feeds = model_of(form, 6 if form.startswith("nearly tied") else 3.5)
    in_pieces = ortolan.InferenceSession(model.SerializeToString()).run(None, feeds)
    # Initializers that the caller supplies are in memory already, and so are packed whole.
    options, lent = ortolan.SessionOptions(), []
    for tensor in model.graph.initializer:
        lent.append(ortolan.OrtValue.ortvalue_from_numpy(numpy_helper.to_array(tensor)))
        options.add_initializer(tensor.name, lent[-1])
    assert_same(in_pieces, ortolan.InferenceSession(model.SerializeToString(), options).run(None, feeds), 0, 0)


def random_node(rng, shape):
    """A node on constants, as its operator, its other inputs (None for the weights again) and its attributes."""
    axis = int(rng.integers(2))
    along = np.where(np.arange(2) == axis, shape, 1)
    start, end = sorted(rng.integers(0, shape[axis] // 8 + 1, 2) + np.array([0, shape[axis] * 7 // 8 + 1]))
    ends = [end, start, axis, -1] if rng.random() < 0.3 else [start, end, axis, rng.choice([1, 1, 2])]
    choices = [
        ("Transpose", [], {}),
        ("Neg", [], {}),
        ("Add", [None], {}),
        ("Sub", [randn(*along)], {}),
        ("Mul", [randn(shape[1])], {}),
        ("Clip", [np.float32(-2), np.float32(3)], {}),
        ("Slice", [np.array([number]) for number in ends], {}),
        ("Concat", [randn(*np.where(along == 1, shape, rng.choice([0, 1, 7])))], {"axis": axis - 2}),
        ("Concat", [None], {"axis": axis}),
        ("Gather", [np.array([rng.integers(-shape[axis], shape[axis])])], {"axis": axis}),
        ("Gather", [np.arange(start, end) - rng.choice([0, shape[axis]])], {"axis": axis}),
        ("Gather", [np.roll(np.arange(start, end), 1)], {"axis": axis}),
        ("ReduceMax", [np.array([axis])], {}),
        ("Reshape", [np.array(shape[::-1])], {}),
        ("CumSum", [np.array(axis)], {}),
    ]
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("seed", range(120))
def test_any_chain_of_nodes_on_weights_gives_the_bits_of_a_run(seed):
    rng = np.random.default_rng(seed)
    value = randn(*[(700, 900), (3, 200_001), (200_001, 3)][seed % 3])
    nodes, constants = [], {"v0": value}
    for step in range(rng.integers(1, 5)):
        op, others, attributes = random_node(rng, value.shape)
        names = [f"v{step}" if other is None else f"c{step}_{i}" for i, other in enumerate(others)]
        constants |= {name: other for name, other in zip(names, others, strict=True) if other is not None}
        nodes.append(helper.make_node(op, [f"v{step}", *names], [f"v{step + 1}"], **attributes))
        feeds = {"v0": constants["v0"]}
        rest = {name: array for name, array in constants.items() if name != "v0"}
        [value] = load(build_model(nodes, [describe("v0", feeds["v0"])], [f"v{step + 1}"], rest)).run(None, feeds)
        if value.size == 0:
            break
    folded = build_model(nodes, [], [f"v{step + 1}"], constants)
    np.testing.assert_array_equal(ortolan.InferenceSession(folded.SerializeToString()).run(None, {})[0], value)


def test_weights_that_are_used_again_and_again_are_not_read_for_each_use():
    nodes = []
    for step in range(0, 8, 2):
        nodes.append(helper.make_node("Concat", [f"v{step}"] * 250, [f"v{step + 1}"], axis=1))
        nodes.append(helper.make_node("MatMul", [f"v{step + 1}", "mean"], [f"v{step + 2}"]))
    constants = {"v0": np.ones((4096, 1), np.float32), "mean": np.eye(250, 1, dtype=np.float32)}
    model = build_model(nodes, [], ["v8"], constants)
    np.testing.assert_array_equal(ortolan.InferenceSession(model.SerializeToString()).run(None, {})[0], constants["v0"])


def test_a_table_that_differs_from_the_matrix_in_its_last_element_is_not_tied():
    nodes, constants, feeds = tied(512, 1536, copied=True, change=1)
    model = build_model(nodes, [describe("ids", feeds["ids"])], ["x", "y"], constants)
    entries, _ = ortolan.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert np.array_equal(entries, constants["table"][feeds["ids"]])


@pytest.mark.parametrize("change", [0, 1])
@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_table_that_is_stored_transposed_keeps_its_own_entries(change, precision):
    nodes, constants, feeds = tied_to_the_matrix(512, 1536, change)
    model = build_model(nodes, [describe("ids", feeds["ids"])], ["x", "y"], constants)
    options = ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.precision", precision)
    entries, _ = ortolan.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    assert np.array_equal(entries, constants["copy"].T[feeds["ids"]])


def test_subnormals_are_flushed_in_a_piece_that_has_nothing_else():
    weights = np.full((1024, 768), 1e-40, np.float32)
    weights[-1, -1] = 1
    nodes, constants, _ = product(weights)
    x = np.eye(1, 1024, dtype=np.float32)
    model = build_model(nodes, [describe("x", x)], ["y"], constants)
    assert not ortolan.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0].any()


@pytest.mark.parametrize("form", ["float32", "float16", "int8", "int4 in odd rows"])
def test_weights_in_a_list_are_read_as_raw_data_is(form):
    model, feeds = model_of(form, 2.5)
    expected = load(model).run(None, feeds)
    assert_same(load(with_lists(model)).run(None, feeds), expected, 0, 0)


@pytest.mark.parametrize("by_axis", [False, True])
@pytest.mark.parametrize(
    "order", [slice(None), slice(None, None, -1), np.random.default_rng(0).permutation(1024 * 128)]
)
def test_sparse_weights_give_the_bits_of_dense_ones(order, by_axis):
    def model_with(weights):
        nodes, constants, feeds = product(weights)
        return build_model(nodes, [describe("x", feeds["x"])], ["y"], constants), feeds

    model, feeds = model_with(randn(1024, 7 * 128))
    model, dense = with_sparse_weights(model, order, by_axis)
    assert_same(load(model).run(None, feeds), load(model_with(dense)[0]).run(None, feeds), 0, 0)


def test_the_last_index_of_sparse_weights_is_checked_at_load():
    model, _ = with_sparse_weights(
        build_model([helper.make_node("Neg", ["w"], ["y"])], [], ["y"], {"w": randn(70_001)})
    )
    model.graph.sparse_initializer[0].dims[0] -= 1
    with pytest.raises(Exception, match='sparse tensor "w": its index 70000 is outside'):
        load(model)


@pytest.mark.parametrize("op", dictionaries(4))
def test_long_dictionaries(op):
    inputs, attributes = dictionaries(10_000)[op]
    check_node(op, inputs, against=peer, opset=21, opsets={"ai.onnx.ml": 3}, **attributes)


@pytest.mark.parametrize("keys", [np.arange(10_000), np.arange(10_000) * 1000, np.arange(10_000).astype(bytes)])
def test_an_old_label_encoder_takes_the_first_of_equal_keys_in_a_long_list(keys):
    name = "keys_int64s" if keys.dtype == np.int64 else "keys_strings"
    x = keys[:2] if keys.dtype == np.int64 else keys[:2].astype(str).astype(object)
    attributes = {name: [*keys.tolist(), keys[1].item()], "values_int64s": range(10_001)}
    assert run_node("ai.onnx.ml:LabelEncoder", [x], opsets={"ai.onnx.ml": 2}, **attributes)[0].tolist() == [0, 1]


def test_long_lists_with_a_number_for_each_feature():
    x, options = randn(3, 5000), {"against": peer, "opset": 21, "opsets": {"ai.onnx.ml": 3}}
    check_node("ai.onnx.ml:Scaler", [x], offset=x[0].tolist(), scale=x[1].tolist(), **options)
    check_node("ai.onnx.ml:Imputer", [np.round(x)], imputed_value_floats=x[0].tolist(), **options)


def constant_in_list(array):
    return with_lists(build_model([helper.make_node("Identity", ["w"], ["y"])], [], ["y"], {"w": array}))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64, np.float64])
@pytest.mark.parametrize("from_file", [False, True])
def test_a_long_list_of_any_type(dtype, from_file, tmp_path):
    rng = np.random.default_rng(0)
    # Integers of every length, so that they straddle any boundary.
    array = (rng.integers(-(2**63), 2**63, 50_001) >> rng.integers(0, 64, 50_001)).astype(dtype)
    model = constant_in_list(array).SerializeToString()
    (tmp_path / "model.onnx").write_bytes(model)
    session = ortolan.InferenceSession(tmp_path / "model.onnx" if from_file else model)
    np.testing.assert_array_equal(session.run(None, {})[0], array, strict=True)


@pytest.mark.parametrize("size", [0, 1, 29_999, 30_001, 10**12])
def test_a_long_list_of_integers_must_have_the_size_of_its_tensor(size):
    model = constant_in_list(np.arange(30_000, dtype=np.int32))
    model.graph.initializer[0].dims[0] = size
    with pytest.raises(Exception, match=f'tensor "w": its size.* needs {size} integers, but it has'):
        load(model)


@pytest.mark.parametrize("damage", [slice(-1, None), slice(100, 120), slice(100, 40_000)])
def test_a_long_list_with_an_endless_integer_is_refused(damage):
    model = constant_in_list(np.full(50_000, 5, np.int32)).SerializeToString()
    damaged = np.full(50_000, 5, np.uint8)
    damaged[damage] |= 0x80
    with pytest.raises(Exception, match='tensor "w": .*integers'):
        ortolan.InferenceSession(model.replace(b"\5" * 50_000, damaged.tobytes()))


@pytest.mark.parametrize("form", ["transposed", "int8", "tied in 4 bits", "3 by 3 filter", "transposed table"])
def test_a_model_of_one_matrix_peaks_little_above_its_steady_size(form, tmp_path):
    check_peak(model_of(form, 40)[0], tmp_path)


@pytest.mark.parametrize("form", ["float32", "3 by 3 filter"])
def test_a_layer_that_is_stored_twice_is_never_held_twice(form, tmp_path):
    doubled = model_of(form, 40)[0]
    doubled.graph.MergeFrom(onnx.compose.add_prefix(doubled, "second_").graph)
    check_peak(doubled, tmp_path)


def test_a_table_that_is_stored_twice_is_never_held_twice(tmp_path):
    nodes = [helper.make_node("Gather", [name, f"{name}_ids"], [f"{name}_rows"]) for name in "ab"]
    inputs = [describe(f"{name}_ids", np.array([0])) for name in "ab"]
    check_peak(build_model(nodes, inputs, ["a_rows", "b_rows"], dict.fromkeys("ab", floats(3200, 3200))), tmp_path)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 2, 1)])
@pytest.mark.parametrize("shape", [(40, 30, 500), (2, 3, 100_000)])
def test_tables_that_differ_in_one_bit_are_not_confused(shape, order):
    sessions = []
    for place in [None, 0, 299_999, -1, None, -1]:
        table = floats(*shape)
        if place is not None:
            table.view(np.uint32).flat[place] ^= 1
        nodes, constants, _ = through(look_up(table), helper.make_node("Transpose", ["given"], ["w"], perm=order))
        feeds = {"ids": np.arange(shape[order[0]])}
        model = build_model(nodes, [describe("ids", feeds["ids"])], ["y"], constants)
        sessions.append(ortolan.InferenceSession(model.SerializeToString()))
        assert sessions[-1].run(None, feeds)[0].tobytes() == table.transpose(order).tobytes()


@pytest.mark.parametrize("value", [np.bool_(True), np.int8(-3), np.float16(0.5), np.float32(-0.0), np.int64(2**40)])
def test_a_large_fill_is_the_same_whole_and_in_pieces(value):
    fill = helper.make_node("ConstantOfShape", ["shape"], ["whole"], value=numpy_helper.from_array(value[None]))
    nodes = [fill, helper.make_node("Transpose", ["whole"], ["turned"])]
    model = build_model(nodes, [], ["whole", "turned"], {"shape": np.array([700, 900])})
    whole, turned = ortolan.InferenceSession(model.SerializeToString()).run(None, {})
    assert (whole.shape, turned.shape) == ((700, 900), (900, 700))
    assert whole.tobytes() == turned.tobytes() == value.tobytes() * (700 * 900)
