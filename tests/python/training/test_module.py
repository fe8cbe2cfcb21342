"""ORTModule and its fallback policy."""

import copy
import inspect
import pickle
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn

import ortolan
from ortolan import training
from ortolan.training import FallbackPolicy, FallbackWarning, ORTModule, UnsupportedError
from torch_support import rand, step

pytestmark = pytest.mark.filterwarnings("error::ortolan.training.FallbackWarning")


@pytest.fixture(autouse=True)
def _empty_report():
    training.report(clear=True)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.layer, self.width = nn.Parameter(torch.ones(3)), nn.Linear(3, 3), 3
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("scratch", torch.zeros(()), persistent=False)

    def forward(self, x, *, shift=0.0):
        self.steps += self.training
        return {"y": self.layer(x).tanh() * self.gain + shift}

    def get_extra_state(self):
        return self.width

    def set_extra_state(self, state):
        self.width = state


def runs():
    return [(graph.kind, graph.runs, graph.runs_in_pytorch) for graph in training.report().graphs]


def assert_like_eager(model, *inputs):
    eager = copy.deepcopy(model.module)
    torch.testing.assert_close(step(model, inputs, model), step(eager, inputs, eager))


def test_it_trains_and_evaluates():
    model = ORTModule(Net())
    assert_like_eager(model, rand(2, 3))
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(x=rand(2, 3), shift=1.0), model.module(rand(2, 3), shift=1.0))
    assert (model.training, model.module.training, model.steps.item()) == (False, False, 1)
    assert runs() == [("forward", 1, 0), ("backward", 1, 0), ("inference", 1, 0)]


def test_its_state_and_attributes_are_the_wrapped_modules():
    inner = Net()
    model = ORTModule(inner)
    assert list(model.state_dict()) == list(inner.state_dict())
    assert list(model.named_parameters()) == list(inner.named_parameters())
    assert inspect.signature(model.forward) == inspect.signature(inner.forward)
    model.width, model.extra = 7, nn.Linear(1, 1)
    assert (inner.width, inner.extra) == (7, model.extra)
    del model.extra
    assert model.double().gain.dtype == inner.layer.weight.dtype == torch.float64

    parent, plain = nn.Sequential(model), nn.Sequential(Net().double())
    assert list(parent.state_dict()) == list(plain.state_dict())
    parent.load_state_dict(plain.state_dict())
    assert inner.width == 3
    torch.testing.assert_close(inner.state_dict(), plain[0].state_dict())
    model.load_state_dict(Net().state_dict())
    assert ORTModule(model).module is inner


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_it_is_copied_before_and_after_a_step(duplicate):
    model = duplicate(ORTModule(Net(), fallback_policy=FallbackPolicy.FALLBACK_DISABLE))
    assert_like_eager(model, rand(2, 3))
    other = duplicate(model)
    assert_like_eager(other, rand(2, 3))
    assert (model.steps.item(), other.steps.item(), other.fallback_policy) == (1, 2, FallbackPolicy.FALLBACK_DISABLE)
    assert runs() == [("forward", 1, 0), ("backward", 1, 0)] * 2


def test_a_stored_pickle_of_format_1_opens():
    model = pickle.loads((Path(__file__).parents[1] / "data/ortmodule_format_1.pickle").read_bytes())
    assert model.fallback_policy == FallbackPolicy.FALLBACK_DISABLE
    assert model(torch.tensor([1.0, 10.0])).tolist() == [35]


class Square(nn.Module):
    def forward(self, x):
        return (x * x).real * 2


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        (FallbackPolicy.FALLBACK_FORCE_TORCH_FORWARD, [("model", 0, 2)]),
        (FallbackPolicy.FALLBACK_FORCE_TORCH_BACKWARD, [("forward", 2, 0), ("backward", 0, 2)]),
    ],
)
def test_a_forced_fallback_warns_once(flag, expected):
    model = ORTModule(Net(), fallback_policy=flag)
    with pytest.warns(FallbackWarning, match=flag.name) as caught:
        [assert_like_eager(model, rand(2, 3)) for _ in range(2)]
    assert (len(caught), runs()) == (1, expected)
    assert training.report().fallbacks[0].startswith(f"the whole {expected[-1][0]} ")


def scripted():
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(nn.Linear(3, 3))


@pytest.mark.parametrize(
    ("flag", "make", "x", "reason"),
    [
        (FallbackPolicy.FALLBACK_UNSUPPORTED_DEVICE, Square, torch.ones(3, device="meta"), "device meta"),
        (FallbackPolicy.FALLBACK_UNSUPPORTED_DATA, Square, torch.ones(3, dtype=torch.complex64), "complex64"),
        (FallbackPolicy.FALLBACK_UNSUPPORTED_TORCH_MODEL, scripted, torch.ones(3), "cannot trace a .*ScriptModule"),
        (FallbackPolicy.FALLBACK_UNSUPPORTED_TORCH_MODEL, lambda: nn.LSTM(3, 3), torch.ones(1, 3), "no graph in LSTM"),
    ],
    ids=["device", "data", "script", "untraced"],
)
def test_what_is_unsupported_falls_back_only_where_the_policy_allows(flag, make, x, reason):
    model = ORTModule(make(), fallback_policy=flag)
    with pytest.warns(FallbackWarning, match=reason) as caught:
        results = model(x), model(x)
    assert len(caught) == 1
    torch.testing.assert_close(results[1], model.module(x))
    report = training.report()
    assert report.fallbacks[0].startswith("the whole ") == (flag != FallbackPolicy.FALLBACK_UNSUPPORTED_DATA)
    assert str(report).endswith("In PyTorch: " + ", ".join(report.fallbacks))
    others = (training.FALLBACK_UNSUPPORTED_DATA | training.FALLBACK_UNSUPPORTED_DEVICE) & ~flag
    for policy in (flag | training.FALLBACK_DISABLE, others):
        with pytest.raises(UnsupportedError, match=f"{reason}.*{flag.name}"):
            ORTModule(make(), fallback_policy=policy)(x)


def test_mistakes():
    with pytest.raises(TypeError, match="wraps a torch.nn.Module, got function"):
        ORTModule(lambda x: x)
    for policy in ("FALLBACK_DISABLE", 64, -1):
        with pytest.raises(ortolan.InvalidArgument, match="fallback_policy"):
            ORTModule(Net(), fallback_policy=policy)
    with pytest.raises(RuntimeError, match="same reduction dim|cannot be multiplied"):
        ORTModule(Net())(torch.ones(2, 4))
