"""Python and Node load libraries of custom operators that were written for onnxruntime."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import ortolan

ROOT = Path(__file__).resolve().parents[2]
X = np.array([[1, 2, 3, 4]], np.float32)
IN_NODE = """
const [root, library, model] = process.argv.slice(1), ort = require(root);
ort.InferenceSession.create(model, { customOpsLibraries: [library] })
  .then((session) => session.run({ x: new ort.Tensor("float32", [1, 2, 3, 4], [1, 4]) }))
  .then(({ y }) => Array.from(y.data), (error) => error.message)
  .then((result) => console.log(JSON.stringify(result)));
"""


@pytest.fixture
def operators(build):
    return build / "tests/c/libtest_operators.so"


@pytest.fixture
def options(operators, monkeypatch):
    options = ortolan.SessionOptions(log_severity_level=3)
    with monkeypatch.context() as patch:
        patch.chdir(operators.parent)
        options.register_custom_ops_library(f"./{operators.name}")
    return options


def test_python_runs_them_also_from_a_pickle(models, options):
    session = ortolan.InferenceSession(models / "scale.onnx", options)
    for each in (session, pickle.loads(pickle.dumps(session))):
        np.testing.assert_array_equal(each.run(None, {"x": X})[0], 3 * X)
    with pytest.raises(ortolan.Error, match="Scale"):
        ortolan.InferenceSession(models / "scale.onnx")


def test_python_gets_their_exceptions(models, options):
    with pytest.raises(ortolan.Error, match="thrown by the operator"):
        ortolan.InferenceSession(models / "throw.onnx", options).run(None, {"x": X})


def test_node_runs_them_and_gets_their_exceptions(run, operators):
    def result(library, model):
        return json.loads(run("node", "-e", IN_NODE, ROOT, library, model).stdout)

    assert result(operators, "scale.onnx") == [3, 6, 9, 12]
    assert "thrown by the operator" in result(operators, "throw.onnx")
    assert "absent.so" in result("absent.so", "scale.onnx")
