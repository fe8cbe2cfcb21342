"""A mistake in a call is named in the user's terms, and leaves the session usable."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node

import ortolan
from small_models import affine, assert_affine, features, tensor
from support import build_model, load, run_node

X = features()


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"ex": X}, '"ex".*"x"'),
        (None, {}, '"x".*missing|missing.*"x"'),
        (None, {"x": X.astype(np.float64)}, '"x".*float64.*float32'),
        (None, {"x": X[0]}, '"x".*(rank|ax[ei]s|shape)'),
        (None, {"x": features(width=37)}, r'"x".*37.*\b4\b'),
        (None, {0: X}, "str, got int"),
        (None, {"\ud800": X}, "surrogate"),
        (None, [X], "dict.*list"),
        (None, None, "dict.*None"),
        (["why"], {"x": X}, '"why".*"y"'),
        ([0], {"x": X}, "str, got int"),
        ("y", {"x": X}, "list"),
    ],
)
def test_wrong_calls(names, feed, message):
    session = load(affine())
    with pytest.raises(ortolan.InvalidArgument, match=message) as caught:
        session.run(names, feed)
    assert isinstance(caught.value, ValueError)
    assert_affine(session)


def test_arguments_of_the_wrong_class():
    with pytest.raises(TypeError, match="path, bytes.*int"):
        ortolan.InferenceSession(3)
    with pytest.raises(TypeError, match="SessionOptions, got builtins.list"):
        ortolan.InferenceSession(affine(), ["CPUExecutionProvider"])
    with pytest.raises(TypeError, match="RunOptions, got dict"):
        load(affine()).run(None, {"x": X}, {})


@pytest.mark.parametrize(("op", "operand"), [("Gather", [977]), ("Reshape", [5, 977])])
def test_an_operators_error_names_its_node(op, operand):
    inputs = [tensor("x"), tensor("operand", [None], TensorProto.INT64)]
    session = load(build_model([node(op, ["x", "operand"], ["y"], "culprit")], inputs, ["y"]))
    with pytest.raises(ortolan.InvalidArgument, match=f"culprit.*{op}.*977"):
        session.run(None, {"x": X, "operand": operand})


def test_a_tensor_too_large_for_memory():
    with pytest.raises(ortolan.OutOfMemory, match="memory"):
        run_node("ConstantOfShape", [np.array([2**22, 2**22])])


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_undefined_integer_arithmetic_is_harmless(op, dtype):
    a, b = np.array([np.iinfo(dtype).min, 7] * 33, dtype), np.array([-1, 2] * 33, dtype)
    assert run_node(op, [a, b])[0][1] == {"Div": 3, "Mod": 1}[op]
    with pytest.raises(ortolan.InvalidArgument, match="by zero"):
        run_node(op, [a, 0 * b])
