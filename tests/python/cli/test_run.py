"""`ortolan run`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node

from cli_support import BRIEFLY, report_of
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


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_one_archive_gives_many_inputs(save):
    names = ["a/b:0", "c.npy", "d"]
    onnx.save(build_model([node("Sum", names, ["y"])], list(map(tensor, names)), ["y"]), "model.onnx")
    save("e=f.npz", **{names[0]: X, names[1]: 2 * X})
    assert main(["run", "model.onnx", "--input", "e=f.npz", "--input", "d=x.npy", "--output", "out.npz"]) == 0
    assert_same(np.load("out.npz")["y"], 4 * X)


@pytest.mark.parametrize(
    "command",
    [["run"], ["check"], ["bench", *BRIEFLY], ["profile", *BRIEFLY], ["quantize", "--to=int8", "-o", "q.onnx"]],
)
def test_every_command_takes_an_archive(command):
    np.savez("feeds.npz", x=X)
    (given,) = report_of(*command, "model.onnx", "--input", "feeds.npz")["inputs"]
    assert (given["made_up"], given["shape"]) == (False, [3, 4])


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
        ("model.onnx --input absent.npz", "absent.npz"),
        ("model.onnx --input cut.npz", "as a .npz file"),
        ("model.onnx --input unnamed.npz", "['arr_0'], but the model's inputs are ['x']"),
        ("model.onnx --input objects.npz", "x.npy in objects.npz"),
        ("model.onnx --input x.npz --input x=x.npy", "twice"),
        ("model.onnx --input x.npz --output x.npz", "overwrite"),
        ("model.onnx --input x=x.npy --output absent/out.npz", "absent/out.npz"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(capsys, arguments, message):
    np.save("objects.npy", np.array([print]))
    np.savez("objects.npz", x=np.array([print]))
    np.savez("unnamed.npz", X)
    np.savez("x.npz", x=X)
    Path("cut.npz").write_bytes(Path("x.npz").read_bytes()[:100])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["run", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
