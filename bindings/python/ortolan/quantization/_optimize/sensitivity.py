"""Finds how much of the error each layer causes."""

from collections.abc import Callable

import numpy as np
from onnx import GraphProto, TensorProto, helper

from .._builder import Builder, replace_layers
from .._layers import Layer
from .._model import Model
from .errors import Judge
from .methods import Method


def measure_sensitivities(
    method: Method, judge: Judge, threads: int, progress: Callable[[int, int], None]
) -> dict[str, float]:
    """The squared error when only the layers that read one value are quantised, by that value.

    Rounding errors are independent, so these squares add up to about that of the error with all of them.
    """
    values = list(dict.fromkeys(layer.input for layer in method.layers))
    model, switch = _switchable(method, values)
    session, squares = model.session(threads=threads), {}
    for number, value in enumerate(values):
        progress(number, len(values))
        errors = judge.measure(session, extra={switch: np.array(number, np.int64)})
        squares[value] = min(errors.worst, 1) ** 2
    return squares


def _switchable(method: Method, values: list[str]) -> tuple[Model, str]:
    """Has both forms of each layer, and an input that says which are quantised. One load then serves all the trials."""
    switch = Builder(method.model, method.model.names()).name("quantized_layers")

    def body(branch: Builder, result: str) -> GraphProto:
        return helper.make_graph(
            branch.nodes, result, [], [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
        )

    def rule(graph: Builder, layer: Layer) -> None:
        narrow, wide = graph.subgraph(), graph.subgraph()
        method.rule(narrow, layer)
        for node in layer.nodes:
            wide.copy(node)
        wide.name_result(graph.name(f"{layer.output}_wide"))
        chosen = graph.op("Equal", switch, graph.constant("number", np.array(values.index(layer.input), np.int64)))
        then, otherwise = (body(branch, branch.nodes[-1].output[0]) for branch in (narrow, wide))
        graph.op("If", chosen, then_branch=then, else_branch=otherwise)

    model = replace_layers(method.model, method.layers, rule)
    model.proto.graph.input.append(helper.make_tensor_value_info(switch, TensorProto.INT64, []))
    return model, switch
