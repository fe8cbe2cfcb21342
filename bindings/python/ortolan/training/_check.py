"""ORTOLAN_CHECK: each graph runs in PyTorch as well, and the first value that differs is named."""

import copy
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from ._nodes import arranged, fake_of, is_python_op, is_random, operator_name, order_of, source_of
from ._sessions import Session

# Sums are taken in another order, so an element may be off by this share of the tensor's largest, and by the floor.
_TOLERANCES = {torch.float64: (1e-7, 1e-10), torch.float16: (1e-2, 1e-3), torch.bfloat16: (5e-2, 1e-2)}
_DEFAULT_TOLERANCE = (1e-3, 1e-5)
# Such rounding also moves a few comparisons and maxima.
_DISCRETE_SHARE = 1e-3


class MismatchWarning(UserWarning):
    """Under ORTOLAN_CHECK=1, Ortolan and PyTorch have computed different values."""


def _producer(node: Node) -> Node:
    return node.args[0] if node.target is operator.getitem else node


def _is_unrepeatable(node: Node) -> bool:
    """PyTorch would draw other numbers, find other garbage, or call the user's function again."""
    producer = _producer(node)
    return is_random(producer) or "empty" in getattr(producer.target, "__name__", "") or is_python_op(producer)


def _difference(ours: torch.Tensor, theirs: torch.Tensor) -> str | None:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"PyTorch gives {_described(theirs)}"
    if ours.numel() == 0 or ours.layout != torch.strided:
        return None
    if ours.dtype.is_floating_point or ours.dtype.is_complex:
        share, floor = _TOLERANCES.get(ours.dtype, _DEFAULT_TOLERANCE)
        ours, theirs = (each.to(torch.complex128 if each.is_complex() else torch.float64) for each in (ours, theirs))
        largest = theirs.abs().nan_to_num(0, 0, 0).max().item()
        wrong, allowed = ~torch.isclose(ours, theirs, 0, floor + share * largest, equal_nan=True), 0.0
    else:
        wrong, allowed = ours != theirs, _DISCRETE_SHARE * ours.numel()
    if (count := int(wrong.sum())) <= allowed:
        return None
    place = tuple(wrong.nonzero()[0].tolist())
    values = f"Ortolan gives {ours[place].item():.7g} and PyTorch {theirs[place].item():.7g}"
    return f"{count} of its {ours.numel()} elements differ, first at {list(place)}, where {values}"


def _described(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


class _Mismatch(Exception):
    pass


class _Reference(Interpreter):
    """Runs the graph in PyTorch, until a value differs from the one that Ortolan gave."""

    def __init__(self, module: GraphModule, ours: dict[Node, Any]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._ours = ours

    def run_node(self, node: Node) -> Any:
        ours = self._ours.get(node)
        if _is_unrepeatable(node):
            return arranged(ours, order_of(fake_of(node))) if isinstance(ours, torch.Tensor) else None
        theirs = super().run_node(node)
        if ours is not None and (difference := _difference(ours, theirs)):
            place, code = source_of(_producer(node))
            origin = f"\n  at {place}\n    {code}".rstrip() if place else ""
            raise _Mismatch(f"{node.name} = {operator_name(_producer(node))}, {_described(ours)}: {difference}{origin}")
        return theirs


class Checker:
    """Stands in for a session. A run shows only what leaves the graph, so that the usual fused kernels are checked.

    Where that differs, the run is repeated with every value on show.
    """

    def __init__(
        self,
        module: GraphModule,
        kind: str,
        load: Callable[[Sequence[Node]], Session],
        as_traced: Callable[[list[Any]], list[Any]],
    ) -> None:
        self._module, self._kind, self._load, self._as_traced = module, kind, load, as_traced
        self._all = [n for n in module.graph.nodes if n.op == "call_function" and isinstance(fake_of(n), torch.Tensor)]
        self._all = [node for node in self._all if node.target is not torch.ops.aten.copy_.default]
        leaving = {each for node in module.graph.nodes if _is_exit(node) for each in node.all_input_nodes}
        runs_once = any(map(is_python_op, module.graph.nodes))
        self._shown = [node for node in self._all if runs_once or node in leaving or _is_unrepeatable(node)]
        self._session = load(self._shown)
        self._has_warned = False

    def run(self, arguments: list[Any]) -> list[Any]:
        before, random_state = _copies(arguments), torch.get_rng_state()
        outputs, ours = _split(self._session.run(arguments), self._shown)
        if not self._has_warned and (mismatch := self._compare(before, ours)):
            if len(self._shown) < len(self._all):
                with torch.random.fork_rng(devices=[]):
                    torch.set_rng_state(random_state)
                    _, ours = _split(self._load(self._all).run(_copies(before)), self._all)
                mismatch = self._compare(before, ours) or mismatch
            self._has_warned = True
            message = f"in a {self._kind} graph, the first value that differs from PyTorch's is {mismatch}"
            warnings.warn(message, MismatchWarning, stacklevel=1)
        return outputs

    def _compare(self, arguments: list[Any], ours: dict[Node, Any]) -> str | None:
        try:
            _Reference(self._module, ours).run(*self._as_traced(_copies(arguments)), enable_io_processing=False)
        except _Mismatch as mismatch:
            return str(mismatch)
        return None


def _is_exit(node: Node) -> bool:
    return node.op == "output" or node.target is torch.ops.aten.copy_.default


def _copies(arguments: list[Any]) -> list[Any]:
    """With the same strides and aliases, since the graph may write to its arguments."""
    memo: dict[Any, Any] = {}
    return [copy.deepcopy(each.detach(), memo) if isinstance(each, torch.Tensor) else each for each in arguments]


def _split(results: list[Any], shown: list[Node]) -> tuple[list[Any], dict[Node, Any]]:
    count = len(results) - len(shown)
    return results[:count], dict(zip(shown, results[count:], strict=True))
