"""How graphs and their tensors cross between PyTorch and Ortolan."""

import resource

import pytest
import torch
from torch import nn

import ortolan
from ortolan import training
from torch_support import check, compiled, rand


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


def test_tensors_cross_without_a_copy():
    runner, table = compiled(lambda x, rows: x[rows] + 1), torch.empty(2**31, dtype=torch.uint8)  # Never touched.
    table[:2] = 1
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert runner(table, torch.tensor([0, 1])).tolist() == [2, 2]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**19  # KiB.


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.float16, torch.float32], ids=str)
def test_numbers_scalars_and_sizes_promote_as_in_pytorch(dtype):
    def function(x, number, whole, fraction):
        scalars = (True, 3, 0.1, number, whole, fraction, x.shape[0], x.shape[0] / 2)
        sums = [torch.add(x, each, alpha=2) for each in scalars[1:]]
        return sums, [(x * each, each + x, x / each, x < each) for each in scalars], whole * x.shape[0] + fraction

    scalars = torch.tensor(300), torch.tensor(0.3, dtype=torch.float64)
    check(function, torch.arange(5).to(dtype), 7, *scalars, dynamic=True)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16, torch.float32])
def test_what_jumps_at_whole_numbers_jumps_where_pytorch_has_it(dtype):
    def function(x, y, end):
        spaced = [torch.linspace(-2.7, each, count, dtype=dtype) for each in (end, 9.6) for count in (0, 1, 2, 19)]
        return [torch.div(x, each, rounding_mode=mode) for each in (y, 3) for mode in ("trunc", "floor")], spaced

    x, y = torch.meshgrid(torch.arange(-255, 256, 5), torch.arange(1, 20), indexing="ij")
    check(
        function,
        x.to(dtype),
        y.to(dtype),
        torch.tensor(4.3),
        **{"rtol": 0.01, "atol": 0.04} if dtype.is_floating_point else {},
    )


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_indices_of_any_rank_stay_in_the_graph(shape):
    def function(x, indices):
        picked = [x.take(indices), x.take(-indices), torch.nn.functional.embedding(indices, x)]
        return picked, torch.nn.functional.one_hot(indices, 5)

    x = torch.randn(4, 3, requires_grad=True)
    checks_range = ["aten._assert_async.msg"] if torch.__version__ >= "2.12" else []  # PyTorch traces it for one_hot.
    check(function, x, torch.full(shape, 2), fallbacks=[*checks_range, "aten.put.default"])


def test_sizes_may_depend_on_data():
    def function(x):
        chosen = x[x > 0]
        return chosen * chosen.shape[0] + (x > 0).sum().item()

    check(
        function, rand(4, 5), fallbacks=["aten._assert_scalar.default", "aten.index.Tensor", "aten.index_put.default"]
    )


def test_an_operator_with_a_side_effect_runs(capfd):
    ours = compiled(lambda x: (torch.ops.aten._print("halfway"), x + 1)[1])
    assert [ours(torch.ones(1)).item() for _ in range(2)] == [2, 2]
    assert capfd.readouterr().out == "halfway\n" * 2


@pytest.mark.skipif(torch.__version__ < "2.13", reason="PyTorch drops the check before any backend sees the graph")
def test_an_operator_that_only_checks_raises():
    ours = compiled(lambda x: torch.linalg.cholesky(x * 4) + 1)
    torch.testing.assert_close(ours(torch.eye(2)), torch.eye(2) * 2 + 1)
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        ours(-torch.eye(2))


def test_a_bad_index_names_the_users_line():
    ours = compiled(lambda table, rows: nn.functional.embedding(rows, table))
    with pytest.raises(ortolan.InvalidArgument, match=r"embedding at test_graphs.py:\d+.*index 9 is outside"):
        ours(torch.ones(3, 2), torch.tensor([9]))
