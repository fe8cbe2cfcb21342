"""The few models that the tests of the binding share."""

import numpy as np
from onnx import TensorProto, helper
from onnx.helper import make_node as node

from support import build_model

WIDTH = 64
FOREVER = 10**12


def tensor(name, shape=None, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def features(rows=3, width=4):
    return np.arange(rows * width, dtype=np.float32).reshape(rows, width) % 100


def affine(width=4):
    """y = 2 * x + 1 as a matrix product, exact for small whole numbers."""
    nodes = [node("MatMul", ["x", "weight"], ["product"]), node("Add", ["product", "bias"], ["y"])]
    constants = {"weight": 2 * np.eye(width, dtype=np.float32), "bias": np.ones(width, np.float32)}
    return build_model(nodes, [tensor("x", ["batch", width])], [tensor("y", ["batch", width])], constants, opset=17)


def two_outputs():
    nodes = [node("Neg", ["x"], ["negative"]), node("Abs", ["x"], ["absolute"])]
    return build_model(nodes, [tensor("x", [None, 4])], [tensor("negative"), tensor("absolute")], opset=17)


def loop():
    """Rotates the columns of x by `trips`, with one matrix product for each."""
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("MatMul", ["state", "rotation"], ["next"])],
        "body",
        [tensor("i", [], TensorProto.INT64), tensor("go", [], TensorProto.BOOL), tensor("state")],
        [tensor("go_on", [], TensorProto.BOOL), tensor("next")],
    )
    constants = {"yes": True, "rotation": np.roll(np.eye(WIDTH, dtype=np.float32), 1, axis=1)}
    inputs = [tensor("x", ["batch", WIDTH]), tensor("trips", [], TensorProto.INT64)]
    return build_model([node("Loop", ["trips", "yes", "x"], ["y"], body=body)], inputs, ["y"], constants, opset=17)


def loop_feed(trips):
    return {"x": features(8, WIDTH), "trips": np.array(trips)}


def huge_product():
    """One operator that takes minutes for an x of `huge_feed`, and little memory."""
    conv = node("Conv", ["x", "x"], ["y"], pads=[300] * 4)
    return build_model([conv], [tensor("x", [1, 1, None, None])], ["y"], opset=17)


def huge_feed(side=2000):
    return {"x": np.ones((1, 1, side, side), np.float32)}


def chain(length):
    """Slow to load, and quick to run."""
    names = ["x", *(f"t{i}" for i in range(length - 1)), "y"]
    nodes = [node("Sin" if i % 2 else "Cos", [names[i]], [names[i + 1]]) for i in range(length)]
    return build_model(nodes, [tensor("x", [None, 4])], ["y"], opset=17)


def passing(type_proto):
    """y = x, for a value of any type."""
    ports = [[helper.make_value_info(name, type_proto)] for name in "xy"]
    return build_model([node("Identity", ["x"], ["y"])], *ports)


def custom(name, inputs=("x",), outputs=("y",), **attributes):
    call = node(name, inputs, outputs, domain="test", **attributes)
    return build_model([call], [tensor(each) for each in inputs if each], list(outputs), opsets={"test": 1})


def assert_affine(session, x=None):
    x = features() if x is None else x
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], 2 * x + 1, strict=True)
