"""Folds what scales and shifts a convolution's result into its weights. A runtime cannot once they are integers."""

from dataclasses import replace

import numpy as np
from onnx import NodeProto

from ortolan._values.types import Array

from ._builder import Builder, replace_layers
from ._layers import Index, Layer, find_layers
from ._model import Model, attributes_of, op_of


def folded(model: Model) -> Model:
    index = Index(model)
    convolutions = [layer for layer in find_layers(index) if layer.op_type == "Conv" and not layer.addend]
    layers = [layer for layer in (_fold(index, layer) for layer in convolutions) if len(layer.nodes) > 1]
    return replace_layers(model, layers, _write) if layers else model


def _fold(index: Index, layer: Layer) -> Layer:
    while (node := index.absorbable_reader(layer.output)) is not None and (step := _step_of(index, layer, node)):
        scale, shift = step
        weights = layer.weights * scale.reshape(-1, *[1] * (layer.weights.ndim - 1))
        bias = shift if layer.bias is None else layer.bias * scale + shift
        layer = replace(layer, nodes=(*layer.nodes, node), weights=weights, bias=bias)
    return layer


def _step_of(index: Index, layer: Layer, node: NodeProto) -> tuple[Array, Array] | None:
    """The scale and the shift that the node applies to each channel, if that is all that it does."""
    channels, rank, op = len(layer.weights), layer.weights.ndim, op_of(node)
    others = [index.floats(name) for name in node.input if name != layer.output]
    arrays = [array for array in others if array is not None and np.isfinite(array).all()]
    ones, zeros = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    if op == "Identity":
        return ones, zeros
    if op == "BatchNormalization" and [array.shape for array in arrays] == [(channels,)] * 4:
        settings = attributes_of(node)
        if node.input[0] != layer.output or any(node.output[1:]) or settings.get("training_mode"):
            return None
        gain, shift, mean, variance = arrays
        scale = gain / np.sqrt(variance + np.float32(settings.get("epsilon", 1e-5)))
        return scale, shift - mean * scale
    if op in ("Add", "Mul") and len(arrays) == 1 and not node.attribute:
        shape = (1,) * (rank - arrays[0].ndim) + arrays[0].shape
        if shape in ((1,) * rank, (1, channels) + (1,) * (rank - 2)):
            vector = arrays[0].ravel() * ones
            return (ones, vector) if op == "Add" else (vector, zeros)
    return None


def _write(graph: Builder, layer: Layer) -> None:
    assert layer.bias is not None
    weights, bias = (graph.constant(f"{layer.node.input[1]}_folded", array) for array in (layer.weights, layer.bias))
    graph.op("Conv", layer.input, weights, bias, **attributes_of(layer.node))
    graph.nodes[-1].name = layer.node.name  # Callers select nodes by their names.
