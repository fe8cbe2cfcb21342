"""Models in onnxruntime's .ort format, as onnxruntime writes them, and damaged."""

import contextlib
import random
import struct

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ortolan
from formulas import Formula
from ort_files import save_as_ort
from ortolan import cli
from support import assert_same, build_model, describe, load, peer, randn, single_node

X = randn(2, 3)


def network():
    graph = Formula(opset=19)
    x = graph.input(randn(1, 3, 6, 6), ["batch", 3, None, 6]).Conv(randn(20, 3, 3, 3), auto_pad="SAME_UPPER").Relu()
    return graph.model(x.GlobalAveragePool().Flatten().Gemm(randn(20, 4), alpha=0.5).Softmax()), graph.feeds


def loop():
    """Its body has an initializer of its own, and reads an input and an initializer from outside."""
    nodes = [helper.make_node("Sum", ["state", "x", "outer", "inner"], ["next"])]
    nodes.append(helper.make_node("Identity", ["go"], ["again"]))
    inputs = [describe("trip", np.int64(0)), describe("go", np.True_), describe("state", X)]
    outputs = [describe("again", np.True_), describe("next", X)]
    body = helper.make_graph(nodes, "body", inputs, outputs, [numpy_helper.from_array(X * 3, "inner")])
    node = helper.make_node("Loop", ["trips", "", "x"], ["y"], body=body)
    return build_model(
        [node], [describe("x", X)], [describe("y", X)], {"trips": np.int64(3), "outer": X * 2}, opset=19
    ), {"x": X}


def sparse_and_overridable():
    nodes = [helper.make_node("Sum", ["x", "sparse", "default"], ["y"])]
    model = build_model(nodes, [describe("x", X), describe("default", X)], ["y"], {"default": X * 2}, opset=19)
    values, indices = numpy_helper.from_array(np.float32([5, 7]), "sparse"), numpy_helper.from_array(np.int64([1, 5]))
    model.graph.sparse_initializer.add(values=values, indices=indices, dims=[2, 3])
    return model, {"x": X}


def strings():
    graph = Formula(opset=19)
    return graph.model(graph.op("Gather", np.array(["a", "", "é"], object), graph.input(np.int64([2, 0])))), graph.feeds


MODELS = {
    **{make.__name__: make() for make in (network, loop, sparse_and_overridable, strings)},
    "maps": single_node("ai.onnx.ml:ZipMap", [X], opset=19, classlabels_strings=["a", "b", "c"]),
    "floats": single_node("ImageScaler", [randn(1, 2, 2, 2)], opset=9, bias=[1.0, 2]),
    "sequence": single_node("SequenceInsert", [[X], X * 2], opset=19),
    "tensor": single_node("ConstantOfShape", [np.int64([2])], opset=19, value=numpy_helper.from_array(np.int8([3]))),
}


