"""`ortolan ops`."""

import json
from pathlib import Path

import onnx
import pytest
from onnx import helper
from onnx.helper import make_node as node

from ortolan.cli import main
from small_models import affine, custom, loop, tensor
from support import build_model


def entries(text):
    return [line for line in text.splitlines() if not line.startswith("#")]


def test_joins_models_with_their_subgraphs_and_functions(capsys):
    inner = [node("Scaler", ["a"], ["t"], domain="ai.onnx.ml"), node("Relu", ["t"], ["b"])]
    imports = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 1)]
    function = helper.make_function("local", "Scale", ["a"], ["b"], inner, imports)
    call = node("Scale", ["x"], ["y"], domain="local")
    calling = build_model([call], [tensor("x")], ["y"], opset=13, opsets={"local": 1}, functions=[function])
    for name, model in {"a": affine(), "b": loop(), "c": calling}.items():
        onnx.save(model, f"{name}.onnx")
    assert main(["ops", "a.onnx", "b.onnx", "c.onnx", "-o", "ops.config"]) == 0
    expected = ["ai.onnx;13;Relu", "ai.onnx;17;Add,Identity,Loop,MatMul", "ai.onnx.ml;1;Scaler"]
    assert entries(Path("ops.config").read_text()) == expected
    said = capsys.readouterr().out
    assert "lists 6 operators" in said
    assert f"-DORTOLAN_OPS_CONFIG={Path.cwd() / 'ops.config'} -DORTOLAN_ML_OPS=ON" in said
    assert main(["ops", "a.onnx", "b.onnx", "c.onnx"]) == 0
    assert capsys.readouterr().out == Path("ops.config").read_text()


def test_json_and_operators_that_ortolan_lacks(capsys):
    onnx.save(custom("Mine"), "m.onnx")
    assert main(["ops", "m.onnx", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["required"] == [{"domain": "test", "opset": 1, "operators": ["Mine"]}]
    assert (report["missing"], report["switches"]) == (["test:Mine"], [])


def test_a_path_stays_a_comment():
    onnx.save(affine(), name := "é\nai.onnx;1;Conv\r.onnx")
    assert main(["ops", name, "-o", "ops.config"]) == 0
    assert entries(Path("ops.config").read_text()) == ["ai.onnx;17;Add,MatMul"]


@pytest.mark.parametrize(
    ("model", "arguments", "complaint"),
    [
        *((custom(name), ["-o", "ops.config"], "cannot hold") for name in ("A,B", "A;B", "A\nB", "A#", "A{", "É")),
        (affine(), ["absent.onnx", "-o", "ops.config"], "absent.onnx"),
        (affine(), ["-o", "m.onnx"], "would overwrite the model"),
        (affine(), ["-o", "absent/ops.config"], "absent/ops.config"),
    ],
)
def test_a_mistake_is_one_line_and_spoils_no_file(capsys, model, arguments, complaint):
    onnx.save(model, "m.onnx")
    Path("ops.config").write_text("old")
    assert main(["ops", "m.onnx", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
    assert (Path("ops.config").read_text(), onnx.load("m.onnx")) == ("old", model)
