"""ORTOLAN_CHECK, the session cache, unregister and the log."""

import warnings

import pytest
import torch
from torch import nn

from ortolan import training
from ortolan.training._registry import TRANSLATIONS
from processes import python
from torch_support import check, compiled, rand


def small_network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))


def test_the_check_is_silent_where_all_agrees(monkeypatch):
    monkeypatch.setenv("ORTOLAN_CHECK", "1")
    with warnings.catch_warnings(action="error", category=training.MismatchWarning):
        check(small_network(), rand(5, 3))
        compiled(lambda x: nn.functional.dropout(x.exp()) + torch.rand_like(x))(rand(50)).sum().backward()


def faulty(x):
    y = x.exp()
    z = y.cos()
    return (z * 2).sum(0)


@pytest.mark.parametrize(
    ("kind", "wrong", "value"),
    [("forward", torch.ops.aten.cos.default, "cos"), ("backward", torch.ops.aten.sin.default, "sin")],
)
def test_the_check_names_the_first_value_that_differs(monkeypatch, kind, wrong, value):
    monkeypatch.setenv("ORTOLAN_CHECK", "1")
    monkeypatch.setitem(TRANSLATIONS, wrong, lambda b, x: b.op("Tanh", x))
    ours = compiled(faulty)
    with pytest.warns(training.MismatchWarning) as caught:
        [ours(rand(2, 3)).sum().backward() for _ in range(2)]
    first, place, code = str(caught.pop().message).splitlines()
    assert f"{kind} graph" in first
    assert f"{value} = aten.{value}.default, float32[2, 3]: " in first
    assert (place, code.strip()) == (f"  at {__file__}:{faulty.__code__.co_firstlineno + 2}", "z = y.cos()")
    assert not caught.list


@pytest.mark.parametrize(("limit", "loads"), [(0, 5), (1, 5), (2, 3)])
def test_the_least_recently_used_session_goes(monkeypatch, limit, loads):
    functions = [compiled(lambda x: x + 1), compiled(lambda x: x + 2), compiled(lambda x: x + 3)]
    x = torch.zeros(2)
    for function in functions:
        function(x)
    training.unregister()
    training.register()
    monkeypatch.setenv("ORTOLAN_MAX_SESSIONS", str(limit))
    loaded, load = [], training._sessions.load
    monkeypatch.setattr(training._sessions, "load", lambda plan: loaded.append(plan) or load(plan))
    assert [functions[index](x)[0].item() for index in (0, 1, 0, 2, 0)] == [1, 2, 1, 3, 1]
    assert (len(loaded), training.report().sessions) == (loads, limit)


def test_a_limit_that_is_no_number(monkeypatch):
    monkeypatch.setenv("ORTOLAN_MAX_SESSIONS", "many")
    with pytest.raises(Exception, match="ORTOLAN_MAX_SESSIONS must be a whole number, got 'many'"):
        compiled(lambda x: x + 1)(torch.ones(2))


def test_unregister_returns_compiled_code_to_pytorch_even_within_a_step():
    model, x = small_network(), rand(5, 3)
    ours = compiled(model)
    expected = torch.autograd.grad(model(x).square().sum(), x)

    def gradient(between=lambda: None):
        loss = ours(x).square().sum()
        between()
        torch.testing.assert_close(torch.autograd.grad(loss, x), expected, atol=1e-4, rtol=1e-4)

    try:
        gradient(training.unregister)
        assert training.report().sessions == 0
        gradient(training.register)
    finally:
        training.register()
    gradient()
    report = training.report()
    assert ([(graph.runs, graph.runs_in_pytorch) for graph in report.graphs], report.sessions) == ([(2, 1), (2, 1)], 2)
    assert [each.split(" at ")[0] for each in report.fallbacks] == [f"the whole {k}ward graph" for k in ("back", "for")]


SCRIPT = """
import sys, torch

class Same(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, word: x)
    backward = staticmethod(lambda ctx, gradient: (gradient, None))

step = torch.compile(lambda x: Same.apply(x.lgamma(), "word").sum(), backend="ortolan")
step(torch.ones(2, requires_grad=True)).backward()
print("step", file=sys.stderr)
sys.modules["ortolan"].set_default_logger_severity(0)
step(torch.ones(2, 2))
sys.modules["ortolan"].set_default_logger_severity(2)
"""


def test_a_script_needs_no_import_and_logs_only_when_verbose():
    done = python("-c", SCRIPT)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert done.stderr.startswith("step\n")
    assert "aten.lgamma.default runs in PyTorch" in done.stderr
    assert "PythonOp: Same.forward" in done.stderr
