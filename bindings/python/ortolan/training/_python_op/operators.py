"""The two operators that stand for a custom autograd function, and what they do in a run.

An operator takes only tensors and numbers. So each call gets a ticket: a tensor that carries the function, its other
arguments and later its context. The graph holds none of these, and they go when the backward pass drops the ticket.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._library.effects import EffectType

from ..._errors import Fail

NAMESPACE = "ortolan_python"


class Given(NamedTuple):
    """What the arguments of one call are made of."""

    objects: Sequence[Any]
    tensors: Sequence[torch.Tensor]
    numbers: Sequence[Any]


@dataclass(frozen=True)
class Site:
    """What is the same in each call from one place."""

    arguments: Callable[[Given], tuple[Any, ...]]  # The function's class comes first.
    differentiable: dict[int, int]  # The argument that each tensor is, if it needs a gradient.
    autocast: tuple[str, torch.dtype, bool]
    written: tuple[int, ...] = ()  # The tensors that the function changes in place.

    def apply(self, given: Given) -> tuple[Any, list[torch.Tensor]]:
        """Calls the function, apart from the caller's autograd graph. Gives its result and the tensors that it got."""
        with torch.enable_grad(), torch.autocast(*self.autocast):
            tensors = [each.clone() if i in self.written else each.detach() for i, each in enumerate(given.tensors)]
            for index in self.differentiable:
                tensors[index] = _Attach.apply(torch.empty(0, requires_grad=True), tensors[index])
            function, *arguments = self.arguments(given._replace(tensors=tensors))
            with torch.set_grad_enabled(bool(self.differentiable)):
                return function.apply(*arguments), tensors


class _Attach(torch.autograd.Function):
    """Makes a tensor need a gradient. As a leaf, it could not be changed in place and would live until backward."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()


@dataclass
class _Call:
    site: Site
    objects: tuple[Any, ...]
    edge: Any = None  # To the function's node in the autograd graph, which is its context.
    is_tensor: list[bool] = field(default_factory=list)  # Of each result.


@torch.compiler.disable
def issue_ticket(site: Site, *objects: Any) -> torch.Tensor:
    ticket = torch.zeros((), dtype=torch.bool, device="cpu")
    ticket.untyped_storage().call = _Call(site, objects)  # Unlike the tensor, its storage is the same after detach().
    return ticket


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _forward(call: _Call, tensors: list[torch.Tensor], numbers: list[int], _: list[torch.Tensor]) -> list[Any]:
    returned, tensors = call.site.apply(Given(call.objects, tensors, numbers))
    call.is_tensor = [isinstance(each, torch.Tensor) for each in as_tuple(returned)]
    results = list(itertools.compress(as_tuple(returned), call.is_tensor))
    edges = (torch.autograd.graph.get_gradient_edge(each) for each in results if each.grad_fn is not None)
    call.edge = next(edges, None)
    return [each.detach() for each in (*results, *(tensors[index] for index in call.site.written))]


def _backward(call: _Call, gradients: list[torch.Tensor], _: list[int], expected: list[torch.Tensor]) -> list[Any]:
    own = (gradient.clone() for gradient in gradients)  # A collective, for one, writes over its gradient.
    with torch.no_grad():
        found = as_tuple(call.edge.node.apply(*(next(own) if tensor else None for tensor in call.is_tensor)))
    results = []
    for place, like in zip(call.site.differentiable.values(), expected, strict=True):
        if place >= len(found):
            raise Fail(f"{call.edge.node.name()} returned {len(found)} gradients, and none for argument {place}")
        gradient = gradients[0].new_zeros(like.shape) if found[place] is None else found[place]
        results.append(gradient.detach().sum_to_size(like.shape).to(like.dtype))
    return results


def _described(sizes: Sequence[Any], ranks: Sequence[int], dtypes: str, device: Any) -> list[torch.Tensor]:
    remaining = iter(sizes)
    return [
        torch.empty(list(itertools.islice(remaining, rank)), dtype=getattr(torch, dtype), device=device)
        for rank, dtype in zip(ranks, dtypes.split(), strict=True)
    ]


def describe(tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
    """The last arguments of the operators, which say what results they have."""
    sizes = [size for tensor in tensors for size in tensor.shape]
    dtypes = " ".join(str(tensor.dtype).removeprefix("torch.") for tensor in tensors)
    return sizes, [tensor.dim() for tensor in tensors], dtypes, tensors[0].device


def _run(work: Callable[..., list[Any]], name: str, ticket: Any, tensors: Any, numbers: Any, *description: Any) -> Any:
    sizes, ranks, dtypes, _ = description
    expected = _described(sizes, ranks, dtypes, "meta")
    results = work(ticket.untyped_storage().call, tensors, numbers, expected)
    gave, promised = ([f"{each.dtype}{list(each.shape)}" for each in group] for group in (results, expected))
    if gave != promised:
        raise Fail(
            f"{name} gave {', '.join(gave)}, but was compiled to give {', '.join(promised)}: if its results' types or "
            "shapes depend on data, call it from a function under torch.compiler.disable"
        )
    return _unshared(results, tensors)


def _unshared(results: list[torch.Tensor], inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """As the graph expects them: contiguous, and each in memory of its own."""
    own: list[torch.Tensor] = []
    for result in results:
        shares = result.storage_offset() or any(torch._C._is_alias_of(result, other) for other in (*inputs, *own))
        own.append(result.clone(memory_format=torch.contiguous_format) if shares else result.contiguous())
    return own


_SCHEMA = (
    "(str name, Tensor ticket, Tensor[] tensors, SymInt[] numbers, SymInt[] sizes, int[] ranks, str dtypes, "
    "Device device) -> Tensor[]"
)
_library = torch.library.Library(NAMESPACE, "DEF")
for _name, _work in (("forward", _forward), ("backward", _backward)):
    _library.define(_name + _SCHEMA)
    _library.impl(_name, functools.partial(_run, _work), "CompositeExplicitAutograd")
    _library.impl(_name, torch.library.fallthrough_kernel, "Autograd")  # The function may use autograd itself.
    torch.library.register_fake(f"{NAMESPACE}::{_name}", lambda *given: _described(*given[4:]), lib=_library)
    # So that each runs, in order, even if nothing reads its results.
    torch.library._register_effectful_op(f"{NAMESPACE}::{_name}", EffectType.ORDERED, lib=_library)
