"""What AOTAutograd calls in place of a graph."""

from collections import Counter
from typing import Any

import torch
from torch.fx import GraphModule

from .. import _core
from .._errors import InvalidGraph
from .._errors import Unsupported as LacksOperator
from . import _sessions
from ._lowering import Lowering
from ._nodes import arranged, can_cross, fake_of, is_activation, operator_name, order_of, source_of
from ._plan import Plan
from ._report import GRAPHS, GraphReport
from ._support import FallbackPolicy, Fallbacks, Unsupported

_FORCED = {
    "inference": [FallbackPolicy.FALLBACK_FORCE_TORCH_FORWARD],
    "forward": [FallbackPolicy.FALLBACK_FORCE_TORCH_FORWARD],
    "backward": [FallbackPolicy.FALLBACK_FORCE_TORCH_FORWARD, FallbackPolicy.FALLBACK_FORCE_TORCH_BACKWARD],
}


def run_plan(plan: Plan, runner: _core.Runner, arguments: list[Any]) -> list[Any]:
    """Empties `arguments`, so that the run holds the last reference to what is donated."""
    state = {name: arguments[index] for name, index in plan.kept.items()}
    inputs = [arguments[index] for index in plan.inputs]
    arguments.clear()
    if plan.seeded:
        inputs.append(torch.randint(2**62, (), device="cpu"))
    return plan.epilogue(state, runner.run(inputs, state))


class CompiledGraph:
    def __init__(self, module: GraphModule, kind: str, visible: int, fallbacks: Fallbacks) -> None:
        self._module, self._kind, self._visible, self._fallbacks = module, kind, visible, fallbacks
        self._boxed_call = True  # It takes its arguments as one list, which it may empty.
        places = (source_of(node)[0] for node in module.graph.nodes)
        self._report = GraphReport(kind, next(filter(None, places), ""))
        self._session: _sessions.Session | None = None
        self._prepared = False
        if _sessions.registered:
            self._prepare()
        GRAPHS.append(self._report)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        if not self._prepared and _sessions.registered:
            self._prepare()
        if self._session is None or not _sessions.registered:
            self._report.runs_in_pytorch += 1
            return list(self._module(*self._as_traced(arguments)))
        self._report.runs += 1
        return run_plan(self._session.plan, self._session.runner(), arguments)

    def _prepare(self) -> None:
        try:
            self._session = self._compile()
        except Unsupported as reason:
            self._fallbacks.take(reason.flag, str(reason))
            self._report.reason = str(reason)
            nodes = (node for node in self._module.graph.nodes if isinstance(node.target, torch._ops.OperatorBase))
            self._report.fallbacks = Counter(map(operator_name, nodes))
        self._prepared = True
        _core.log_verbose(str(self._report))

    def _compile(self) -> _sessions.Session:
        for flag in filter(self._fallbacks.allows, _FORCED[self._kind]):
            raise Unsupported("its policy asks for that", flag)
        device, provider = self._place()
        lowering = Lowering(self._module, device, backward=self._kind == "backward")
        lowering.declare_inputs()
        lowering.lower_nodes()
        session = _sessions.Session(lowering.plan(self._visible, provider))
        try:
            session.runner()
        except (InvalidGraph, LacksOperator) as error:
            raise Unsupported(str(error)) from error
        self._report.provider, self._report.operators = provider, lowering.translated
        for node, reason in lowering.fallbacks.items():
            self._report.fallbacks[operator_name(node)] += 1
            _core.log_verbose(f"{operator_name(node)} runs in PyTorch: {reason}")
        return session

    def _place(self) -> tuple[torch.device, str]:
        fakes = [fake for node in self._module.graph.nodes if isinstance(fake := fake_of(node), torch.Tensor)]
        for fake in fakes:
            if fake.device.type != "cpu":
                reason = f"it has no provider for the device {fake.device}"
                raise Unsupported(reason, FallbackPolicy.FALLBACK_UNSUPPORTED_DEVICE)
        device = torch.device("cpu")
        for fake in map(fake_of, self._module.graph.find_nodes(op="placeholder")):
            if self._kind != "backward" and isinstance(fake, torch.Tensor) and not can_cross(fake, device):
                reason = f"operators on inputs of type {fake.dtype} and layout {fake.layout}"
                self._fallbacks.take(FallbackPolicy.FALLBACK_UNSUPPORTED_DATA, reason)
        return device, "CPUExecutionProvider"

    def _as_traced(self, arguments: list[Any]) -> list[Any]:
        """A forward run on Ortolan saves activations in any layout, which PyTorch's views would refuse."""
        if self._kind != "backward":
            return arguments
        nodes = self._module.graph.find_nodes(op="placeholder")
        return [
            arranged(given, order_of(fake_of(node)))
            if is_activation(node) and can_cross(given, given.device)
            else given
            for node, given in zip(nodes, arguments, strict=True)
        ]
