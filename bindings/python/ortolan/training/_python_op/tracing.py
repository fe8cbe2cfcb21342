"""Makes Dynamo write a PythonOp where it would trace into a custom autograd function, or break the graph."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ... import _core
from .. import _internals
from .._internals import COMPILING, PYTHON_OPS, Frame
from .._support import Unsupported, require
from .operators import NAMESPACE, Given, Site, blank_ticket, describe, fill_ticket
from .probe import Findings, alike, probe
from .snapshot import Snapshot, names_in
from .writes import Writes, possible_writes

_OPERATORS = getattr(torch.ops, NAMESPACE)


class _Arguments:
    """Sorts Dynamo's variables into tensors, symbolic sizes, constants, and objects that each call fetches anew."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self.tensors: list[Any] = []
        self.numbers: list[Any] = []
        self.sources: list[Any] = []

    def examples(self) -> Given:
        tensors = [tensor.as_proxy().node.meta["example_value"] for tensor in self.tensors]
        objects = [self._frame.value_of(source) for source in self.sources]
        return Given(objects, tensors, [number.sym_num for number in self.numbers])

    def sequence(self, kind: Callable[..., Any], items: Sequence[Any]) -> Callable[[Given], Any]:
        parts = [self._take(item) for item in items]
        return lambda given: kind([part(given) for part in parts])

    def _take(self, variable: Any) -> Callable[[Given], Any]:
        # Left unrealised, an object is not guarded on, and Dynamo need not understand it.
        if not variable.is_realized() and not issubclass(variable.peek_type(), torch.Tensor | int | str | tuple):
            return self._slot("objects", self.sources, variable.original_source())
        variable = variable.realize()
        if variable.is_tensor():
            require(variable.python_type() in (torch.Tensor, torch.nn.Parameter), "it takes a subclass of Tensor")
            return self._slot("tensors", self.tensors, variable)
        if isinstance(variable, _internals.SymNodeVariable) and isinstance(variable.sym_num, torch.SymInt):
            return self._slot("numbers", self.numbers, variable)
        is_new_list = type(variable) is _internals.ListVariable and variable.source is None
        if is_new_list or type(variable) in (_internals.TupleVariable, _internals.SizeVariable):
            return self.sequence(variable.python_type(), variable.items)
        is_number = isinstance(variable, _internals.SymNodeVariable)
        if variable.source is not None and not (is_number or isinstance(variable, _internals.ConstantVariable)):
            return self._slot("objects", self.sources, variable.source)
        require(is_number or variable.is_python_constant(), "it takes an object that the compiled code makes")
        constant = variable.evaluate_expr() if is_number else variable.as_python_constant()
        return lambda _: constant

    @staticmethod
    def _slot(field: str, taken: list[Any], item: Any) -> Callable[[Given], Any]:
        index = len(taken)
        taken.append(item)
        return lambda given: getattr(given, field)[index]


class _Bridge(torch.autograd.Function):
    """What AOTAutograd traces."""

    @staticmethod
    def forward(ctx: Any, traced: "_Traced", ticket: torch.Tensor, numbers: Any, *tensors: torch.Tensor) -> Any:
        found, site = traced.findings, traced.site
        expected = [*found.tensors, *(tensors[index] for index in site.written)]
        results = _OPERATORS.forward(traced.name, ticket, tensors, numbers, *describe(expected))
        ctx.traced, ctx.count = traced, len(tensors)
        flags = results[0].new_empty(len(site.differentiable), dtype=torch.bool)
        ctx.gradients = describe([*(tensors[index] for index in site.differentiable), flags])
        ctx.save_for_backward(ticket)
        ctx.set_materialize_grads(False)
        plain = [each for each, like in zip(results, found.tensors, strict=False) if not like.requires_grad]
        ctx.mark_non_differentiable(*plain, *results[len(found.tensors) :])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        traced = ctx.traced
        incoming = {place: each for place, each in enumerate(gradients) if each is not None}
        results = _OPERATORS.backward(
            traced.name, *ctx.saved_tensors, [*incoming.values()], [*incoming], *ctx.gradients
        )
        found = dict(zip(traced.site.differentiable, results[:-1], strict=True))
        return None, None, None, *map(found.get, range(ctx.count))


@dataclass(frozen=True)
class _Traced:
    name: str
    site: Site
    findings: Findings

    def __call__(self, ticket: torch.Tensor, numbers: Sequence[Any], *tensors: torch.Tensor) -> Any:
        found = self.findings
        given = iter(_Bridge.apply(self, ticket, numbers, *tensors))
        results = [None if like is None else next(given) for like in found.results]
        for index, update in zip(found.written, given, strict=True):
            if index not in found.dirty.values():
                with torch.no_grad(), _internals.preserve_version(tensors[index]):
                    tensors[index].copy_(update)
        for place, index in found.dirty.items():
            results[place] = tensors[index].copy_(results[place])
        return tuple(results) if found.is_tuple else results[0]


