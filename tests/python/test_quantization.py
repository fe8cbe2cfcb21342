import inspect
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import ortolan
from formulas import Formula
from ortolan import cli
from ortolan.quantization import QuantType, quantize_dynamic, quantize_float16, quantize_int4, quantize_static
from quantizer_support import errors_of, named, normal, operators_of
from support import build_model, describe, load, randn


def network():
    graph = Formula()
    rows = graph.op("Gather", randn(50, 40), graph.input(np.arange(12).reshape(2, 6), ["batch", "length"]))
    image = (rows @ randn(40, 70)).Relu().Transpose(perm=[0, 2, 1]).Conv(randn(24, 70, 3), randn(24), pads=[1, 1])
    return graph.model(
        image.ReduceMean([2], keepdims=0).Gemm(randn(30, 24), randn(30), transB=1, alpha=0.5)
    ), graph.feeds


def error(outputs, expected):
    return np.linalg.norm(outputs[0] - expected[0]) / np.linalg.norm(expected[0])


@pytest.mark.parametrize(
    ("quantize", "options", "count", "bound"),
    [
        (quantize_dynamic, {}, 4, 0.03),
        (quantize_dynamic, {"per_channel": True, "use_external_data_format": True}, 4, 0.03),
        (quantize_dynamic, {"weight_type": QuantType.QUInt8}, 4, 0.03),
        (quantize_dynamic, {"reduce_range": True, "extra_options": {"WeightSymmetric": False}}, 4, 0.06),
        (quantize_dynamic, {"op_types_to_quantize": ["MatMul"]}, 1, 0.03),
        (quantize_int4, {}, 2, 0.15),
        (quantize_int4, {"block_size": 16, "accuracy_level": 1}, 2, 0.15),
        (quantize_float16, {}, 4, 0.001),
    ],
)
def test_answers_stay_near_in_both_engines(tmp_path, quantize, options, count, bound):
    model, feeds = network()
    assert quantize(model, tmp_path / "out.onnx", **options) == count
    quantized, expected = onnx.load(tmp_path / "out.onnx"), load(model).run(None, feeds)
    assert quantized.ByteSize() < 0.85 * model.ByteSize()
    assert 0 < error(ortolan.InferenceSession(tmp_path / "out.onnx").run(None, feeds), expected) < bound
    exact = onnxruntime.SessionOptions()
    exact.add_session_config_entry("session.x64quantprecision", "1")  # Or its sums saturate on AVX2.
    assert error(onnxruntime.InferenceSession(tmp_path / "out.onnx", exact).run(None, feeds), expected) < bound


def test_weight_that_two_branches_share_is_stored_once(tmp_path):
    x, weights = randn(3, 64), randn(64, 64)
    branch = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["z"])], "branch", [], [describe("z", x)])
    choice = helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)
    feeds = {"x": x, "flag": np.array(True)}
    model = build_model([choice], [describe(*feed) for feed in feeds.items()], ["y"], {"w": weights}, opset=21)
    assert quantize_dynamic(model, tmp_path / "out.onnx") == 2
    assert (tmp_path / "out.onnx").stat().st_size < weights.nbytes / 2
    assert quantize_static(model, tmp_path / "out.onnx", [feeds]) == 2
    assert error(ortolan.InferenceSession(tmp_path / "out.onnx").run(None, feeds), [x @ weights]) < 0.03
    assert error(ortolan.InferenceSession(tmp_path / "out.onnx").run(None, feeds), [x @ weights]) < 0.03


def test_a_node_in_a_branch_is_not_folded_into_a_layer_outside(tmp_path):
    x = randn(1, 8, 5, 5)
    branch = helper.make_graph([helper.make_node("Mul", ["a", "k"], ["z"])], "then", [], [describe("z", x)])
    other = helper.make_graph([helper.make_node("Relu", ["x"], ["r"])], "else", [], [describe("r", x)])
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"]),
        helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=other),
    ]
    feeds, constants = {"x": x, "flag": np.array(True)}, {"w": randn(8, 8, 1, 1), "k": np.array(2, np.float32)}
    model = build_model(nodes, [describe(*feed) for feed in feeds.items()], ["y"], constants, opset=21)
    quantize_static(model, tmp_path / "out.onnx", [feeds], reduce_range=True)
    outputs = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, feeds)
    assert error(outputs, load(model).run(None, feeds)) < 0.05


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("factors", [(2, 1.5), (0.7, 0.4), (0.7, 2.6)])
def test_a_resize_of_opset_10_picks_the_same_pixels(tmp_path, factors, fed):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["a"]), helper.make_node("Resize", ["a", "scales"], ["y"])]
    feeds, constants = {"x": randn(1, 2, 9, 8)}, {"w": randn(8, 8)}
    (feeds if fed else constants)["scales"] = np.float32([1, 1, *factors])
    model = build_model(nodes, [describe(*feed) for feed in feeds.items()], ["y"], constants, opset=10)
    quantize_dynamic(model, tmp_path / "out.onnx", reduce_range=True)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for engine in (ortolan, onnxruntime):
        assert error(engine.InferenceSession(tmp_path / "out.onnx").run(None, feeds), expected) < 0.05


