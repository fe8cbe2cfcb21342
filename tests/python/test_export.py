"""A model that optimized_model_filepath wrote gives the answers of the original, here and in onnxruntime."""

import resource

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ortolan
from formulas import Formula
from support import assert_same, build_model, describe, load, peer, randn

ENTRY = "session.optimized_model_external_initializers_"


def save(source, path, level=ortolan.GraphOptimizationLevel.ORT_ENABLE_ALL, **entries):
    options = ortolan.SessionOptions(optimized_model_filepath=path, graph_optimization_level=level)
    for key, value in entries.items():
        options.add_session_config_entry(ENTRY + key, value)
    ortolan.InferenceSession(source, options)


def exported(model, folder, **options):
    save(model, folder / "optimized.onnx", **options)
    return onnx.load(folder / "optimized.onnx")


def parse(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_constants_are_folded_and_dead_nodes_dropped(tmp_path):
    graph = Formula(opset=11)
    x = graph.input(randn(3, 4))
    x.Neg()
    model = graph.model(x @ graph.op("Abs", randn(4, 4)).Sqrt())
    saved = exported(model, tmp_path)
    assert ([node.op_type for node in saved.graph.node], saved.opset_import[0].version) == (["MatMul"], 11)
    assert_same(peer(saved, graph.feeds), peer(model, graph.feeds))


@pytest.mark.parametrize("trips", [0, 3])
def test_subgraph_in_a_function_called_twice(tmp_path, trips):
    x = randn(2)
    inputs = [describe("i", np.int64(0)), describe("go", np.True_)]
    nodes = [helper.make_node("Identity", ["go"], ["more"]), helper.make_node("Neg", ["x"], ["row"])]
    body = helper.make_graph(nodes, "body", inputs, [describe("more", np.True_), describe("row", x)])
    loop = helper.make_node("Loop", ["n", ""], ["y"], body=body)
    function = helper.make_function("local", "Rows", ["n", "x"], ["y"], [loop], [helper.make_opsetid("", 21)])
    calls = [helper.make_node("Rows", ["n", name], [f"{name}_rows"], domain="local") for name in "ab"]
    feeds = {"n": np.array(trips), "a": x, "b": 2 * x}
    declared = [describe(*feed) for feed in feeds.items()]
    model = build_model(calls, declared, ["a_rows", "b_rows"], opset=21, opsets={"local": 1}, functions=[function])
    saved, expected = exported(model, tmp_path), [np.tile(-row, (trips, 1)) for row in (x, 2 * x)]
    assert_same(load(saved).run(None, feeds), expected)
    assert_same(peer(saved, feeds), expected)


@pytest.mark.parametrize("element", [TensorProto.INT4, TensorProto.UINT2, TensorProto.FLOAT6E2M3, TensorProto.BFLOAT16])
def test_narrow_constants(tmp_path, element):
    array = np.array([1, 0, 3, 2, 1]).astype(helper.tensor_dtype_to_np_dtype(element))
    saved = exported(build_model([], [], ["y"], {"y": array}), tmp_path)
    assert_same(onnx.numpy_helper.to_array(saved.graph.initializer[0]), array, rtol=0, atol=0)


@pytest.mark.parametrize("level", list(ortolan.GraphOptimizationLevel))
@pytest.mark.parametrize(
    ("element", "nodes"),
    [
        (TensorProto.INT8, "v = DequantizeLinear(w, scale)"),
        (TensorProto.INT4, "v = DequantizeLinear(w, scale)"),
        (TensorProto.FLOAT8E4M3FN, "v = DequantizeLinear(w, scale)"),
        (TensorProto.INT32, "v = DequantizeLinear(w, scale)"),
        (TensorProto.UINT16, "v = com.microsoft.DequantizeLinear(w, scale)"),
        (TensorProto.UINT8, "d = DequantizeLinear(w, scale)  v = Transpose(d)"),
        (TensorProto.INT8, "t = Transpose(w)  v = DequantizeLinear(t, scale)"),
        (TensorProto.FLOAT, "q = QuantizeLinear(w, scale)  v = DequantizeLinear(q, scale)"),
        (TensorProto.INT8, "c = Cast<to=1>(w)  v = Mul(c, scale)"),
        (TensorProto.FLOAT16, "v = Cast<to=1>(w)"),
    ],
)
def test_weights_stay_narrow(tmp_path, element, nodes, level):
    weights = np.abs(randn(64, 64) * 2).clip(0, 7).astype(helper.tensor_dtype_to_np_dtype(element))
    model = parse(
        f"g (float[2, 64] x) => (float[2, 64] y) {{ {nodes}  y = MatMul(x, v) }}", w=weights, scale=np.float32(0.5)
    )
    saved, feeds = exported(model, tmp_path, level=level), {"x": randn(2, 64)}
    assert saved.ByteSize() < model.ByteSize() + 200
    assert ("DequantizeLinear" in [node.op_type for node in saved.graph.node]) == ("DequantizeLinear" in nodes)
    assert_same(peer(saved, feeds), peer(model, feeds))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("last", "folded"), [("Abs(b)", True), ("MatMul(b, w)", False)])
