"""Custom autograd functions."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from ortolan import _core, training
from torch_support import check, compiled, rand


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, mode, settings):
        settings.calls.append("forward")
        ctx.save_for_backward(x)
        ctx.settings = settings
        return x * x * settings.factor if mode == "square" else x

    @staticmethod
    def backward(ctx, gradient):
        ctx.settings.calls.append("backward")
        return gradient * 2 * ctx.saved_tensors[0] * ctx.settings.factor, None, None


class Settings:
    def __init__(self, factor):
        self.factor, self.calls, self.lock = factor, [], threading.Lock()


class Scaled(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.first, self.settings = nn.Linear(3, 3), settings

    def forward(self, x):
        return Scale.apply(self.first(x), "square", self.settings).tanh()


def test_a_function_runs_once_each_way_with_the_objects_of_that_call():
    def function(x, settings):
        return Scale.apply(x + 1, "square", settings).sum()

    ours = compiled(function, dynamic=True)
    for factor, rows in ((2.0, 2), (3.0, 5)):
        x, settings = rand(rows, 3), Settings(factor)
        ours(x, settings).backward()
        assert settings.calls == ["forward", "backward"]
        torch.testing.assert_close(x.grad, 2 * factor * (x + 1))
    report = training.report()
    assert (len(report.graphs), report.fallbacks) == (2, [])
    assert report.python_ops == ["Scale.backward", "Scale.forward"]


def test_calls_that_overlap_have_contexts_of_their_own():
    ours = compiled(lambda x, settings: Scale.apply(x.exp(), "square", settings).sum())
    x, y = rand(3), rand(3).detach().mul(2).requires_grad_()
    first, second = ours(x, Settings(1.0)), ours(y, Settings(3.0))
    first.backward(retain_graph=True)
    (first + second).backward()
    torch.testing.assert_close((x.grad, y.grad), (4 * (2 * x).exp(), 6 * (2 * y).exp()))


class InNumpy(torch.autograd.Function):
    @staticmethod
    def forward(x, axes):
        return torch.from_numpy(np.sin(x.detach().numpy()).sum(axes))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(np.cos(ctx.saved_tensors[0].detach().numpy())) * gradient, None


class Several(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, shape, frozen, weights, ignored):
        largest = x.argmax(0)
        ctx.mark_non_differentiable(largest)
        ctx.shape, ctx.needs = x.shape, ctx.needs_input_grad
        return (x * frozen * weights[0]).reshape(shape).t(), None, largest, x

    @staticmethod
    def backward(ctx, first, nothing, largest, last):
        assert (nothing, ctx.needs) == (None, (True, False, False, False, True))
        return first.t().reshape(ctx.shape) + last.double(), None, None, None, None


class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, total):
        total += x.sum()
        ctx.mark_dirty(x)
        return x.mul_(3)

    @staticmethod
    def backward(ctx, gradient):
        return gradient.mul_(3), None


class WithAutograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, inner):
        ctx.save_for_backward(x)
        ctx.inner = inner
        return inner(x)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            return *torch.autograd.grad(ctx.inner(x), x, gradient), None


def in_place(x, y):
    doubled = x * 2
    return InPlace.apply(doubled, y) + doubled


def in_autocast(x, y):
    with torch.autocast("cpu"):
        return WithAutograd.apply(x, gram)


def gram(x):
    return x @ x.t()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: InNumpy.apply(x * 2, (0,)) + y,
        lambda x, y: Several.apply(x * 2, (3, x.shape[0]), y, [y + 1], x + 1),
        in_place,
        lambda x, y: WithAutograd.apply(x * 2, gram) * y,
        in_autocast,
    ],
    ids=["numpy", "several", "in place", "autograd", "autocast"],
)
def test_kinds_of_function(function):
    check(function, rand(4, 3), torch.tensor(2.0), dynamic=True)
    assert len(training.report().python_ops) == 2


def test_a_function_runs_without_gradients_and_when_nothing_reads_its_result():
    def function(x, settings):
        Scale.apply(x, "same", settings)
        return x + 1

    ours, settings = compiled(function), Settings(1.0)
    ours(rand(2), settings).sum().backward()
    with torch.no_grad():
        ours(rand(2), settings)
    assert settings.calls == ["forward", "forward"]


class Positives(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mask = x > 0
        return torch.from_numpy(x.detach().numpy()[ctx.mask.numpy()])

    @staticmethod
    def backward(ctx, gradient):
        return torch.zeros(ctx.mask.shape).masked_scatter(ctx.mask, gradient)


def test_a_function_whose_shapes_depend_on_data_splits_the_graph():
    x = rand(8)
    compiled(lambda x: Positives.apply(x * 2).sum(), fullgraph=False)(x).backward()
    torch.testing.assert_close(x.grad, 2.0 * (x > 0))
    assert training.report().python_ops == []


def test_a_function_sees_what_the_model_has_just_set():
    def function(x, settings):
        settings.factor = 5.0
        return Scale.apply(x + 0, "square", settings)

    x = rand(3)
    torch.testing.assert_close(compiled(function, fullgraph=False)(x, Settings(1.0)), 5 * x * x)


class Fickle(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, settings):
        if settings.factor < 0:
            raise KeyError("no such factor")
        return x if settings.factor else x.t()


def test_errors_reach_the_caller():
    ours, x = compiled(lambda x, settings: Fickle.apply(x + 1, settings) * 2), torch.ones(2, 3)
    ours(x, Settings(1))
    with pytest.raises(KeyError, match="no such factor"):
        ours(x, Settings(-1))
    with pytest.raises(Exception, match=r"Fickle gave torch.float32\[3, 2\], but was compiled to give .*\[2, 3\]"):
        ours(x, Settings(0))
    torch.testing.assert_close(ours(x, Settings(1)), x * 4)


class Keeper(torch.autograd.Function):
    kept = ()

    @staticmethod
    def forward(ctx, x):
        Keeper.kept += (x,)
        return x + 1


def test_a_function_may_keep_its_input(monkeypatch):
    monkeypatch.setattr(Keeper, "kept", ())
    ours = compiled(lambda x: Keeper.apply(x * 2) * 2)
    for value in range(4):
        ours(torch.full((1000,), float(value)))
    assert [each.unique().tolist() for each in Keeper.kept] == [[0], [2], [4], [6]]


def test_other_backends_are_left_alone():
    graphs = []
    torch.compile(lambda x: WithAutograd.apply(x, torch.sin), backend=lambda graph, _: graphs.append(graph) or graph)(
        torch.ones(2)
    )
    assert "sin" in graphs[0].code


def test_references_go_with_their_modules():
    settings = Settings(2.0)

    def counts():
        while gc.collect():
            pass
        return [sys.getrefcount(settings), sys.getrefcount(Scale), _core.reference_count(), training.report().sessions]

    def train():
        model = training.ORTModule(Scaled(settings))
        model(rand(2, 3)).sum().backward()
        pending = model(rand(2, 3))
        assert pending.grad_fn is not None
        return weakref.ref(model.module), _core.reference_count()

    torch.compiler.reset()
    train()
    before = counts()
    for _ in range(10):
        model, references = train()
        assert references > before[2]
    assert counts() == before
    assert model() is None
    assert settings.calls == ["forward", "backward", "forward"] * 11
