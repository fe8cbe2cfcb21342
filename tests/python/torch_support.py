"""Compares what runs on Ortolan with PyTorch's eager mode."""

import copy
import logging

import torch
from torch.utils import _pytree as pytree

from ortolan import training

# Else pytest gives this logger a handler, and PyTorch then serialises each graph that it traces.
logging.getLogger("torch.__trace").propagate = True


def rand(*shape, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), **options).requires_grad_()


def forget():
    """Drops what other tests have compiled."""
    torch.compiler.reset()
    training.report(clear=True)


def compiled(function, **options):
    """Compiles as one graph."""
    forget()
    return torch.compile(function, backend="ortolan", **{"fullgraph": True, "dynamic": False} | options)


def twin(value):
    """A copy with the same strides."""
    if not isinstance(value, torch.Tensor):
        return value
    return copy.deepcopy(value.detach()).requires_grad_(value.requires_grad)


def step(function, inputs, owner=None, cotangent_type=None):
    """The outputs, and the gradients and final values of inputs, parameters and buffers, for seeded cotangents."""
    inputs = pytree.tree_map(twin, inputs)
    outputs = function(*inputs)
    tensors = [each for each in pytree.tree_leaves(inputs) if isinstance(each, torch.Tensor)]
    named = {f"input {i}": tensor for i, tensor in enumerate(tensors)}
    if isinstance(owner, torch.nn.Module):
        named |= dict(owner.named_parameters()) | dict(owner.named_buffers())
    roots = [each for each in pytree.tree_leaves(outputs) if isinstance(each, torch.Tensor) and each.requires_grad]
    leaves = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
    generator = torch.Generator().manual_seed(0)
    cotangents = [torch.randn(root.shape, generator=generator).to(cotangent_type or root.dtype) for root in roots]
    found = torch.autograd.grad(roots, list(leaves.values()), cotangents, materialize_grads=True) if roots else ()
    return {"outputs": outputs, "gradients": dict(zip(leaves, found, strict=bool(roots))), "values": named}


def check(function, *inputs, fallbacks=(), dynamic=False, **tolerances):
    """Runs a function or a module forward and backward both ways, and expects exactly these fallbacks."""
    own = copy.deepcopy(function)
    expected = step(function, inputs, function)
    actual = step(compiled(own, dynamic=dynamic), inputs, own)
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
    report = training.report()
    assert any(graph.runs for graph in report.graphs)
    assert report.fallbacks == sorted(fallbacks), report
    return actual
