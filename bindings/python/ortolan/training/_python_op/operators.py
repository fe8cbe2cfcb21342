"""The two operators that stand for a custom autograd function, and what they do in a run.

An operator takes only tensors and numbers. So each call gets a ticket: a tensor that carries the function, its other
arguments and later its context. The graph holds none of these, and they go when the backward pass drops the ticket.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch

from ..._errors import Fail
from .._internals import is_alias_of, keep_in_order

NAMESPACE = "ortolan_python"

Gradients: TypeAlias = dict[int, torch.Tensor | None]  # By the places of their tensors.


class Given(NamedTuple):
    """What the arguments of one call are made of."""

    objects: Sequence[Any]
    tensors: Sequence[torch.Tensor]
    numbers: Sequence[Any]


@dataclass(frozen=True)
class Site:
    """What is the same in each call from one place."""

    arguments: Callable[[Given], tuple[Any, ...]]  # The function's class comes first.
    differentiable: tuple[int, ...]  # The tensors that need a gradient.
    autocast: tuple[str, torch.dtype, bool]
    written: tuple[int, ...] = ()  # The tensors that the function changes in place.

    def apply(self, given: Given, found: Gradients) -> tuple[Any, list[torch.Tensor]]:
        """Calls the function, apart from the caller's autograd graph. Gives its result and the tensors that it got.

        A backward pass from the result leaves the gradients of those tensors in `found`.
        """
        with torch.enable_grad(), torch.autocast(*self.autocast):
            tensors = [each.clone() if i in self.written else each.detach() for i, each in enumerate(given.tensors)]
            for index in self.differentiable:
                tensors[index] = _Attach.apply(torch.empty(0, requires_grad=True), tensors[index], found, index)
            function, *arguments = self.arguments(given._replace(tensors=tensors))
            with torch.set_grad_enabled(bool(self.differentiable)):
                return function.apply(*arguments), tensors


class _Attach(torch.autograd.Function):
    """Makes a tensor need a gradient. As a leaf, it could not be changed in place and would live until backward."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, tensor: torch.Tensor, found: Gradients, place: int) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        ctx.found, ctx.place = found, place
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[None, ...]:
        ctx.found[ctx.place] = gradient
        return (None,) * 4


class _Root(torch.autograd.Function):
    """Where a backward pass through the function starts. It keeps the function's context alive, but not its results."""

    @staticmethod
    def forward(ctx: Any, incoming: Gradients, *results: torch.Tensor) -> torch.Tensor:
        ctx.incoming, ctx.count = incoming, len(results)
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(ctx.incoming.pop(place, None) for place in range(ctx.count))


@dataclass
class _Call:
    site: Site
    objects: tuple[Any, ...]
    root: Any = None
    incoming: Gradients = field(default_factory=dict)
    found: Gradients = field(default_factory=dict)


@torch.compiler.disable
def blank_ticket() -> torch.Tensor:
    return torch.zeros((), dtype=torch.bool, device="cpu")


@torch.compiler.disable
def fill_ticket(site: Site, ticket: torch.Tensor, *objects: Any) -> None:
    ticket.untyped_storage().call = _Call(site, objects)  # Unlike the tensor, its storage is the same after detach().


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def is_absent(gradient: Any, flag: torch.Tensor) -> bool:
    """The flag cannot know of a function that Dynamo has traced, and that makes a gradient of nothing incoming."""
    return bool(flag) and not gradient.nan_to_num().any()


def _forward(call: _Call, tensors: list[torch.Tensor], numbers: list[int], *_: object) -> list[Any]:
    returned, tensors = call.site.apply(Given(call.objects, tensors, numbers), call.found)
    results = [each for each in as_tuple(returned) if isinstance(each, torch.Tensor)]
    with torch.enable_grad():
        call.root = _Root.apply(call.incoming, *results)
    return [each.detach() for each in (*results, *(tensors[index] for index in call.site.written))]


def _backward(
    call: _Call, tensors: list[torch.Tensor], places: list[int], expected: list[torch.Tensor], device: torch.device
) -> list[Any]:
    """`places` says which result each tensor belongs to: a gradient, or after those a flag that it is absent.

    Autograd does the rest, just as in eager mode. The last result has the flags of the others.
    """
    for place, tensor in zip(places, tensors, strict=True):
        if tensor.dtype != torch.bool:
            call.incoming[place] = tensor.clone()  # A collective, for one, writes over its gradient.
        elif is_absent(call.incoming[place], tensor):
            call.incoming[place] = None
    call.root.backward(retain_graph=True)
    found = [call.found.pop(index, None) for index in call.site.differentiable]
    gradients = [
        torch.zeros_like(like, device=device) if each is None else each.detach()
        for each, like in zip(found, expected[:-1], strict=True)
    ]
    return [*gradients, torch.tensor([each is None for each in found], device=device)]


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
    sizes, ranks, dtypes, device = description
    expected = _described(sizes, ranks, dtypes, "meta")
    results = work(ticket.untyped_storage().call, tensors, numbers, expected, device)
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
        shares = result.storage_offset() or any(is_alias_of(result, other) for other in (*inputs, *own))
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
    keep_in_order(f"{NAMESPACE}::{_name}", _library)
