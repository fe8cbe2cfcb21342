"""Custom autograd functions that change Python's objects, or give None as a gradient, against eager mode."""

import copy
import types

import numpy as np
import pytest
import torch
from torch import nn

from ortolan import training
from torch_support import compiled, rand

STEPS = 0


class Slotted:
    __slots__ = ("value",)

    def __init__(self):
        self.value = 0


class State(nn.Module):
    shared = 0

    def __init__(self):
        super().__init__()
        self.count, self.peak, self.last, self.unread = 0, 2.5, torch.zeros(()), 0
        self.log, self.table, self.array, self.slotted = [0], {"inner": {"value": 0}}, np.zeros(1), Slotted()
        self.total = nn.Buffer(torch.zeros(()))

    def note(self, x):
        if x.max() > self.peak:
            self.peak = x.max().item()


def count(state, x):
    state.count += 1


def count_globally(state, x):
    global STEPS  # noqa: PLW0603
    STEPS += 1


def count_in_class(state, x):
    State.shared += 1


def count_in_slot(state, x):
    state.slotted.value += 1


def keep(state, x):
    state.last = x.sum()


def set_item_later(state, x):
    state.unread += 1
    if state.unread > 1:
        state.table["inner"]["value"] = state.unread


def add_to_array(state, x):
    state.array[0] += 1


def with_cell():
    value = 0

    def change(state, x):
        nonlocal value
        value += 1

    def read(state):
        return value

    return change, read


# Each gives what the function does, and what the code around it reads.
CHANGES = {
    "attribute": lambda: (count, lambda state: state.count),
    "by name": lambda: (lambda s, x: setattr(s, "co" + "unt", s.count + 1), lambda s: getattr(s, "COUNT".lower())),
    "global": lambda: (count_globally, lambda state: STEPS),
    "class": lambda: (count_in_class, lambda state: State.shared),
    "slot": lambda: (count_in_slot, lambda state: state.slotted.value),
    "cell": with_cell,
    "tensor": lambda: (keep, lambda state: state.last),
    "list": lambda: (lambda state, x: state.log.append(1), lambda state: len(state.log)),
    "array": lambda: (add_to_array, lambda state: torch.from_numpy(state.array).float()),
    "buffer": lambda: (lambda state, x: state.total.add_(x.sum()), lambda state: state.total),
    "for some data": lambda: (lambda state, x: state.note(x), lambda state: state.peak),
    "in a later call": lambda: (set_item_later, lambda state: state.table["inner"]["value"]),
}


def changing(change):
    class Changing(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, state):
            change(state, x)
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 2, None

    return Changing


@pytest.mark.parametrize("case", CHANGES)
def test_the_code_around_a_function_sees_its_change_at_once(monkeypatch, request, case):
    if case == "class" and torch.__version__ < "2.12":
        request.applymarker(pytest.mark.xfail(reason="Dynamo sees no change to a class's attribute, whoever makes it"))

    def results(wrap):
        monkeypatch.setitem(globals(), "STEPS", 0)
        monkeypatch.setattr(State, "shared", 0)
        (change, read), state = CHANGES[case](), State()
        apply = changing(change)
        function = wrap(lambda x: apply.apply(x + read(state), state) * read(state))
        inputs = [torch.full((2,), float(value), requires_grad=True) for value in (-1, 3, 4)]
        return [(y := function(x), torch.autograd.grad(y.sum(), x)) for x in inputs]

    torch.testing.assert_close(results(lambda f: compiled(f, fullgraph=False)), results(lambda f: f))


def test_one_graph_is_left_to_dynamo():
    counting, state = changing(count), State()
    ours = compiled(lambda x: counting.apply(x, state) * state.count)
    assert [ours(torch.ones(1)).item() for _ in range(3)] == [2, 4, 6]


def test_the_changes_of_a_function_and_of_the_code_after_it_both_last():
    logging, state = changing(lambda state, x: state.log.append("inside")), State()

    def function(x):
        y = logging.apply(x + 1, state)
        state.log.append("after")
        return y * 2

    ours = compiled(function, fullgraph=False)
    for _ in range(2):
        ours(rand(2))
    assert state.log == [0, "inside", "after", "inside", "after"]


class Counted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, state):
        state.count += 1
        ctx.peak = state.peak
        return x * ctx.peak

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.peak, None


def test_a_change_that_the_compiled_code_does_not_use_keeps_the_graph_whole():
    state = State()
    ours = compiled(lambda x: Counted.apply(x * state.peak + state.total, state))
    for _ in range(3):
        ours(rand(2)).sum().backward()
    assert (state.count, training.report().python_ops) == (3, ["Counted.backward", "Counted.forward"])


class Gate(torch.autograd.Function):
    """Gives its second argument a gradient only while the switch is on."""

    @staticmethod
    def forward(ctx, x, y, switch):
        ctx.switch = switch
        return x + y

    @staticmethod
    def backward(ctx, gradient):
        return gradient, gradient if ctx.switch.on else None, None


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, materialize):
        ctx.set_materialize_grads(materialize)
        return x * 1, y * 1

    @staticmethod
    def backward(ctx, first, second):
        return first, second, None


def in_checkpoint(a, b, switch):
    return torch.utils.checkpoint.checkpoint(lambda: Gate.apply(a.sin(), b.sin(), switch), use_reentrant=False)


GATED = {
    "directly": lambda a, b, switch: Gate.apply(a * 2, b, switch),
    "through layers": lambda a, b, switch: Gate.apply(a, (b @ b).relu().softmax(0), switch),
    "one of two ways": lambda a, b, switch: Gate.apply(a, b * 2, switch) + Gate.apply(b.sin(), a, switch),
    "both of two ways": lambda a, b, switch: Gate.apply(a, b * 2, switch) * Gate.apply(a, b.sin(), switch),
    "infinite slope": lambda a, b, switch: Gate.apply(a * 2, (a * 0).sqrt() + (b * 0).sqrt(), OFF),
    "into a function": lambda a, b, switch: Gate.apply(*Pair.apply(a, b, False), switch),
    "into one that takes zeros": lambda a, b, switch: Gate.apply(*Pair.apply(a, b, True), switch),
    "unused result": lambda a, b, switch: Pair.apply(a, b, False)[0] * 2,
    "in a checkpoint": in_checkpoint,
}
OFF = types.SimpleNamespace(on=False)


def trained(function):
    """The gradients of each step, and the parameters after weight decay."""
    parameters, switch, gradients = [rand(3, 3), copy.deepcopy(rand(3, 3))], types.SimpleNamespace(), []
    optimizer = torch.optim.SGD(parameters, lr=0.1, weight_decay=0.5)
    for switch.on in (False, True, False):
        optimizer.zero_grad()
        function(*parameters, switch).square().sum().backward()
        gradients.append([each.grad for each in parameters])
        optimizer.step()
    return gradients, parameters


@pytest.mark.parametrize("case", GATED)
def test_a_gradient_of_none_stays_none(case):
    torch.testing.assert_close(trained(compiled(GATED[case])), trained(GATED[case]))
    report = training.report()
    assert (report.fallbacks, bool(report.python_ops)) == ([], case != "in a checkpoint")


def test_a_gradient_of_none_stays_none_where_the_graph_runs_in_pytorch():
    function = GATED["infinite slope"]
    training.unregister()
    try:
        torch.testing.assert_close(trained(compiled(function)), trained(function))
    finally:
        training.register()
