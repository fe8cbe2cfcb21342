"""Gradients that a custom function gives as None.

Eager mode skips all that only such a gradient leads to. A parameter then gets no gradient, and an optimiser leaves it
alone. A graph skips nothing, and carries zeros instead. So a flag travels beside them, which says that they are absent.
"""

import functools
import operator
from typing import Any, TypeAlias

import torch
from torch.fx import GraphModule, Node

from .._internals import aten
from .._nodes import add_call, fake_of, is_python_op
from .operators import is_absent

# The gradients of custom functions that a value is made of, each as its node and its place among the results.
Origins: TypeAlias = frozenset[tuple[Node, int] | None]
_CERTAIN: Origins = frozenset([None])  # One of the graph's incoming gradients leads to it by another way.


class AbsentGradients:
    """Adds the flags to a backward graph. Those of its outputs become further outputs."""

    def __init__(self, module: GraphModule) -> None:
        self._flags: dict[Origins, Node] = {}
        self._origins: dict[Any, Origins] = {}
        self._flagged: list[int] = []
        if any(map(is_python_op, module.graph.nodes)):
            for node in list(module.graph.nodes):
                self._visit(node)
            module.recompile()

    def dropped_from(self, outputs: list[Any]) -> list[Any]:
        """Takes the outputs of a run, and gives the gradients."""
        count = len(outputs) - len(self._flagged)
        for place, flag in zip(self._flagged, outputs[count:], strict=True):
            if is_absent(outputs[place], flag):
                outputs[place] = None
        return outputs[:count]

    def _visit(self, node: Node) -> None:
        if node.op == "output":
            outputs = node.args[0]
            self._flagged = [place for place, each in enumerate(outputs) if self._may_be_absent(each)]
            node.args = ((*outputs, *(self._flag(outputs[place], node) for place in self._flagged)),)
        elif node.op == "placeholder":
            self._origins[node] = _CERTAIN if node.name.startswith("tangents") else frozenset()
        elif is_python_op(node):
            name, ticket, gradients, places, *rest = node.args
            flagged = [pair for pair in zip(gradients, places, strict=True) if self._may_be_absent(pair[0])]
            flags = [self._flag(gradient, node) for gradient, _ in flagged]
            node.args = (name, ticket, [*gradients, *flags], [*places, *(place for _, place in flagged)], *rest)
        elif node.target is operator.getitem and is_python_op(node.args[0]):
            self._origins[node] = frozenset([node.args])
        elif isinstance(fake_of(node), torch.Tensor | list | tuple):
            origins: Origins = frozenset().union(*(self._origins.get(each, ()) for each in node.all_input_nodes))
            self._origins[node] = _CERTAIN if None in origins else origins
            for each in node.all_input_nodes:
                if self._may_be_absent(each) and self._origins[each] != self._origins[node]:
                    node.replace_input_with(each, self._cleared(each, node))

    def _may_be_absent(self, node: Any) -> bool:
        return self._origins.get(node, _CERTAIN) not in (_CERTAIN, frozenset())

    def _flag(self, gradient: Node, before: Node) -> Node:
        origins = self._origins[gradient]
        if origins not in self._flags:
            flags = [
                add_call(
                    before, aten.select.int, add_call(before, operator.getitem, op, len(fake_of(op)) - 1), 0, place
                )
                for op, place in sorted(filter(None, origins))
            ]
            self._flags[origins] = functools.reduce(
                functools.partial(add_call, before, aten.logical_and.default), flags
            )
        return self._flags[origins]

    def _cleared(self, gradient: Node, before: Node) -> Node:
        """Zeros turn into NaN where a slope is infinite, which must not spoil the gradient that they are added to."""
        call = functools.partial(add_call, before)
        if gradient.target is operator.getitem and is_python_op(gradient.args[0]):
            return gradient
        spoilt = call(aten.logical_and.default, call(aten.isnan.default, gradient), self._flag(gradient, before))
        return call(aten.where.self, spoilt, call(aten.new_zeros.default, gradient, []), gradient)
