"""Races onnxruntime as a server would use it: a worker's start, the memory of many workers, and concurrent callers.

    python benchmarks/serving.py [WORKLOAD] [--parts start memory load] [--workers N] [--callers N ...] [--seconds S]

A workload is a name from zoo.py, or a folder with model.onnx and feeds0.npz. Each engine runs in processes of its own,
with its default options. Ortolan also has a cache, in a temporary folder beside the model, which its first start fills.

start    The time to make a session in a new process, and then that of its first run. The median of --starts.
memory   The summed proportional set size (PSS) of workers of one thread each, after a run. Only on Linux.
load     Callers that share one session, each of which runs again as soon as it has its answer.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

ENGINES = ("ortolan", "onnxruntime")
FRESH = multiprocessing.get_context("spawn")
Result = TypeVar("Result")


def session_of(engine: str, folder: Path, threads: int = 0) -> Any:
    module = importlib.import_module(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    return module.InferenceSession(str(folder / "model.onnx"), options, providers=["CPUExecutionProvider"])


def feeds_of(folder: Path) -> list[dict[str, Any]]:
    return [dict(np.load(file)) for file in sorted(folder.glob("feeds*.npz"))]


def in_a_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, FRESH) as process:
        return process.submit(function, *arguments).result()


def time_start(engine: str, folder: Path) -> tuple[float, float]:
    feeds = feeds_of(folder)[0]
    importlib.import_module(engine).SessionOptions()
    start = time.perf_counter()
    session = session_of(engine, folder)
    loaded = time.perf_counter()
    session.run(None, feeds)
    return loaded - start, time.perf_counter() - loaded


def hold_a_session(engine: str, folder: Path, barrier: Barrier) -> None:
    session = session_of(engine, folder, threads=1)
    session.run(None, feeds_of(folder)[0])
    barrier.wait()
    barrier.wait()


def summed_pss(engine: str, folder: Path, count: int) -> int:
    barrier = FRESH.Barrier(count + 1, timeout=600)
    workers = [FRESH.Process(target=hold_a_session, args=(engine, folder, barrier)) for _ in range(count)]
    for worker in workers:
        worker.start()
    barrier.wait()
    totals = [Path(f"/proc/{worker.pid}/smaps_rollup").read_text() for worker in workers]
    barrier.wait()
    for worker in workers:
        worker.join()
    return sum(int(text.partition("\nPss:")[2].split()[0]) << 10 for text in totals)


def time_callers(engine: str, folder: Path, counts: list[int], seconds: float) -> list[tuple[float, float, int]]:
    """For each number of callers: the runs in a second, the 99th percentile of their times, and how many there were."""
    session, feeds = session_of(engine, folder), feeds_of(folder)

    def call_until(end: float) -> list[float]:
        times: list[float] = []
        while (start := time.perf_counter()) < end or not times:
            session.run(None, feeds[len(times) % len(feeds)])
            times.append(time.perf_counter() - start)
        return times

    results = []
    for count in counts:
        with ThreadPoolExecutor(count) as callers:
            list(callers.map(call_until, count * [time.perf_counter() + seconds / 5]))
            start = time.perf_counter()
            times = np.concatenate(list(callers.map(call_until, count * [start + seconds])))
            results.append((len(times) / (time.perf_counter() - start), float(np.quantile(times, 0.99)), len(times)))
    return results


def show(label: str, own: float, peer: float, *, more_is_better: bool = False) -> None:
    print(f"{label:<44}{own:>10.1f}{peer:>13.1f}{own / peer if more_is_better else peer / own:>9.2f}", flush=True)


def race(folder: Path, args: argparse.Namespace) -> None:
    first = in_a_new_process(time_start, "ortolan", folder)[0]
    print(f"Ortolan's first start, which writes the cache, took {first * 1e3:.0f} ms.")
    print(f"{'':<44}{'Ortolan':>10}{'onnxruntime':>13}{'better':>9}")
    if "start" in args.parts:
        starts = [[in_a_new_process(time_start, engine, folder) for engine in ENGINES] for _ in range(args.starts)]
        for part, label in enumerate(("second start, ms", "its first run, ms")):
            show(label, *(statistics.median(each[side][part] for each in starts) * 1e3 for side in (0, 1)))
    if "memory" in args.parts:
        sizes = (summed_pss(engine, folder, args.workers) / 2**20 for engine in ENGINES)
        show(f"PSS of {args.workers} workers, MiB", *sizes)
    if "load" in args.parts:
        ours, theirs = (in_a_new_process(time_callers, name, folder, args.callers, args.seconds) for name in ENGINES)
        for count, own, peer in zip(args.callers, ours, theirs, strict=True):
            show(f"{count:2} calling: runs a second", own[0], peer[0], more_is_better=True)
            show(f"{count:2} calling: p99 of {own[2]} and {peer[2]} runs, ms", own[1] * 1e3, peer[1] * 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", default="distilbert")
    parser.add_argument("--parts", nargs="+", choices=["start", "memory", "load"], default=["start", "memory", "load"])
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--callers", nargs="+", type=int, default=[1, 2, 16])
    parser.add_argument("--seconds", type=float, default=10, help="for each engine and number of callers")
    args = parser.parse_args()
    folder = Path(args.workload)
    if not folder.is_dir():
        import zoo

        folder = zoo.build(args.workload)
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        os.environ["ORTOLAN_CACHE_DIR"] = cache
        race(folder, args)


if __name__ == "__main__":
    main()
