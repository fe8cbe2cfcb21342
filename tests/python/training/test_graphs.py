"""How graphs and their tensors cross between PyTorch and Ortolan."""

import pytest
import torch
from torch import nn

from ortolan import training
from torch_support import check, compiled


def rand(*shape, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), **options).requires_grad_()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_small_network(dynamic):
    check(nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3), nn.LogSoftmax(1)), rand(4, 5), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_operator_without_a_translation_runs_inside_the_graph(dynamic):
    def function(x):
        return torch.lgamma((x * x + 1).t()).sum(0) * 2

    check(function, rand(3, 4), fallbacks=["aten.digamma.default", "aten.lgamma.default"], dynamic=dynamic)
    assert [graph.kind for graph in training.report().graphs] == ["forward", "backward"]


def test_inputs_are_updated_in_place():
    def function(x, y, z):
        old = x.clone()
        x.copy_(y.t())
        y.copy_(old.t())
        z[1:].mul_(2)
        return x + z

    check(function, rand(3, 3).detach(), rand(3, 3).detach().t() + 1, rand(3, 6).detach()[:, ::2])


def test_outputs_have_the_strides_and_aliases_of_eager_mode():
    def function(x):
        y = x.t() * 2
        return y, y[1:], y.t(), x[1], x.clone(), (x + 1).t().contiguous(), (x + 2)[:, 1::2], x.flip(0)

    x = rand(3, 4).detach()
    expected, actual = function(x), compiled(function)(x)
    torch.testing.assert_close(actual, expected, check_stride=True)
    storages = [[each.untyped_storage().data_ptr() for each in (x, *results)] for results in (actual, expected)]
    assert [storages[0].index(each) for each in storages[0]] == [storages[1].index(each) for each in storages[1]]
    assert [each.storage_offset() for each in actual] == [each.storage_offset() for each in expected]
