"""Run by torchrun. Each process trains on its share of a batch, and compares with eager mode on the whole."""

import copy
import os

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ortolan import training


class SumOverProcesses(torch.autograd.Function):
    """In place, as tensor-parallel libraries write it."""

    @staticmethod
    def forward(ctx, x, group):
        ctx.group = group
        distributed.all_reduce(x, group=group)
        return x

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        distributed.all_reduce(gradient, group=ctx.group)
        return gradient, None


class Net(nn.Module):
    """Centres on the mean of the whole batch. Its layers are large enough to be in two of DDP's buckets."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Linear(6, 600), nn.Linear(600, 600), nn.Linear(600, 2)

    def forward(self, x, group):
        hidden = self.first(x).tanh()
        total = hidden.sum(0) if group is None else SumOverProcesses.apply(hidden.sum(0), group)
        return self.third(self.second(hidden - total / 8).tanh())


def trained(model, batch, group):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (model(batch, group) - 1).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


distributed.init_process_group("gloo")
torch.manual_seed(0)
start, whole = Net(), torch.randn(8, 6)
share = whole.chunk(distributed.get_world_size())[distributed.get_rank()]
expected = trained(copy.deepcopy(start), whole, None)
for wrap in (
    lambda model: torch.compile(DistributedDataParallel(model, bucket_cap_mb=1), backend="ortolan"),
    lambda model: DistributedDataParallel(training.ORTModule(model)),
):
    torch.testing.assert_close(trained(wrap(copy.deepcopy(start)), share, distributed.group.WORLD), expected)
    report = training.report(clear=True)
    assert (report.fallbacks, report.python_ops) == ([], ["SumOverProcesses.backward", "SumOverProcesses.forward"])
    assert {graph.runs for graph in report.graphs} == {3}, report
    torch.compiler.reset()
os.write(1, b"agrees\n")
distributed.destroy_process_group()