def test_external_data_of_any_type_is_read_through_the_links_of_a_cache(tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["a"]), helper.make_node("Where", ["mask", "a", "x"], ["y"])]
    feeds, constants = {"x": randn(8, 32)}, {"w": randn(32, 32), "mask": randn(8, 32) > 0}
    model = build_model(nodes, [describe("x", feeds["x"])], ["y"], constants, opset=21)
    expected = load(model).run(None, feeds)
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    onnx.save(model, tmp_path / "blobs/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    quantize_dynamic(tmp_path / "snapshot/m.onnx", tmp_path / "out.onnx")
    assert error(ortolan.InferenceSession(tmp_path / "out.onnx").run(None, feeds), expected) < 0.03


@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
@pytest.mark.parametrize("place", ["initializer", "attribute", "branch"])
def test_data_outside_the_models_folder_is_refused_even_if_unused(tmp_path, place, dtype):
    model, _ = network()
    (tmp_path / "models").mkdir()
    (tmp_path / "outside").write_bytes(bytes(64))
    tensor = onnx.TensorProto(name="unused", dims=[16], data_type=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="../outside")
    if place == "initializer":
        model.graph.initializer.append(tensor)
    elif place == "attribute":
        model.graph.node.append(helper.make_node("Constant", [], ["unused"], value=tensor))
    else:
        branch = helper.make_graph([], "branch", [], [describe("unused", np.zeros(16, dtype))], [tensor])
        model.graph.node.append(helper.make_node("Constant", [], ["flag"], value=helper.make_tensor("", 9, [], [1])))
        model.graph.node.append(helper.make_node("If", ["flag"], ["chosen"], then_branch=branch, else_branch=branch))
    (tmp_path / "models/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ortolan.Error, match="outside"):
        quantize_dynamic(tmp_path / "models/m.onnx", tmp_path / "out.onnx")


TOKENS = [{"x0": np.random.default_rng(seed).integers(0, 200, (2, 9))} for seed in range(8)]
# Each with the error that it stays within, and the bytes that it needs for a weight.
QUANTIZERS = {
    "dynamic": (quantize_dynamic, 0.03, 1),
    "dynamic_per_channel": (partial(quantize_dynamic, per_channel=True, weight_type=QuantType.QUInt8), 0.03, 1),
    "static": (partial(quantize_static, calibration_data_reader=TOKENS, per_channel=True), 0.08, 1),
    "int4": (quantize_int4, 0.25, 0.625),
    "float16": (quantize_float16, 0.001, 2),
}
each_quantizer = pytest.mark.parametrize(("quantize", "bound", "size"), QUANTIZERS.values(), ids=QUANTIZERS)


def language_model(dtype=np.float32, tied_by="Transpose"):
    """Its head is tied to its table, and the other weights lie behind a Transpose, an Identity and a Cast."""
    graph = Formula(dtype)
    table = graph.op("Identity", normal(200, 128).astype(dtype))
    rows = table.Gather(graph.input(TOKENS[0]["x0"], ["batch", "length"]))
    weights = graph.op("Cast", normal(128, 128).astype(dtype), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    hidden = (rows @ weights.Transpose() / 12).Tanh()
    logits = hidden @ table.Transpose() if tied_by == "Transpose" else hidden.Flatten(axis=2).Gemm(table, transB=1)
    return onnx.shape_inference.infer_shapes(named(graph.model(logits)))


@each_quantizer
@pytest.mark.parametrize(
    ("dtype", "tied_by"), [(np.float32, "Transpose"), (np.float32, "Gemm"), (np.float16, "Transpose")]
)
def test_weights_that_are_tied_transposed_or_float16(tmp_path, quantize, bound, size, dtype, tied_by):
    model, path = language_model(dtype, tied_by), tmp_path / "out.onnx"
    if quantize is quantize_float16 and dtype == np.float16:
        with pytest.warns(UserWarning, match="nothing was quantised"):
            assert quantize(model, path) == 0
        return
    assert quantize(model, path) >= 3
    assert path.stat().st_size < (200 + 128) * 128 * size + 7000
    assert all(0 < each < bound for each in errors_of(path, model, TOKENS))
    assert ortolan.InferenceSession(path).run(None, TOKENS[0])[0].dtype == dtype


def test_a_float16_model_keeps_its_ports_and_the_size_of_what_is_not_quantised(tmp_path):
    graph = Formula(np.float16)
    x = graph.input(normal(3, 64).astype(np.float16))
    hidden = (x @ normal(64, 64).astype(np.float16)).Relu()
    model = onnx.shape_inference.infer_shapes(
        named(graph.model(hidden @ normal(64, 256).astype(np.float16), hidden, x))
    )
    assert quantize_dynamic(model, path := tmp_path / "out.onnx", nodes_to_exclude=["MatMul1"]) == 1
    assert path.stat().st_size < model.ByteSize()
    assert max(errors_of(path, model, [graph.feeds])) < 0.03
    assert [each.dtype for each in ortolan.InferenceSession(path).run(None, graph.feeds)] == [np.float16] * 3


@pytest.mark.parametrize("scale", [1e6, 1e-9])
def test_float16_spares_weights_outside_its_range(tmp_path, scale):
    graph = Formula()
    model = graph.model(graph.input(normal(3, 64)) @ normal(64, 64, scale=scale) @ normal(64, 32))
    assert quantize_float16(model, tmp_path / "out.onnx") == 1
    assert max(errors_of(tmp_path / "out.onnx", model, [graph.feeds])) < 0.001


@each_quantizer
@pytest.mark.parametrize("output", ["model.onnx", "out.onnx.data", "out.onnx", "link.onnx", "../folder/model.onnx"])
@pytest.mark.parametrize("in_attributes", [False, True])
def test_no_file_of_the_source_is_overwritten(tmp_path, quantize, bound, size, output, in_attributes):
    (folder := tmp_path / "folder").mkdir()
    model = language_model()
    while in_attributes and model.graph.initializer:
        tensor = model.graph.initializer.pop()
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    onnx.save(
        model, folder / "model.onnx", save_as_external_data=True, location="out.onnx.data", convert_attribute=True
    )
    (folder / "link.onnx").symlink_to("out.onnx.data")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(ortolan.InvalidArgument, match="would overwrite"):
        quantize(folder / "model.onnx", folder / output, use_external_data_format=True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_external_data_is_read_and_checked(tmp_path):
    onnx.save(language_model(), source := tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    assert quantize_dynamic(source, tmp_path / "out.onnx") == 3
    assert max(errors_of(tmp_path / "out.onnx", language_model(), TOKENS)) < 0.03
    (tmp_path / "weights").write_bytes(bytes(100))
    with pytest.raises(ortolan.Error, match="weights"):
        quantize_dynamic(source, tmp_path / "out.onnx")


def test_says_why_nothing_changed(tmp_path):
    def reason(model, **options):
        with pytest.warns(UserWarning, match="nothing was quantised") as caught:
            assert quantize_dynamic(model, tmp_path / "out.onnx", **options) == 0
        assert operators_of(tmp_path / "out.onnx").total() == len(model.graph.node)
        return str(caught[0].message)

    graph = Formula()
    x = graph.input(normal(8, 8))
    assert "no Conv or Gather or Gemm or MatMul with constant weights" in reason(graph.model(x @ x))
    assert "leave no node" in reason(language_model(), nodes_to_quantize=["misspelt"])
    quantize_dynamic(language_model(), tmp_path / "once.onnx")
    assert "quantised already" in reason(onnx.load(tmp_path / "once.onnx"))
    graph = Formula()
    model = graph.model(graph.input(normal(8, 8)) @ normal(8, 8))
    model.graph.input.append(describe("c0", normal(8, 8)))
    assert "among the model's inputs" in reason(model)


@pytest.mark.parametrize("function", [quantize_dynamic, quantize_static])
def test_takes_the_arguments_of_onnxruntime(function):
    from onnxruntime import quantization

    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, getattr(each.default, "name", each.default)) for each in parameters]

    theirs = arguments(getattr(quantization, function.__name__))
    assert arguments(function)[: len(theirs)] == theirs


def test_command_says_when_nothing_changed(tmp_path, capsys):
    graph = Formula()
    onnx.save(graph.model(graph.input(normal(8, 8)).Relu()), tmp_path / "model.onnx")
    assert cli.main(["quantize", str(tmp_path / "model.onnx"), "--to=int8", "-o", str(tmp_path / "out.onnx")]) == 0
    assert "nothing was quantised" in capsys.readouterr().out


@pytest.mark.parametrize("to", ["float16", "int8", "int4"])
def test_command_reports_size_speed_and_error(tmp_path, capsys, to):
    onnx.save(network()[0], tmp_path / "model.onnx")
    command = ["quantize", str(tmp_path / "model.onnx"), "--to", to, "--dim", "length=5", "-o"]
    assert cli.main([*command, str(tmp_path / "out.onnx")]) == 0
    report = capsys.readouterr().out
    assert all(word in report for word in ("size:", "speed:", "error:", f"quantised to {to}"))

    original = (tmp_path / "model.onnx").read_bytes()
    assert cli.main([*command, str(tmp_path / "model.onnx")]) == 1
    assert "would overwrite" in capsys.readouterr().err
    assert (tmp_path / "model.onnx").read_bytes() == original
    assert cli.main([*command, str(tmp_path / "out.onnx"), "--dim", "lenght=3"]) == 1
    assert "no free axis named lenght" in capsys.readouterr().err
