"""An optimised model that is past the 2 GiB of one ONNX file."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import ortolan

SIZE = 1100 << 20


@pytest.fixture
def folder(tmp_path):
    """Two tables lie in a sparse file. Only their last bytes are not zero."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        g (int64[2] i) => (uint8[2] x, uint8[2] y) { x = Gather(a, i)  y = Gather(b, i) }""")
    with open(tmp_path / "tables", "wb") as file:
        for index, name in enumerate("ab"):
            table = model.graph.initializer.add(name=name, dims=[SIZE], data_type=onnx.TensorProto.UINT8, raw_data=b"")
            onnx.external_data_helper.set_external_data(table, "tables", index * SIZE, SIZE)
            table.ClearField("raw_data")
            file.seek((index + 1) * SIZE - 1)
            file.write(bytes([index + 1]))
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "saved").mkdir()
    yield tmp_path
    shutil.rmtree(tmp_path)


def save(folder, **entries):
    options = ortolan.SessionOptions(optimized_model_filepath=folder / "saved/model.onnx")
    for key, value in entries.items():
        options.add_session_config_entry(f"session.optimized_model_external_initializers_{key}", value)
    ortolan.InferenceSession(folder / "model.onnx", options)


@pytest.mark.parametrize(("entries", "data_file"), [({"file_name": "weights"}, "weights"), ({}, "model.onnx.data")])
def test_weights_go_to_a_second_file(folder, entries, data_file):
    save(folder, **entries)
    assert {path.name for path in (folder / "saved").iterdir()} == {"model.onnx", data_file}
    for engine in (ortolan, onnxruntime):
        outputs = engine.InferenceSession(folder / "saved/model.onnx").run(None, {"i": np.array([0, SIZE - 1])})
        np.testing.assert_array_equal(outputs, [[0, 1], [0, 2]])


def test_quantizing_such_a_model(folder):
    from ortolan.quantization import quantize_dynamic

    model = onnx.load(folder / "model.onnx", load_external_data=False)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32), "w"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["v", "w"], ["z"]))
    for ports, name in [(model.graph.input, "v"), (model.graph.output, "z")]:
        ports.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 64]))
    onnx.save(model, folder / "model.onnx")
    assert quantize_dynamic(folder / "model.onnx", folder / "saved/model.onnx") == 1
    feeds = {"i": np.array([0, SIZE - 1]), "v": np.ones((1, 64), np.float32)}
    x, y, z = onnxruntime.InferenceSession(folder / "saved/model.onnx").run(None, feeds)
    np.testing.assert_array_equal([x, y], [[0, 1], [0, 2]])
    np.testing.assert_allclose(z, feeds["v"], rtol=0.01)
