"""Writes graphs as Python expressions."""

import re
from collections import Counter

import numpy as np
from onnx import helper

import ortolan
from support import build_model, describe


class Wire:
    def __init__(self, graph, name):
        self.graph, self.name = graph, name

    def __getattr__(self, op):
        return lambda *inputs, **attributes: self.graph.op(op, self, *inputs, **attributes)


for method, op_name in {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "truediv": "Div",
    "matmul": "MatMul",
    "pow": "Pow",
}.items():
    setattr(Wire, f"__{method}__", lambda a, b, op=op_name: a.graph.op(op, a, b))
    setattr(Wire, f"__r{method}__", lambda a, b, op=op_name: a.graph.op(op, b, a))
Wire.__array_ufunc__ = None


class Formula:
    """Numbers become constants of `dtype`, lists int64 constants, and arrays constants as they are."""

    def __init__(self, dtype=np.float32, opset=21):
        self.dtype, self.opset = dtype, opset
        self.nodes, self.inputs, self.constants, self.feeds = [], [], {}, {}

    def input(self, array, shape=None):
        name = f"x{len(self.inputs)}"
        self.feeds[name] = array
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(
            describe(name, array) if shape is None else helper.make_tensor_value_info(name, element, shape)
        )
        return Wire(self, name)

    def name_of(self, value):
        if value is None or isinstance(value, Wire):
            return "" if value is None else value.name
        dtype = np.int64 if isinstance(value, list) else getattr(value, "dtype", self.dtype)
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value, dtype)
        return name

    def op(self, op, *inputs, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.name_of(value) for value in inputs], [name], **attributes))
        return Wire(self, name)

    def model(self, *outputs):
        return build_model(self.nodes, self.inputs, [wire.name for wire in outputs], self.constants, self.opset)


def steps_of(model, options=None):
    """The operators that a session would run."""
    return re.findall(r" = ([\w:.]+)\(", ortolan.describe_graph(model.SerializeToString(), options))


def fused_steps_of(model):
    """How often each operator runs, without its prefix, before a provider merges activations into other steps."""
    options = ortolan.SessionOptions()
    options.graph_optimization_level = ortolan.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return Counter(step.rpartition(":")[2] for step in steps_of(model, options))
