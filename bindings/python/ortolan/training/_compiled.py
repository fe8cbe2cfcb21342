"""What AOTAutograd calls in place of a graph."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .. import _core
from . import _sessions
from ._check import Checker
from ._devices import place
from ._effects import unwrap_effects
from ._internals import OperatorBase
from ._lowering import Lowering
from ._nodes import arranged, can_cross, fake_of, is_activation, is_python_op, operator_name, order_of, source_of
from ._python_op.absence import AbsentGradients
from ._report import GRAPHS, GraphReport
from ._support import FORCED, FallbackPolicy, Fallbacks, Unsupported

_FORCED = {
    "inference": [FallbackPolicy.FALLBACK_FORCE_TORCH_FORWARD],
    "forward": [FallbackPolicy.FALLBACK_FORCE_TORCH_FORWARD],
    "backward": [FallbackPolicy.FALLBACK_FORCE_TORCH_FORWARD, FallbackPolicy.FALLBACK_FORCE_TORCH_BACKWARD],
}


class _Calls(threading.local):
    count = 0


CALLS = _Calls()  # Of any compiled graph, on this thread.


def _first_line(module: GraphModule) -> str:
    return next(filter(None, (source_of(node)[0] for node in module.graph.nodes)), "")


def left_to_pytorch(module: GraphModule, reason: str, fallbacks: Fallbacks) -> Callable[..., Any]:
    """Runs one of Dynamo's graphs as it is."""
    fallbacks.take(FallbackPolicy.FALLBACK_UNSUPPORTED_TORCH_MODEL, reason)
    GRAPHS.append(report := GraphReport("forward", _first_line(module), reason=reason))

    def run(*inputs: Any) -> Any:
        CALLS.count += 1
        report.runs_in_pytorch += 1
        return module(*inputs)

    return run


class CompiledGraph:
    def __init__(self, module: GraphModule, kind: str, visible: int, fallbacks: Fallbacks) -> None:
        unwrap_effects(module)
        self._absent = AbsentGradients(module) if kind == "backward" else None
        self._module, self._kind, self._visible, self._fallbacks = module, kind, visible, fallbacks
        self._boxed_call = True  # It takes its arguments as one list, which it may empty.
        self._report = GraphReport(kind, _first_line(module))
        self._engine: _sessions.Session | Checker | None = None
        self._prepared = False
        if _sessions.registered:
            self._prepare()
        GRAPHS.append(self._report)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        CALLS.count += 1
        outputs = self._run(arguments)
        return self._absent.dropped_from(outputs) if self._absent else outputs

    def _run(self, arguments: list[Any]) -> list[Any]:
        if not self._prepared and _sessions.registered:
            self._prepare()
        if self._engine is None or not _sessions.registered:
            self._report.runs_in_pytorch += 1
            return list(self._module(*self._as_traced(arguments)))
        self._report.runs += 1
        return self._engine.run(arguments)

    def _prepare(self) -> None:
        _sessions.session_limit()  # A mistake there is no reason to fall back.
        try:
            self._engine = self._compile()
        except Unsupported as reason:
            self._fall_back(reason.flag, str(reason))
        self._prepared = True
        _core.log_verbose(str(self._report))

    def _compile(self) -> _sessions.Session | Checker:
        for flag in filter(self._fallbacks.allows, _FORCED[self._kind]):
            raise Unsupported(FORCED, flag)
        device, provider = self._place()

        def load(watched: Sequence[Node] = ()) -> _sessions.Session:
            lowering = Lowering(self._module, device, backward=self._kind == "backward")
            try:
                lowering.declare_inputs()
                lowering.lower_nodes()
                session = _sessions.Session(lowering.plan(self._visible, provider, watched))
                session.runner()
            except (Unsupported, MemoryError):
                raise
            except Exception as error:  # PyTorch can still run it, where the policy allows.
                raise Unsupported(f"{lowering.builder.label}: {error}") from error
            self._record(provider, lowering.translated, lowering.fallbacks)
            return session

        if os.environ.get("ORTOLAN_CHECK", "0") in ("", "0"):
            return load()
        return Checker(self._module, self._kind, load, self._as_traced)

    def _fall_back(self, flag: FallbackPolicy, reason: str) -> None:
        self._fallbacks.take(flag, reason)
        self._report.reason = reason
        nodes = (node for node in self._module.graph.nodes if isinstance(node.target, OperatorBase))
        self._record(None, Counter(), dict.fromkeys(nodes, reason))

    def _record(self, provider: str | None, translated: Counter[str], in_pytorch: dict[Node, str]) -> None:
        report = self._report
        report.provider, report.operators = provider, translated
        report.python_ops = Counter(operator_name(node) for node in in_pytorch if is_python_op(node))
        report.fallbacks = Counter(operator_name(node) for node in in_pytorch if not is_python_op(node))
        reasons = {operator_name(node): reason for node, reason in in_pytorch.items()}
        for name in report.fallbacks if provider else ():
            _core.log_verbose(f"{name} runs in PyTorch: {reasons[name]}")

    def _place(self) -> tuple[torch.device, str]:
        fakes = [fake for node in self._module.graph.nodes if isinstance(fake := fake_of(node), torch.Tensor)]
        device, provider = place(fake.device for fake in fakes)
        for fake in map(fake_of, self._module.graph.find_nodes(op="placeholder")):
            if self._kind != "backward" and isinstance(fake, torch.Tensor) and not can_cross(fake, fake.device):
                reason = f"operators on inputs of type {fake.dtype} and layout {fake.layout}"
                self._fallbacks.take(FallbackPolicy.FALLBACK_UNSUPPORTED_DATA, reason)
        return device, provider

    def _as_traced(self, arguments: list[Any]) -> list[Any]:
        """A forward run on Ortolan saves activations in any layout, which PyTorch's views would refuse."""
        if self._kind != "backward":
            return arguments
        nodes = self._module.graph.find_nodes(op="placeholder")
        return [
            arranged(given, order_of(fake_of(node)))
            if is_activation(node) and isinstance(given, torch.Tensor) and can_cross(given, given.device)
            else given
            for node, given in zip(nodes, arguments, strict=True)
        ]
