"""What training scripts do from step to step."""

import copy
import re

import pytest
import torch
from torch import nn

import ortolan
from ortolan import training
from torch_support import compiled, rand


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3))


def test_batch_sizes_change_gradients_accumulate_and_frozen_parameters_stay():
    eager, model = network(), network()
    ours = compiled(model, dynamic=None)
    for each in (eager, model):
        each[0].requires_grad_(False)
    for rows in (4, 6, 9, 2, 6):
        x = rand(5, rows).detach().t()
        for forward in (eager, ours):
            forward(x).square().mean().backward()
    torch.testing.assert_close(model.state_dict(), eager.state_dict())
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (model, eager)))
    report = training.report()
    assert ([graph.runs for graph in report.graphs], report.fallbacks) == ([1, 1, 4, 4], [])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_follows_the_weights(mode):
    model, x = network().eval(), rand(4, 5)
    ours = compiled(model)
    for _ in range(2):
        with mode():
            torch.testing.assert_close(ours(x), model(x))
        model[0].weight.data.mul_(2)
    assert [(graph.kind, graph.runs) for graph in training.report().graphs] == [("inference", 2)]


def test_checkpointing_and_autocast():
    def function(model, x):
        with torch.autocast("cpu"):
            return torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).float().square().sum()

    model, x = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3)), rand(4, 5)
    results = [torch.autograd.grad(each(model, x), [x, *model.parameters()]) for each in (compiled(function), function)]
    torch.testing.assert_close(*results, atol=0.03, rtol=0.03)
    assert training.report().fallbacks == []


def test_halves_are_rounded_after_each_operator_as_in_eager_mode():
    """The gradient of a maximum finds it by comparing saved and recomputed values, which must be rounded alike."""

    def function(x):
        return ((x / 3 + 1) * x).amax(1)

    x = rand(64, 5, dtype=torch.bfloat16)
    ours, eager = compiled(function)(x), function(x)
    assert torch.equal(ours, eager)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (ours, eager)))


def test_dropout_follows_the_seed():
    ours, x = compiled(nn.Dropout(0.25)), torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = ours(x), ours(x)
    torch.manual_seed(1)
    assert torch.equal(ours(x), first)
    assert not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
        (torch.optim.Adagrad, {"lr_decay": 0.1}),
        (torch.optim.AdamW, {}),
    ],
    ids=["SGD", "Adagrad", "AdamW"],
)
def test_an_optimiser_step_is_fused_loops(monkeypatch, kind, settings, foreach):
    plans, load = [], training._sessions.load
    monkeypatch.setattr(training._sessions, "load", lambda plan: plans.append(plan) or load(plan))
    expected = [nn.Parameter(rand(400, 300)), nn.Parameter(rand(50))]
    actual = copy.deepcopy(expected)
    eager, optimizer = (kind(each, lr=0.1, foreach=foreach, **settings) for each in (expected, actual))
    ours = compiled(optimizer.step, fullgraph=False)
    addresses = [parameter.data_ptr() for parameter in actual]
    for index in range(3):
        for parameter in (*expected, *actual):
            parameter.grad = (parameter.detach() * 5 + index).sin()
        eager.step()
        ours()
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert [parameter.data_ptr() for parameter in actual] == addresses
    assert training.report().fallbacks == []

    options = ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.training", "1")
    steps = re.findall(r"float32\[400, 300\] = ([\w:]+)", ortolan.describe_graph(plans[-1].model, options))
    assert [step for step in steps if step != "ortolan:Assign"] == ["cpu:ElementLoop"]
