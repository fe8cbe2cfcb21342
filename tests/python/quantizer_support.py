"""Small networks for the quantisers, and the error of what they write."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

import ortolan
from formulas import Formula
from support import load


def normal(*shape, seed=0, scale=1):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def named(model):
    """Each node takes the name of its operator and a count, such as Conv0."""
    counts = Counter()
    for node in model.graph.node:
        node.name = f"{node.op_type}{counts[node.op_type]}"
        counts[node.op_type] += 1
    return model


def convolutional(opset=21):
    """It has a batch norm, a residual sum, a gate, a depthwise layer, pooling, a Concat and a head."""
    graph = Formula(opset=opset)
    x, same = graph.input(normal(1, 4, 12, 12), ["batch", 4, 12, 12]), {"pads": [1, 1, 1, 1]}
    norm = [1 + normal(16, seed=1) / 4, normal(16, seed=2), normal(16, seed=3), 1 + normal(16, seed=4) ** 2]
    stem = x.Conv(normal(16, 4, 3, 3) / 6, **same).BatchNormalization(*norm).Relu()
    inner = stem.Conv(normal(16, 16, 3, 3) / 12, normal(16), **same).Relu().Conv(normal(16, 16, 1, 1) / 4)
    total = (inner + stem).Relu().MaxPool(kernel_shape=[2, 2], strides=[2, 2])
    deep = total.Conv(normal(16, 1, 3, 3) / 3, normal(16, seed=5), group=16, **same)
    both = (deep * deep.Sigmoid()).Concat(total, axis=1).Conv(normal(24, 32, 1, 1) / 6).Clip(0, 6)
    return named(graph.model(both.GlobalAveragePool().Flatten().Gemm(normal(10, 24), normal(10), transB=1)))


def images(count, first=0):
    return [{"x0": normal(2, 4, 12, 12, seed=seed)} for seed in range(first, first + count)]


def operators_of(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def errors_of(path, model, feeds):
    """On Ortolan and on onnxruntime: the relative error of the file's first output, against the model's."""
    exact, proto = onnxruntime.SessionOptions(), onnx.load(path)
    types = {tensor.name: tensor.data_type for tensor in proto.graph.initializer}
    # Its sums saturate on AVX2 without this entry, which makes it refuse operators on signed activations.
    if not any(
        node.op_type.startswith("QLinear") and types.get(node.input[2]) == onnx.TensorProto.INT8
        for node in proto.graph.node
    ):
        exact.add_session_config_entry("session.x64quantprecision", "1")
    sessions = [load(model), ortolan.InferenceSession(path), onnxruntime.InferenceSession(path, exact)]
    expected, *outputs = (np.float64([session.run(None, feed)[0] for feed in feeds]) for session in sessions)
    return [np.linalg.norm(each - expected) / np.linalg.norm(expected) for each in outputs]