def ports_of(session):
    lists = (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
    return [[(port.name, port.type, port.shape) for port in ports] for ports in lists]


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
@pytest.mark.parametrize("name", MODELS)
def test_it_runs_from_a_path_and_from_bytes(name, level, tmp_path):
    model, feeds = MODELS[name]
    path = save_as_ort(
        model.SerializeToString(), tmp_path / "m.ort", getattr(onnxruntime.GraphOptimizationLevel, level)
    )
    for source in (path, path.read_bytes()):
        session = ortolan.InferenceSession(source)
        assert_same(session.run(None, feeds), peer(model, feeds))
        assert ports_of(session) == ports_of(onnxruntime.InferenceSession(source))


def test_metadata(tmp_path):
    model, _ = network()
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "com.example", "words", 7
    model.graph.doc_string = "more words"
    helper.set_model_props(model, {"labels": "cat,dog"})
    path = save_as_ort(model.SerializeToString(), tmp_path / "m.ort")
    ours, theirs = (engine.InferenceSession(path).get_modelmeta() for engine in (ortolan, onnxruntime))
    for name in ("producer_name", "domain", "description", "graph_description", "version", "custom_metadata_map"):
        assert getattr(ours, name) == getattr(theirs, name)


def test_it_is_saved_as_onnx(tmp_path):
    model, feeds = loop()
    options = ortolan.SessionOptions(optimized_model_filepath=tmp_path / "m.onnx")
    ortolan.InferenceSession(save_as_ort(model.SerializeToString(), tmp_path / "m.ort"), options)
    onnx.checker.check_model(tmp_path / "m.onnx")
    assert_same(peer(onnx.load(tmp_path / "m.onnx"), feeds), peer(model, feeds))


@pytest.mark.parametrize("entry", ["ortolan.map_weights", "session.strict_shape_type_inference"])
def test_large_weights(entry, tmp_path):
    graph = Formula(opset=19)
    model = graph.model((graph.input(randn(2, 600)) @ randn(600, 500)).Relu())
    options = ortolan.SessionOptions()
    options.add_session_config_entry(entry, "1")
    session = ortolan.InferenceSession(save_as_ort(model.SerializeToString(), tmp_path / "m.ort"), options)
    assert_same(session.run(None, graph.feeds), peer(model, graph.feeds), atol=1e-4)


def test_the_commands_take_it(tmp_path, capsys):
    path = str(save_as_ort(network()[0].SerializeToString(), tmp_path / "m.ort"))
    assert cli.main(["check", path]) == 0
    assert cli.main(["ops", path, "-o", str(tmp_path / "ops.config")]) == 0
    assert "-DORTOLAN_ORT_FORMAT=ON" in capsys.readouterr().out


def test_an_onnx_file_may_have_the_same_letters():
    model, feeds = network()
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    assert_same(load(model).run(None, feeds), peer(network()[0], feeds))


@pytest.fixture
def loop_file(tmp_path):
    return save_as_ort(loop()[0].SerializeToString(), tmp_path / "m.ort").read_bytes()


def test_a_later_version_is_refused(loop_file):
    assert loop_file.count(b"\1\0\0\0006\0") == 1
    with pytest.raises(ortolan.Error, match=r'version "7" of the \.ort format'):
        ortolan.InferenceSession(loop_file.replace(b"\1\0\0\0006\0", b"\1\0\0\0007\0"))


def test_a_file_that_is_cut_short_is_refused(loop_file):
    for size in range(8, len(loop_file) - 8, 7):
        with pytest.raises(ortolan.Error, match="truncated"):
            ortolan.InferenceSession(loop_file[:size])


def test_damaged_bytes_give_an_answer_or_an_error(tmp_path):
    rng, outcomes = random.Random(0), set()
    for model, feeds in MODELS.values():
        data = save_as_ort(model.SerializeToString(), tmp_path / "m.ort").read_bytes()
        for _ in range(300):
            damaged = bytearray(data)
            for _ in range(rng.randint(1, 3)):
                damaged[rng.randrange(8, len(data))] = rng.choice([0, 1, 4, 127, 128, 255, rng.randrange(256)])
            try:
                session = ortolan.InferenceSession(bytes(damaged))
                outcomes.add("loaded")
            except ortolan.Error as error:
                assert "internal error" not in str(error)  # noqa: PT017
                outcomes.add("refused")
                continue
            # A damaged number of trips could take for ever.
            if model.graph.node[0].op_type != "Loop":
                with contextlib.suppress(ortolan.Error, ValueError):
                    session.run(None, feeds)
    assert outcomes == {"loaded", "refused"}


def nested_graphs(depth, fan_out):
    """Each graph lists one node `fan_out` times, and that node's attribute holds the next graph."""

    def table(*fields):
        """A vtable of 32 bytes and a table. Each field points that far past its end, or with None is the type GRAPH."""
        slots = dict(zip((number for number, _ in fields), range(4, 100, 4), strict=False))
        vtable = struct.pack("<16H", 32, 0, *(slots.get(number, 0) for number in range(14)))
        values = (4 * (len(fields) - i) + skip if skip is not None else 5 for i, (_, skip) in enumerate(fields))
        return vtable + struct.pack(f"<i{len(fields)}I", 32, *values)

    def tables(count):
        return struct.pack(f"<{count + 1}I", count, *(4 * (count - i) + 32 for i in range(count)))

    session = struct.pack("<I4s", 40, b"ORTM") + table((0, 0), (1, 40)) + b"\1\0\0\0006\0\0\0" + table((7, 32))
    level = table((2, 0)) + tables(fan_out) + table((10, 0)) + tables(1) + table((2, None), (7, 32))
    return session + level * depth + table()


def test_shared_tables_cannot_multiply_the_work():
    with pytest.raises(ortolan.Error, match="stand for more than"):
        ortolan.InferenceSession(nested_graphs(depth=40, fan_out=4))


def test_subgraphs_nested_past_the_limit():
    with pytest.raises(ortolan.Error, match="nested deeper than the limit"):
        ortolan.InferenceSession(nested_graphs(depth=5000, fan_out=1))
