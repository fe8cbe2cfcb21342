"""Races whole models on a GPU, beside PyTorch's eager mode and onnxruntime-gpu.

    python benchmarks/gpu_models.py [NETWORK ...] [--library libortolan_cuda.so] [--small]

Inputs and outputs stay on the device, nobody uses TF32, and a time is the median of whole calls, each of which waits
for the GPU. "narrow" is Ortolan with float16 between nodes, as the peers have it, and "graph" replays a CUDA graph. The
error is the relative L2 distance of Ortolan's default result from PyTorch's in float32. A peer that is not installed
with CUDA is left out.
"""

import argparse
import contextlib
import copy
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import gpu_networks
import ortolan

CUDA = "CUDAExecutionProvider"
# The largest error that rounding explains, for each type.
TOLERANCES = {"float32": 1e-3, "float16": 5e-2}


class Case(NamedTuple):
    path: Path
    module: Any  # In the case's own type, as `x` is.
    x: Any
    expected: Any


class Contender(NamedTuple):
    step: Callable[[], object]
    result: Callable[[], Any]


def with_runtime(engine: Any, options: dict[str, int], case: Case) -> Contender:
    providers = [(CUDA, {"use_tf32": 0, **options})]
    session = engine.InferenceSession(case.path, providers=providers, enable_fallback=0)
    binding, x = session.io_binding(), engine.OrtValue.ortvalue_from_numpy(case.x.numpy(), "cuda")
    dtype = np.float16 if "float16" in session.get_outputs()[0].type else np.float32
    y = engine.OrtValue.ortvalue_from_shape_and_type(case.expected.shape, dtype, "cuda")
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    return Contender(lambda: session.run_with_iobinding(binding), y.numpy)


def with_torch(replays: bool, case: Case) -> Contender:
    module, x = copy.deepcopy(case.module).cuda(), case.x.cuda()
    if x.dim() == 4 and x.dtype == torch.float16:  # The layout that tensor cores want.
        module, x = module.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    y, run = module(x), partial(module, x)
    if replays:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = module(x)
        run = graph.replay

    def step() -> object:
        run()
        torch.cuda.synchronize()
        return module, x  # A graph does not keep these alive.

    return Contender(step, lambda: y.cpu().numpy())


def contenders() -> dict[str, Callable[[Case], Contender]]:
    found: dict[str, Callable[[Case], Contender]] = {
        "Ortolan": partial(with_runtime, ortolan, {}),
        "narrow": partial(with_runtime, ortolan, {"narrow_activations": 1}),
        "narrow, graph": partial(with_runtime, ortolan, {"narrow_activations": 1, "enable_cuda_graph": 1}),
    }
    if torch.cuda.is_available():
        torch.backends.cudnn.allow_tf32 = False
        found |= {"PyTorch": partial(with_torch, False), "PyTorch, graph": partial(with_torch, True)}
    with contextlib.suppress(ImportError):
        import onnxruntime

        if CUDA in onnxruntime.get_available_providers():
            found["onnxruntime"] = partial(with_runtime, onnxruntime, {})
    return found


def measure(contender: Contender, case: Case, runs: int) -> tuple[float, float]:
    """Milliseconds, and the error."""
    times = []
    for _ in range(runs + 4):
        start = time.perf_counter()
        contender.step()
        times.append(time.perf_counter() - start)
    error = np.linalg.norm(contender.result().astype(np.float32) - case.expected) / np.linalg.norm(case.expected)
    return 1e3 * statistics.median(times[-runs:]), float(error)


def race(name: str, paths: dict[str, Path], small: bool) -> None:
    module, make_input = gpu_networks.make(name, small)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    makers, reference = contenders(), copy.deepcopy(module).to(device)
    for (dtype, path), batch in product(paths.items(), (1,) if small else (1, 16)):
        x, narrow = make_input(batch), getattr(torch, dtype)
        expected = reference(x.to(device)).cpu().numpy()
        case = Case(path, copy.deepcopy(module).to(narrow), x.to(narrow) if x.is_floating_point() else x, expected)
        times, errors = zip(*(measure(make(case), case, 1 if small else 30) for make in makers.values()), strict=True)
        cells = [f"{each:.2f} ({each / times[0]:.2f}×)" for each in times]
        print("|", " | ".join([name, dtype, str(batch), *cells, f"{errors[0]:.1e}"]), "|")
        if not np.max(errors) <= TOLERANCES[dtype]:
            raise SystemExit(f"a result is wrong: the errors are {dict(zip(makers, errors, strict=True))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=[*gpu_networks.NETWORKS], metavar="NETWORK")
    parser.add_argument("--library", help="the provider, if the package was built without it")
    parser.add_argument("--small", action="store_true", help="use sizes that an emulated device can run")
    args = parser.parse_args()
    if args.library:
        ortolan.register_execution_provider_library("cuda", args.library)
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: {dtype: Path(folder, f"{name}_{dtype}.onnx") for dtype in TOLERANCES} for name in args.networks}
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            exports = [
                pool.submit(gpu_networks.export, name, dtype, args.small, paths[name][dtype])
                for name, dtype in product(paths, TOLERANCES)
            ]
            for export in exports:
                export.result()
        columns = ["network", "type", "batch", *(f"{name} (ms)" for name in contenders()), "error"]
        print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
        for name in args.networks:
            race(name, paths[name], args.small)


if __name__ == "__main__":
    main()
