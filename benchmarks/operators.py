"""Races single operators with onnxruntime's, at a typical size and at ten times that.

    python benchmarks/operators.py [LABEL_PART ...] [--threads N] [--at-most SLOWDOWN]

The engines take turns. The slowdown is Ortolan's median time over onnxruntime's: below 1, Ortolan wins.
"""

import argparse
import importlib
import os
import pkgutil
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import operator_cases
import ortolan
from operator_cases import Case

OPSETS = {"ai.onnx.ml": 3, "com.microsoft": 1}
ROUNDS = 3
TURN_SECONDS = 0.02


def all_cases(scale: int) -> Iterator[Case]:
    for module in pkgutil.iter_modules(operator_cases.__path__):
        yield from importlib.import_module(f"operator_cases.{module.name}").cases(scale)


def model_and_feeds(case: Case) -> tuple[bytes, dict[str, Any]]:
    given = {f"in{i}": np.asarray(array) for i, array in enumerate(case.inputs) if array is not None}
    constants = [numpy_helper.from_array(given[f"in{i}"], f"in{i}") for i in case.constants]
    feeds = {name: array for name, array in given.items() if int(name[2:]) not in case.constants}
    domain, _, op = case.op.rpartition(":")
    names = ["" if array is None else f"in{i}" for i, array in enumerate(case.inputs)]
    node = helper.make_node(op, names, [f"out{i}" for i in range(case.outputs)], domain=domain, **case.attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], case.label, inputs, outputs, constants)
    imports = [helper.make_opsetid(*opset) for opset in {"": case.opset, **OPSETS}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString(), feeds


def load(engine: Any, model: bytes, threads: int, grow_caches: bool = False) -> Any:
    options = engine.SessionOptions()
    options.add_session_config_entry("ortolan.grow_caches", str(int(grow_caches)))
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return engine.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def seconds_a_call(engine: Any, model: bytes, feeds: dict[str, Any], threads: int) -> float:
    """Each turn has a session of its own, so that no idle pool spins through the other engine's turn."""
    session = load(engine, model, threads)
    for _ in range(2):
        session.run(None, feeds)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
        session.run(None, feeds)
        calls += 1
    return elapsed / calls


def slowdown(case: Case, scale: int, threads: int) -> float:
    model, feeds = model_and_feeds(case)
    engines = (ortolan, onnxruntime)
    for ours, theirs in zip(*(load(engine, model, threads).run(None, feeds) for engine in engines), strict=True):
        difference = np.linalg.norm((ours.astype(np.float64) - theirs).ravel())
        if not difference <= 2e-3 * np.linalg.norm(theirs.astype(np.float64).ravel()):
            print(f"{case.label:40} x{scale:<3} outputs differ")
            return float("inf")
    turns = [[seconds_a_call(engine, model, feeds, threads) for engine in engines] for _ in range(ROUNDS)]
    own, peer = map(statistics.median, zip(*turns, strict=True))
    print(f"{case.label:40} x{scale:<3} {own * 1e6:10.1f} us, onnxruntime {peer * 1e6:10.1f} us: {own / peer:5.2f}")
    return float(own / peer)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="LABEL_PART", default=[""])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--at-most", type=float, default=1.5, metavar="SLOWDOWN")
    args = parser.parse_args()
    results = {
        f"{case.label} x{scale}": slowdown(case, scale, args.threads)
        for scale in (1, 10)
        for case in all_cases(scale)
        if any(part in case.label for part in args.parts)
    }
    if not results:
        parser.error("no case has such a label")
    short = [label for label, result in results.items() if result > args.at_most]
    mean = statistics.geometric_mean(results.values())
    print(f"{len(results)} cases; slowdown {mean:.2f} in the geometric mean, {max(results.values()):.2f} at worst")
    if short:
        print(f"short: {', '.join(short)}")
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