def test_a_table_is_transposed_unless_it_would_be_saved_twice(tmp_path, last, folded, dtype):
    nodes = f"t = Transpose(w)  root = Sqrt(two)  a = MatMul(x, t)  b = Mul(a, root)  y = {last}"
    kind = "float" if dtype is np.float32 else "float16"
    model = parse(f"g ({kind}[2, 64] x) => ({kind}[2, 64] y) {{ {nodes} }}", w=randn(64, 64, dtype=dtype), two=dtype(2))
    saved, feeds = exported(model, tmp_path), {"x": randn(2, 64, dtype=dtype)}
    onnx.checker.check_model(saved, full_check=True)
    assert ("Transpose" not in [node.op_type for node in saved.graph.node]) == folded
    assert_same(peer(saved, feeds), peer(model, feeds), rtol=2e-3)


def weights_everywhere():
    """Of 256 bytes in the main graph, and of 1,024 as an input's default, in a Constant of a branch, and in 4 bits."""
    numbers = ", ".join(map(str, range(256)))
    return parse(
        f"""g (float[4, 64] x, bool go, float[4, 64] default) => (float[4, 64] y) {{
            b = If(go) <then_branch = t () => (float[4, 64] p) {{
                            k = Constant<value=float[4, 64] {{{numbers}}}>()  p = Mul(x, k) }},
                        else_branch = e () => (float[4, 64] q) {{ q = Abs(x) }}>
            d = DequantizeLinear(nibbles, scale)  m = MatMul(x, d)  n = ReduceSum(m)
            y = Sum(b, default, small, n) }}""",
        default=randn(4, 64),
        small=randn(64),
        nibbles=randn(64, 32).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4)),
        scale=np.float32(0.5),
    )


def assert_runs_like(path, model):
    import onnxruntime

    feeds = {"x": randn(4, 64), "go": np.array(True)}
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for session in (ortolan.InferenceSession(path), onnxruntime.InferenceSession(path, plain)):
        assert_same(session.run(None, feeds), peer(model, feeds), atol=1e-4)


@pytest.mark.parametrize("location", ["weights.bin", "inner/wéights"])
@pytest.mark.parametrize(("least", "size"), [("", 3072), ("256", 3328), ("1025", None)])
def test_external_data(tmp_path, location, least, size):
    (tmp_path / "inner").mkdir()
    save(weights_everywhere(), tmp_path / "saved.onnx", file_name=location, min_size_in_bytes=least)
    assert ((tmp_path / location).stat().st_size if (tmp_path / location).exists() else None) == size
    assert_runs_like(tmp_path / "saved.onnx", weights_everywhere())


@pytest.fixture
def original(tmp_path):
    onnx.save(weights_everywhere(), tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "model.onnx"


def test_a_model_and_its_data_are_replaced_in_place(original):
    save(original, original, file_name="weights.bin", min_size_in_bytes="0")
    assert_runs_like(original, weights_everywhere())


@pytest.mark.parametrize(
    ("name", "entries", "message"),
    [
        ("saved.onnx", {"file_name": "./weights.bin"}, "which the original model needs"),
        ("saved.onnx", {"file_name": "model.onnx"}, "which the original model needs"),
        ("weights.bin", {}, "which the original model needs"),
        ("saved.onnx", {"file_name": "./saved.onnx"}, "the model itself"),
        ("saved.onnx", {"file_name": "../data"}, "outside the model's folder"),
        ("model.onnx", {"file_name": "absent/data"}, "absent/data.*No such file"),
        ("saved.onnx", {"file_name": "data", "min_size_in_bytes": "-1"}, "must be a number of bytes"),
        ("saved.onnx", {"file_name": "data", "min_size_in_bytes": "1k"}, "must be a number of bytes"),
    ],
)
def test_a_mistake_changes_no_file(original, name, entries, message):
    before = contents(original.parent)
    with pytest.raises(ortolan.Error, match=message):
        save(original, original.with_name(name), **entries)
    assert contents(original.parent) == before


def test_neither_file_is_replaced_if_the_second_cannot_be_written(original):
    """The data fits under the limit. The model, with its long description, does not."""
    model = onnx.load(original, load_external_data=False)
    model.doc_string = "word " * 2000
    onnx.save(model, original)
    before, limits = contents(original.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(ortolan.Fail, match="model.onnx.*too large"):
            save(original, original, file_name="weights.bin")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(original.parent) == before
