"""Races a training step (forward, backward, optimiser) on a GPU, beside PyTorch's eager mode, in float32.

    python benchmarks/gpu_training.py [--library libortolan_cuda.so]

The error is the relative L2 distance of all gradients from eager's, with dropout off. A graph that falls back to
PyTorch is a failure.
"""

import argparse
import copy
import statistics
import timeit
import warnings
from typing import Any

import torch
from torch import Tensor, nn

import ortolan.training
from training import Job, bert


def mlp() -> Job:
    """Four layers of width 4096 on a batch of 1024."""
    layers = [each for _ in range(4) for each in (nn.Linear(4096, 4096), nn.GELU(), nn.Dropout(0.1))]
    return nn.Sequential(*layers, nn.LogSoftmax(1)), torch.randn(1024, 4096), torch.randint(4096, (1024,))


def race(model: nn.Module, forward: Any, batch: Tensor, labels: Tensor) -> tuple[float, Tensor]:
    """Milliseconds, and the gradients of the first step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.nll_loss(forward(batch), labels).backward()
        optimizer.step()
        torch.cuda.synchronize()

    model.eval()
    step()
    gradients = torch.cat([each.grad.flatten() for each in model.parameters()])
    model.train()
    return 1e3 * statistics.median(timeit.repeat(step, number=1, repeat=35)[5:]), gradients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--library", help="the provider, if the package was built without it")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        return print("PyTorch has no GPU here, so there is no step to race.")
    if args.library:
        ortolan.register_execution_provider_library("cuda", args.library)
    warnings.simplefilter("error", ortolan.training.FallbackWarning)
    print("| workload | Ortolan (ms) | eager (ms) | error |\n|---|---|---|---|")
    for job in (mlp, bert):
        torch.manual_seed(0)
        model, batch, labels = (each.cuda() for each in job())
        twin = copy.deepcopy(model)
        eager, expected = race(model, model, batch, labels)
        own, gradients = race(twin, torch.compile(twin, backend="ortolan"), batch, labels)
        error = float((gradients - expected).norm() / expected.norm())
        print(f"| {job.__name__} | {own:.1f} | {eager:.1f} ({eager / own:.2f}×) | {error:.1e} |")
        if not error < 1e-4:
            raise SystemExit("the gradients are wrong")
    return None


if __name__ == "__main__":
    main()
