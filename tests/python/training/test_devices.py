"""The provider follows the tensors. With no GPU to be had, the sample plug-in stands in for CUDA."""

import pytest
import torch

import ortolan
from ortolan import training
from ortolan.training import _devices
from ortolan.training._support import Unsupported
from provider_support import CPU, SAMPLE, SAMPLE_LIBRARY
from torch_support import check, compiled, rand

CUDA = "CUDAExecutionProvider"
HOST, FIRST, SECOND = map(torch.device, ("cpu", "cuda:0", "cuda:1"))


def test_cuda_is_chosen_only_for_tensors_on_a_gpu(monkeypatch):
    monkeypatch.setattr(_devices._core, "why_unavailable", lambda name: None)
    assert _devices.place([HOST, HOST]) == (HOST, CPU)
    assert _devices.place([HOST, SECOND]) == (SECOND, CUDA)
    with pytest.raises(Unsupported, match="on cuda:0 and on cuda:1"):
        _devices.place([SECOND, FIRST])
    monkeypatch.setattr(_devices._core, "why_unavailable", lambda name: "there is no driver")
    with pytest.raises(Unsupported, match=f"needs {CUDA}: there is no driver"):
        _devices.place([FIRST])


@pytest.fixture
def on_the_sample(monkeypatch):
    ortolan.register_execution_provider_library("sample", SAMPLE_LIBRARY)
    monkeypatch.setitem(_devices.PROVIDERS, "cpu", SAMPLE)
    yield
    training.unregister()
    training.register()
    ortolan.unregister_execution_provider_library("sample")


@pytest.mark.usefixtures("on_the_sample")
def test_a_graph_runs_on_the_provider_of_its_tensors():
    def function(x, y, total):
        total += y.detach()
        return x * y - x

    check(function, rand(3, 4).detach().t().requires_grad_(), rand(4, 3), torch.ones(4, 3), dynamic=True)
    assert [graph.provider for graph in training.report().graphs] == [SAMPLE] * 2


@pytest.mark.usefixtures("on_the_sample")
@pytest.mark.parametrize(("function", "reason"), [(torch.sin, "declines Sin"), (torch.lgamma, "cannot call back")])
def test_a_graph_that_would_leave_the_device_stays_in_pytorch(function, reason):
    with pytest.warns(training.FallbackWarning, match=f"{reason}.*FALLBACK_UNSUPPORTED_DEVICE"):
        torch.testing.assert_close(compiled(lambda x: function(x + x))(torch.ones(2)), function(torch.full((2,), 2.0)))
