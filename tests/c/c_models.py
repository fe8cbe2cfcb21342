"""The models that the clients of the C library load by name."""

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

import small_models
from small_models import tensor

FLOATS = helper.make_tensor_type_proto(T.FLOAT, None)
ROWS = tensor("x", ["batch", 4])


def model(nodes, inputs, outputs, **constants):
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers, "about the graph")
    versions = {"": 21, "ai.onnx.ml": 1, "com.microsoft": 1, "test": 1}
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid(*each) for each in versions.items()]
    )


def port(name, type_proto):
    return helper.make_value_info(name, type_proto)


def passing(type_proto):
    return model([node("Identity", ["x"], ["y"])], [port("x", type_proto)], [port("y", type_proto)])


def add_bias(*more_inputs):
    return model([node("Add", ["x", "bias"], ["y"])], [ROWS, *more_inputs], [tensor("y")], bias=np.ones(4, np.float32))


def described():
    result = add_bias(tensor("bias", [4]))
    result.producer_name, result.domain, result.doc_string, result.model_version = (
        "producer",
        "domain",
        "about the model",
        7,
    )
    helper.set_model_props(result, {"key": "value"})
    return result


def scale(factor, element=T.FLOAT, **shift):
    call = node("Scale", ["x", *shift], ["y"], domain="test", factor=factor)
    return model([call], [tensor("x", ["batch", 4], element)], [tensor("y", None, element)], **shift)


def describe():
    attributes = {"text": "words", "number": 5, "numbers": [6, 7], "tensor": numpy_helper.from_array(np.array([8]))}
    call = node("Describe", ["x", "nine"], ["y"], "node", domain="test", **attributes)
    return model([call], [tensor("x", [1], T.STRING)], [tensor("y", None, T.STRING)], nine=[9])


def attention():
    floats, caches = ["query", "key", "value", "past_key", "past_value"], ["present_key", "present_value"]
    call = node(
        "GroupQueryAttention",
        [*floats, "last", "total"],
        ["y", *caches],
        domain="com.microsoft",
        num_heads=1,
        kv_num_heads=1,
    )
    inputs = [tensor(name, ["batch", "tokens", 8]) for name in floats[:3]]
    inputs += [tensor(name, ["batch", 1, "past", 8]) for name in floats[3:]]
    return model(
        [call], [*inputs, tensor("last", [1], T.INT32), tensor("total", [], T.INT32)], map(tensor, ["y", *caches])
    )


def int4():
    nodes = [
        node("DequantizeLinear", ["x", "one"], ["floats"]),
        node("QuantizeLinear", ["floats", "one"], ["y"], output_dtype=T.INT4),
    ]
    return model(nodes, [tensor("x", [5], T.INT4)], [tensor("floats"), tensor("y", [5], T.INT4)], one=np.float32(1))


def optional():
    kind = helper.make_optional_type_proto(FLOATS)
    nodes = [node("Identity", ["x"], ["y"]), node("Optional", [], ["nothing"], type=FLOATS)]
    return model(nodes, [port("x", kind)], [port("y", kind), port("nothing", kind)])


def write_all(folder):
    dictionary = helper.make_map_type_proto(T.STRING, helper.make_tensor_type_proto(T.FLOAT, []))
    models = {
        "affine": small_models.affine(),
        "wide": small_models.affine(small_models.WIDTH),
        "loop": small_models.loop(),
        "chain": small_models.chain(200),
        "two_outputs": small_models.two_outputs(),
        "negative": model([node("Neg", ["x"], ["y"])], [ROWS], [tensor("y")]),
        "described": described(),
        "attention": attention(),
        "int4": int4(),
        "optional": optional(),
        "strings": passing(helper.make_tensor_type_proto(T.STRING, None)),
        "sequence": passing(helper.make_sequence_type_proto(FLOATS)),
        "zip_map": model(
            [node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", classlabels_strings=["dog", "cat"])],
            [tensor("x", [None, 2])],
            [port("y", helper.make_sequence_type_proto(dictionary))],
        ),
        "dict_vectorizer": model(
            [node("DictVectorizer", ["x"], ["y"], domain="ai.onnx.ml", string_vocabulary=["a", "b", "c"])],
            [port("x", dictionary)],
            [tensor("y")],
        ),
        "sparse": model(
            [node("SparseToDenseMatMul", ["x", "column"], ["y"], domain="com.microsoft")],
            [helper.make_sparse_tensor_value_info("x", T.FLOAT, [2, 3])],
            [tensor("y")],
            column=np.array([[1], [2], [3]], np.float32),
        ),
        "scale": scale(3.0),
        "scale_doubles": scale(3.0, T.DOUBLE, shift=[10.0]),
        "scale_integers": scale(3.0, T.INT32),
        "scale_by_zero": scale(0.0),
        "scale_negative": scale(-1.0),
        "describe": describe(),
        "throw": model([node("Throw", ["x"], ["y"], domain="test")], [ROWS], [tensor("y")]),
        "last": model(
            [node("Neg", ["x"], ["z"]), node("Last", ["x", "x", "z"], ["y"], domain="test")], [ROWS], [tensor("y")]
        ),
    }
    for name, each in models.items():
        onnx.save(each, folder / f"{name}.onnx")
    onnx.save(
        add_bias(), folder / "external.onnx", save_as_external_data=True, location="external.data", size_threshold=0
    )
