"""What the backward run frees and reuses, and what it must leave alone."""

import psutil
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from torch_support import compiled, rand

MIB = 2**20


class Look(torch.autograd.Function):
    """Calls `look` in the middle of the backward run."""

    @staticmethod
    def forward(ctx, x, look):
        ctx.look = look
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.look()
        return gradient, None


def outer_product(x, look):
    small = Look.apply(x * 2, look)
    return (small[:, None] * small).exp()


def resident():
    return psutil.Process().memory_info().rss


def test_a_large_saved_tensor_is_gone_in_the_middle_of_the_run():
    ours, x = compiled(lambda x, look: outer_product(x, look).sum()), torch.full((6000,), 0.1, requires_grad=True)
    seen, saved = [], []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda same: same):
        loss = ours(x, lambda: seen.append((storage.expired(), resident())))
    storage = StorageWeakRef(max(saved, key=torch.numel).untyped_storage())
    saved.clear()
    before = resident()
    assert not storage.expired()
    loss.backward()
    assert seen[0][0]
    assert before - seen[0][1] > 100 * MIB  # Of 137.


@pytest.mark.skipif(torch.__version__ < "2.13", reason="PyTorch holds the gradient until the backward function returns")
def test_an_incoming_gradient_is_gone_in_the_middle_of_the_run():
    seen, storages = [], []
    result = compiled(outer_product)(rand(300), lambda: seen.append(storages[0].expired()))
    result.register_hook(lambda gradient: storages.append(StorageWeakRef(gradient.untyped_storage())))
    (result * 2).sum().backward()
    assert seen == [True]


@pytest.mark.parametrize("size", [3, 300])
def test_what_pytorch_can_still_see_is_never_reused(size):
    def function(x):
        hidden = (x * 2).tanh()
        return (hidden * 3).sigmoid().exp(), hidden

    ours, x, saved = compiled(function), rand(size, size), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor[1:]) or tensor, lambda same: same):
        outputs = ours(x)
    gradients = compiled(lambda x: (x + 1, x + 2))(x.detach())
    visible = [x, *outputs, *gradients, *saved]
    before = [each.clone() for each in visible]
    torch.autograd.backward(outputs, gradients)
    torch.testing.assert_close(visible, before, rtol=0, atol=0)

    outputs = ours(x)
    for retain in (True, True, False):
        torch.testing.assert_close(torch.autograd.grad(outputs, x, gradients, retain_graph=retain)[0], x.grad)
