"""Writes the models of the Node tests into the folder that it is given."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto as Type
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

WIDTH = 256
ELEMENTS = {
    "float16": Type.FLOAT16,
    "float32": Type.FLOAT,
    "float64": Type.DOUBLE,
    **{
        f"{sign}int{bits}": getattr(Type, f"{sign.upper()}INT{bits}")
        for sign in ("", "u")
        for bits in (4, 8, 16, 32, 64)
    },
    "bool": Type.BOOL,
    "string": Type.STRING,
}


def value(name, shape=None, element=Type.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def build(nodes, inputs, outputs, **constants):
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def affine(width=WIDTH):
    """y = 2 * x + 1 as a matrix product, which is exact for small whole numbers."""
    nodes = [node("MatMul", ["x", "weight"], ["product"]), node("Add", ["product", "bias"], ["y"])]
    ports = [value("x", ["batch", width])], [value("y", ["batch", width])]
    return build(nodes, *ports, weight=2 * np.eye(width, dtype="f"), bias=np.ones(width, "f"))


def fine():
    """y = x times a number that no 16-bit float holds."""
    ports = [value("x", ["batch", WIDTH])], [value("y", ["batch", WIDTH])]
    return build([node("MatMul", ["x", "weight"], ["y"])], *ports, weight=(1 + 2**-12) * np.eye(WIDTH, dtype="f"))


def loop():
    """y = x + x rotated by `trips` columns, at the cost of one matrix product for each trip."""
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("MatMul", ["state", "rotation"], ["next"])],
        "body",
        [value("i", [], Type.INT64), value("go", [], Type.BOOL), value("state")],
        [value("go_on", [], Type.BOOL), value("next")],
    )
    nodes = [node("Loop", ["trips", "yes", "x"], ["last"], body=body), node("Add", ["last", "x"], ["y"])]
    inputs = [value("x", ["batch", WIDTH]), value("trips", [], Type.INT64)]
    return build(nodes, inputs, [value("y")], yes=True, rotation=np.roll(np.eye(WIDTH, dtype="f"), 1, axis=1))


def counter():
    """y = n, counted one by one."""
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("Add", ["count", "one"], ["next"])],
        "body",
        [value("i", [], Type.INT64), value("go", [], Type.BOOL), value("count", [])],
        [value("go_on", [], Type.BOOL), value("next", [])],
    )
    counting = node("Loop", ["n", "yes", "zero"], ["y"], body=body)
    return build(
        [counting], [value("n", [], Type.INT64)], [value("y")], yes=True, zero=np.float32(0), one=np.float32(1)
    )


def hoard():
    """Holds `count` tensors of 128 MiB at once, each full of its index, and gives the largest number in the last."""
    full = [node("Cast", ["i"], ["level"], to=Type.FLOAT), node("Add", ["zeros", "level"], ["full"])]
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), *full, node("SequenceInsert", ["held", "full"], ["more"])],
        "body",
        [value("i", [], Type.INT64), value("go", [], Type.BOOL), helper.make_empty_tensor_value_info("held")],
        [value("go_on", [], Type.BOOL), helper.make_empty_tensor_value_info("more")],
    )
    nodes = [node("ConstantOfShape", ["shape"], ["zeros"]), node("SequenceEmpty", [], ["none"])]
    nodes += [node("Loop", ["count", "yes", "none"], ["all"], body=body), node("SequenceAt", ["all", "end"], ["last"])]
    nodes += [node("ReduceMax", ["last"], ["y"])]
    return build(nodes, [value("count", [], Type.INT64)], [value("y")], shape=[2**25], yes=True, end=-1)


def chain(length):
    """Slow to load."""
    names = ["x", *(f"t{i}" for i in range(length - 1)), "y"]
    nodes = [node("Sin" if i % 2 else "Cos", [names[i]], [names[i + 1]]) for i in range(length)]
    return build(nodes, [value("x", ["batch", WIDTH])], [value("y")])


def arithmetic():
    """`scale` is an input that may be left out."""
    nodes = [node("Add", ["a", "b"], ["sum"], name="adder"), node("Mul", ["sum", "scale"], ["scaled"])]
    inputs = [value("a", ["n", 2]), value("b", [None, 2]), value("scale", [])]
    return build(nodes, inputs, [value("sum", ["n", 2]), value("scaled", ["n", 2])], scale=np.float32(10))


def cache():
    """Gives a longer cache twice, and its input once more."""
    nodes = [
        node("Concat", ["past", "x"], ["present"], axis=2),
        node("Identity", ["present"], ["same"]),
        node("Identity", ["past"], ["old"]),
    ]
    inputs = [value(name, [1, 2, None, 1]) for name in ("past", "x")]
    return build(nodes, inputs, [value(name) for name in ("present", "same", "old")])


def identity(declared):
    return build([node("Identity", ["x"], ["y"])], *([helper.make_value_info(name, declared)] for name in "xy"))


def cast(source, target):
    return build([node("Cast", ["x"], ["y"], to=target)], [value("x", None, source)], [value("y", None, target)])


def zip_map(key, **labels):
    scores = helper.make_sequence_type_proto(helper.make_map_type_proto(key, helper.make_tensor_type_proto(1, [])))
    zipping = node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", **labels)
    return build([zipping], [value("x", ["n", 2])], [helper.make_value_info("y", scores)])


def vectorizer(key, **vocabulary):
    counts = helper.make_value_info("x", helper.make_map_type_proto(key, helper.make_tensor_type_proto(1, [])))
    return build([node("DictVectorizer", ["x"], ["y"], domain="ai.onnx.ml", **vocabulary)], [counts], [value("y")])


def models():
    floats = helper.make_tensor_type_proto(Type.FLOAT, None)
    unknown = [node("Frobnicate", ["x"], ["t"]), node("Twiddle", ["t"], ["y"])]
    through_integers = [node("Cast", ["x"], ["t"], to=Type.INT32), node("Cast", ["t"], ["y"], to=Type.FLOAT)]
    gather = node("Gather", ["table", "x"], ["y"], name="lookup")
    return {
        "affine": affine(),
        "heavy": affine(1024),
        "loop": loop(),
        "counter": counter(),
        "hoard": hoard(),
        "chain": chain(20_000),
        "arithmetic": arithmetic(),
        "gather": build([gather], [value("x", ["n"], Type.INT64)], [value("y")], table=np.arange(3, dtype="f")),
        "fine": fine(),
        "through_integers": build(through_integers, [value("x", ["n", 2])], [value("y")]),
        "cache": cache(),
        "zeros": build([node("ConstantOfShape", ["x"], ["y"])], [value("x", [1], Type.INT64)], [value("y")]),
        "unknown": build(unknown, [value("x")], [value("y")]),
        "odd_names": build([node("Neg", ["größe"], ["__proto__"])], [value("größe")], [value("__proto__")]),
        "sequence": identity(helper.make_sequence_type_proto(floats)),
        "optional": identity(helper.make_optional_type_proto(floats)),
        "zip_strings": zip_map(Type.STRING, classlabels_strings=["no", "yes"]),
        "zip_integers": zip_map(Type.INT64, classlabels_int64s=[7, 2**60]),
        "count_strings": vectorizer(Type.STRING, string_vocabulary=["a", "b", "c"]),
        "count_integers": vectorizer(Type.INT64, int64_vocabulary=[7, 2**60]),
        "to_bfloat16": cast(Type.FLOAT, Type.BFLOAT16),
        **{f"from_{name}": cast(ELEMENTS[name], Type.FLOAT) for name in ("int4", "uint4", "float16", "bool")},
        **{f"same_{name}": identity(helper.make_tensor_type_proto(code, None)) for name, code in ELEMENTS.items()},
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, model in models().items():
        onnx.save(model, folder / f"{name}.onnx")
    onnx.save(affine(), folder / "external.onnx", save_as_external_data=True, location="weights.bin")
