import inspect

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import ortolan
from formulas import Formula
from ortolan import cli
from ortolan.quantization import QuantType, quantize_dynamic, quantize_int4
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
    assert error(ortolan.InferenceSession(tmp_path / "out.onnx").run(None, feeds), [x @ weights]) < 0.03


def test_takes_the_arguments_of_onnxruntime():
    from onnxruntime import quantization

    theirs = list(inspect.signature(quantization.quantize_dynamic).parameters)
    assert list(inspect.signature(quantize_dynamic).parameters)[: len(theirs)] == theirs


@pytest.mark.parametrize("to", ["int8", "int4"])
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