def _is_behind(frame: Frame, state: Snapshot) -> bool:
    """Dynamo makes the frame's changes to objects only after the graph has run, too late for the function."""
    return any(map(frame.has_changed, state.reached)) or any(map(frame.has_set_global, state.global_names))


def _gives_way(frame: Frame, function: type, writes: Writes) -> bool:
    """Whether the frame, now traced to its end, uses what the function may change. Then it must not be a PythonOp."""
    with contextlib.suppress(Unsupported), PYTHON_OPS.in_use():
        names = writes.names and frame.guarded_names.union(*map(names_in, frame.traced_code))
        if writes.names.isdisjoint(names) and not any(map(frame.has_used, writes.identities)):
            return False
        frame.notes.add(function)
    return True


def _write_node(function: Any, frame: Frame, given_in_order: Sequence[Any], keywords: dict[str, Any]) -> Any:
    positional = _internals.positional_arguments(function, given_in_order, keywords)
    require(positional is not None, "it takes keywords")
    if function.fn_cls in frame.notes:
        reason = "it may change an object that the compiled code uses"
        _core.log_verbose(f"{function.fn_cls.__qualname__} is no PythonOp, since {reason}")
        frame.break_graph(reason, inspect.unwrap(function.fn_cls.forward).__code__)
        raise Unsupported("the graph must not break")
    require(not frame.in_subgraph, "it is inside a checkpoint, or another subgraph")
    require(not _internals.in_functorch_transform(), "it is inside a transform of torch.func")
    require(function.source is not None, "it is called on an instance")
    taken = _Arguments(frame)
    arguments = taken.sequence(tuple, [function, *positional])
    given = taken.examples()
    require(given.tensors, "it takes no tensor")
    require(all(each.layout == torch.strided for each in given.tensors), "it takes a sparse tensor")
    # As in autograd, only a tensor that is itself an argument gets a gradient.
    indices = arguments(given._replace(tensors=range(len(given.tensors))))[1:]
    differentiable = tuple(
        index
        for variable, index in zip(positional, indices, strict=True)
        if _is_tensor(variable) and given.tensors[index].requires_grad and torch.is_grad_enabled()
    )
    device = given.tensors[0].device.type
    device = device if torch.amp.is_autocast_available(device) else "cpu"
    site = Site(
        arguments, differentiable, (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
    )
    state = Snapshot(given.objects)
    require(not _is_behind(frame, state), "it can see an object that the compiled code changes")
    findings = probe(site, given, frame.shape_env, state)
    site = replace(site, written=findings.written)
    writes = possible_writes(function.fn_cls, given.objects[1:], state)
    frame.restart_if(functools.partial(_gives_way, frame, function.fn_cls, writes))

    # Where the results are not simply like the inputs, another object may mean other shapes.
    is_plain = all(any(alike(result, tensor) for tensor in given.tensors) for result in findings.tensors)
    for source in taken.sources[1:]:
        (frame.guard_type if is_plain else frame.guard_value)(source)

    ticket = frame.new_input(blank_ticket)
    frame.call_before_graph(functools.partial(fill_ticket, site), [ticket.source, *taken.sources])
    traced = _Traced(function.fn_cls.__qualname__, site, findings)

    def python_op(*operands: Any) -> Any:
        return traced(*operands)

    numbers, tensors = ([each.as_proxy() for each in group] for group in (taken.numbers, taken.tensors))
    return frame.call_in_graph(python_op, ticket.as_proxy(), numbers, *tensors)


def _is_tensor(variable: Any) -> bool:
    return bool(variable.is_realized() and variable.is_tensor())


def intercept(backend_class: type) -> None:
    """Dynamo has no hook for this, so its method is wrapped. Other backends are not affected."""
    if not (COMPILING.works and PYTHON_OPS.works):
        return
    original = _internals.FunctionVariable.call_apply

    @functools.wraps(original)
    def call_apply(function: Any, translator: Any, arguments: Any, keywords: Any) -> Any:
        try:
            with PYTHON_OPS.in_use():
                if PYTHON_OPS.works and isinstance((frame := Frame(translator)).backend, backend_class):
                    return _write_node(function, frame, arguments, keywords)
        except Unsupported as reason:
            _core.log_verbose(f"{function.fn_cls.__qualname__} is left to Dynamo, since {reason}")
        return original(function, translator, arguments, keywords)

    _internals.FunctionVariable.call_apply = call_apply
