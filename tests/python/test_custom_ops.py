"""Operators written in Python."""

import gc
import io
import subprocess
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.helper import make_node as node
from PIL import Image

import ortolan
from small_models import affine, custom, features
from support import Const, assert_same, build_model, load, run_node

X = features()


@pytest.fixture(autouse=True)
def _restore_the_registry():
    registry = ortolan._operators.custom.REGISTRY
    before = dict(registry)
    yield
    registry.clear()
    registry.update(before)


def test_inputs_attributes_and_outputs():
    seen = {}

    @ortolan.custom_op("test", "Probe")
    def probe(x, left_out, z, **attributes):
        seen.update(attributes, left_out=left_out, thread=threading.current_thread())
        return (x + z).T, [x, z], {"a": 1.5}, None, np.array(["é"]), 7

    attributes = {"i": 1, "f": 0.5, "s": "é", "ints": [1, 2], "floats": [0.25], "texts": ["a", "b"]}
    model = custom("Probe", ["x", "", "z"], "abcdef", t=numpy_helper.from_array(X), **attributes)
    results = load(model).run(None, {"x": X, "z": X[0]})
    assert_same(results, [(X + X[0]).T, [X, X[0]], {"a": 1.5}, None, np.array(["é"]), np.int64(7)])
    assert_same(seen.pop("t"), X)
    assert seen == {**attributes, "left_out": None, "thread": threading.current_thread()}


def test_weights_and_the_results_of_other_custom_operators_are_not_copied():
    seen = []
    ortolan.custom_op("test", "See")(lambda x: seen.append(x) or x)
    nodes = [node("See", ["w"], ["a"], domain="test"), node("See", ["a"], ["y"], domain="test")]
    model = build_model(nodes, [], ["y"])
    model.graph.initializer.append(numpy_helper.from_array(X, "w"))
    model.opset_import.add(domain="test", version=1)
    session = load(model)
    for _ in range(2):
        (y,) = session.run(None, {})
        assert_same(y, X)
        y[...] = 0
    assert len(seen) == 4
    assert all(np.shares_memory(array, seen[0]) for array in seen)


def test_inputs_are_read_only_and_may_be_kept():
    kept, x = [], features()
    ortolan.custom_op("test", "Keep")(lambda x: kept.append(x) or x)
    load(custom("Keep")).run(None, {"x": x})[0][...] = 0
    x[...] = 0
    assert not kept[0].flags.writeable
    assert_same(kept, [X])


@pytest.mark.parametrize("problem", [LookupError("mine", 7), KeyboardInterrupt(), ortolan.Fail("mine")])
@pytest.mark.parametrize("x", [X, Const(X)], ids=["input", "constant"])
def test_an_exception_arrives_whole(problem, x):
    @ortolan.custom_op("test", "Raise")
    def raising(x):
        raise problem

    with pytest.raises(type(problem)) as caught:
        run_node("test:Raise", [x], opsets={"test": 1})
    assert caught.value is problem
    assert traceback.extract_tb(problem.__traceback__)[-1].name == "raising"


@pytest.mark.parametrize(("result", "message"), [((X,), "1 of its node's 2"), ((X, np.zeros(1, "M8[s]")), "datetime")])
def test_wrong_results(result, message):
    ortolan.custom_op("test", "Wrong")(lambda x: result)
    with pytest.raises(ortolan.InvalidArgument, match=message):
        load(custom("Wrong", outputs="ab")).run(None, {"x": X})


def test_an_operator_may_run_a_session():
    inner = load(affine())
    ortolan.custom_op("test", "Nested")(lambda x: inner.run(None, {"x": x})[0])
    assert_same(load(custom("Nested")).run(None, {"x": X}), [2 * X + 1])


def test_a_session_keeps_the_function_that_it_was_loaded_with():
    ortolan.custom_op("test", "Scale")(lambda x: 2 * x)
    old = load(custom("Scale"))
    ortolan.custom_op("test", "Scale")(lambda x: 3 * x)
    assert_same(old.run(None, {"x": X}) + load(custom("Scale")).run(None, {"x": X}), [2 * X, 3 * X])


def test_a_cycle_through_an_operator_is_collected():
    owner = []
    ortolan.custom_op("test", "Cycle")(lambda x, owner=owner: x)
    owner.append(load(custom("Cycle")))
    session = weakref.ref(owner[0])
    del owner
    ortolan.custom_op("test", "Cycle")(abs)
    gc.collect()
    assert session() is None


def test_the_registry_holds_a_function_for_as_long_as_its_session():
    ortolan.custom_op("test", "Held")(lambda x: x)
    operator = ortolan._operators.custom.REGISTRY["test:Held"]
    gc.collect()
    before = sys.getrefcount(operator), ortolan._core.reference_count()
    sessions = [load(custom("Held")) for _ in range(20)]
    assert sys.getrefcount(operator) == before[0] + 20
    with pytest.raises(ortolan.Error):
        load(custom("Missing"))
    del sessions
    assert (sys.getrefcount(operator), ortolan._core.reference_count()) == before


def test_the_registry_lets_go_at_exit_of_what_a_leaked_session_holds(tmp_path):
    (tmp_path / "model.onnx").write_bytes(custom("Held").SerializeToString())
    script = """
import ctypes, os, ortolan
namespace = {}
exec('''class Held:
    def __call__(self, x): return x
    def __del__(self, write=__import__("os").write): write(1, b"dropped")''', namespace)
ortolan.custom_op("test", "Held")(namespace["Held"]())
ctypes.pythonapi.Py_IncRef(ctypes.py_object(ortolan.InferenceSession("model.onnx")._sess))
ortolan.custom_op("test", "Held")(abs)
os.write(1, b"alive, ")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout == b"alive, dropped"


def test_it_comes_before_a_built_in_operator():
    ortolan.custom_op("ai.onnx", "Neg")(lambda x: x + 1)
    assert_same(run_node("Neg", [X]), [X + 1])


def encoded(pixels, file_format="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), file_format)
    return np.frombuffer(file.getvalue(), np.uint8)


def test_image_decoder():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    assert_same(run_node("ImageDecoder", [encoded(pixels)]), [pixels])
    assert_same(run_node("ImageDecoder", [encoded(pixels)], pixel_format="BGR"), [pixels[..., ::-1]])
    assert_same(run_node("ImageDecoder", [encoded(pixels[..., 0])], pixel_format="Grayscale"), [pixels[..., :1]])
    for undecodable in (encoded(pixels)[:60], encoded(pixels, "GIF"), np.zeros(0, np.uint8)):
        assert run_node("ImageDecoder", [undecodable])[0].shape == (0, 0, 3)
    with pytest.raises(ortolan.InvalidArgument, match="CMYK"):
        run_node("ImageDecoder", [encoded(pixels)], pixel_format="CMYK")
