"""`ortolan run`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node

from ortolan.cli import main
from small_models import affine, features, tensor
from support import assert_same, build_model

X = features()


@pytest.fixture(autouse=True)
def _with_files():
    onnx.save(affine(), "model.onnx")
    np.save("x.npy", X)


def test_saves_or_prints(capsys):
    assert main(["run", "model.onnx", "--input", "x=x.npy", "--output", "out.npz"]) == 0
    assert capsys.readouterr().out == "y: float32[3, 4]\n"
    assert_same(np.load("out.npz")["y"], 2 * X + 1)
    assert main(["run", "model.onnx", "--input", "x=x.npy"]) == 0
    assert str(2 * X + 1) in capsys.readouterr().out


def test_awkward_names_and_every_kind_of_output():
    nodes = [
        node("Cast", ["a=b"], ["file"], to=TensorProto.BFLOAT16),
        node("Cast", ["a=b"], ["text"], to=TensorProto.STRING),
        node("SequenceConstruct", ["a=b", "a=b"], ["list"]),
        node("ZipMap", ["a=b"], ["maps"], domain="ai.onnx.ml", classlabels_strings=list("pqrs")),
    ]
    onnx.save(build_model(nodes, [tensor("a=b")], ["file", "text", "list", "maps"]), "model.onnx")
    np.save("c=d.npy", X)
    assert main(["run", "model.onnx", "--input", "a=b=c=d.npy", "--output", "out.npz"]) == 0
    saved = np.load("out.npz")
    assert list(saved) == ["file", "text", "list/0", "list/1", "maps/p", "maps/q", "maps/r", "maps/s"]
    for array in (saved["file"], saved["text"], saved["list/1"], np.stack([saved[f"maps/{k}"] for k in "pqrs"], 1)):
        assert_same(array.astype(np.float32), X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.onnx", "absent.onnx"),
        ("model.onnx --input x.npy", "NAME=FILE.npy"),
        ("model.onnx --input x=absent.npy", "absent.npy"),
        ("model.onnx --input x=model.onnx", "as a .npy file"),
        ("model.onnx --input x=objects.npy", "as a .npy file"),
        ("model.onnx --input x=x.npy --input x=x.npy", "twice"),
        ("model.onnx --input x=x.npy --output x.npy", "overwrite"),
        ("model.onnx --input x=x.npy --output absent/out.npz", "absent/out.npz"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(capsys, arguments, message):
    np.save("objects.npy", np.array([print]))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["run", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
