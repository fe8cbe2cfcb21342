"""The parts of a graph that run in Python: a fallback, or what follows a run."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node, map_arg

from ._builder import Value
from ._nodes import arranged, base_of, fake_of, fills_its_memory, is_number, is_view, number_type, order_of
from ._plan import Call
from ._support import Unsupported

if TYPE_CHECKING:
    from ._lowering import Lowering


class Fragment:
    """Builds a function of the run's state and of `operands` from the core.

    The core lays tensors out as it likes, but PyTorch has traced certain strides, offsets and aliases. So a view is
    made again here, of a base that lies as expected.
    """

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.operands: list[Value] = []
        self._graph = torch.fx.Graph()
        self._state, self._operands = self._graph.placeholder("state"), self._graph.placeholder("operands")
        self._fetched: dict[Node, Any] = {}

    def call(self, function: Any, *arguments: Any) -> Node:
        return self._graph.call_function(function, arguments)

    def take(self, value: Value) -> Node:
        self.operands.append(value)
        return self.call(operator.getitem, self._operands, len(self.operands) - 1)

    def run(self, node: Node) -> Node:
        arguments, keywords = map_arg((node.args, node.kwargs), self.fetch)
        self._fetched[node] = self._graph.call_function(node.target, arguments, keywords)
        return self._fetched[node]

    def keep(self, node: Node) -> None:
        self.call(operator.setitem, self._state, node.name, self.fetch(node))

    def fetch(self, node: Node) -> Any:
        if node not in self._fetched:
            self._fetched[node] = self._fetch(node)
        return self._fetched[node]

    def finish(self, results: Sequence[Any]) -> Call:
        self._graph.output(list(results))
        call: Call = torch.fx.GraphModule(self.lowering.module, self._graph).forward
        return call

    def _fetch(self, node: Node) -> Any:
        if self.lowering.in_state(node):
            self.lowering.read_in_python.add(node)
            return self.call(operator.getitem, self._state, node.name)
        if node.op == "get_attr":
            return self._graph.get_attr(node.target)
        if is_number(fake := fake_of(node)):
            return self._number(node, fake)
        if node.target is torch.ops.aten.copy_.default:
            return self.fetch(node.args[0])
        return self.run(node) if self._remakes(node) else self._tensor(node)

    def _number(self, node: Node, fake: Any) -> Any:
        if isinstance(fake, bool | int | float):
            return fake
        try:
            value = self.lowering.builder.value(fake, number_type(fake))
        except Unsupported:
            if node.op == "placeholder":
                raise
            return self.run(node)
        return self._graph.call_method("item", (self.take(value),))

    def _remakes(self, node: Node) -> bool:
        return is_view(node)

    def _tensor(self, node: Node) -> Node:
        return self.call(arranged, self.take(self.lowering.values[node]), order_of(fake_of(node)))


class Epilogue(Fragment):
    """Its operands are the results of the run. The first `visible` outputs are the user's, and the rest are saved."""

    def __init__(self, lowering: Lowering, outputs: Sequence[Any], visible: int) -> None:
        super().__init__(lowering)
        self._orders: dict[int, tuple[int, ...]] = {}
        self._visible = {base_of(node) for node in outputs[:visible] if isinstance(node, Node)}
        self._sharers: dict[Node, set[Node]] = {}
        for node in outputs:
            if isinstance(node, Node):
                self._sharers.setdefault(base_of(node), set()).add(node)

    @property
    def orders(self) -> list[tuple[int, ...] | None]:
        return [self._orders.get(index) for index in range(len(self.operands))]

    def watch(self, node: Node) -> Node:
        """Its value as the core computed it."""
        return self.take(self.lowering.values[node]) if node in self.lowering.values else self.fetch(node)

    def _remakes(self, node: Node) -> bool:
        if not is_view(node):
            return False
        base = base_of(node)
        if self.lowering.in_state(base) or node not in self.lowering.values or node not in self._sharers.get(base, ()):
            return True
        return base in self._visible and (len(self._sharers[base]) > 1 or not fills_its_memory(fake_of(node)))

    def _tensor(self, node: Node) -> Node:
        if base_of(node) in self._visible or node not in self._sharers.get(base_of(node), ()):
            self._orders[len(self.operands)] = order_of(fake_of(node))
        return self.take(self.lowering.values[node])
