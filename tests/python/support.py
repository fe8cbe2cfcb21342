"""Builds small models, and compares Ortolan's answers with those of another engine."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ortolan

NEWEST_OPSET = onnx.defs.onnx_opset_version()
OTHER_OPSETS = {"ai.onnx.ml": 5, "com.microsoft": 1, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}


class Const:
    """Marks an input of `single_node` as an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def randn(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def describe(name, value, free=False):
    """The declaration of an input that takes this array, or this list of arrays."""
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(value[0].dtype), None)
    shape = [None] * value.ndim if free else value.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def build_model(nodes, inputs, outputs, constants=None, opset=NEWEST_OPSET, opsets=None, functions=()):
    """`inputs` are declarations, `outputs` names or declarations, and `constants` arrays by name."""
    outputs = [helper.make_empty_tensor_value_info(each) if isinstance(each, str) else each for each in outputs]
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    used = {node.domain for node in nodes}
    versions = {"": opset, **{domain: v for domain, v in OTHER_OPSETS.items() if domain in used}, **(opsets or {})}
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=imports, functions=functions, ir_version=10)


def single_node(op, inputs, *, outputs=1, opset=NEWEST_OPSET, opsets=None, free=False, **attributes):
    """A model and its feeds. `op` may be "domain:Name", and an input None, a Const, an array or a list of arrays."""
    domain, _, name = op.rpartition(":")
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    given = {key: value for key, value in zip(names, inputs, strict=True) if key}
    constants = {key: value.array for key, value in given.items() if isinstance(value, Const)}
    feeds = {key: v if isinstance(v, list) else np.asarray(v) for key, v in given.items() if key not in constants}
    results = [f"out{i}" for i in range(outputs)]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    declared = [describe(key, value, free) for key, value in feeds.items()]
    return build_model([node], declared, results, constants, opset, opsets), feeds


def retyped(model, old, new):
    """A copy of a model without subgraphs, whose inputs and initializers of one dtype have another."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    old_number, new_number = (helper.np_dtype_to_tensor_dtype(np.dtype(each)) for each in (old, new))
    for port in copy.graph.input:
        if port.type.tensor_type.elem_type == old_number:
            port.type.tensor_type.elem_type = new_number
    for tensor in copy.graph.initializer:
        if tensor.data_type == old_number:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(new), tensor.name))
    return copy


def as_dtype(feeds, dtype):
    """The feeds with all their floats in one dtype."""
    return {
        name: array.astype(dtype, copy=False) if "float" in array.dtype.name else array for name, array in feeds.items()
    }


def load(model, level=None):
    options = ortolan.SessionOptions()
    if level is not None:
        options.graph_optimization_level = level
    return ortolan.InferenceSession(model.SerializeToString(), options)


def run_node(op, inputs, **options):
    model, feeds = single_node(op, inputs, **options)
    return load(model).run(None, feeds)


def reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def peer(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def as_float32(op, inputs, opset=22, **options):
    """What onnxruntime gives in float32, for a floating-point type that it may lack."""
    dtype = inputs[0].dtype
    inputs = [x.astype(np.float32) if isinstance(x, np.ndarray) and x.dtype == dtype else x for x in inputs]
    results = peer(*single_node(op, inputs, opset=opset, **options))
    return [y.astype(dtype) if y.dtype == np.float32 else y for y in results]


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted, rtol, atol)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(np.array(list(actual.values())), np.array(list(expected.values())), rtol, atol)
    elif expected is None:
        assert actual is None
    elif (expected := np.asarray(expected)).dtype.kind in "OUS":
        np.testing.assert_array_equal(actual.astype(str), expected.astype(str), strict=True)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def check_node(op, inputs, *, against=reference, rtol=1e-4, atol=1e-5, **options):
    """Compares one node with `against` (`reference`, `peer` or the outputs themselves), at fixed and at free sizes."""
    model, feeds = single_node(op, inputs, **options)
    expected = against(model, feeds) if callable(against) else against
    for variant in (model, single_node(op, inputs, free=True, **options)[0]):
        assert_same(load(variant).run(None, feeds), expected, rtol, atol)
