"""Round a model's weights to 16, 8 or 4 bits, and report what that does to its size, speed and answers."""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ortolan import InferenceSession

from . import inputs, models, terminal
from .summary import summarize

EXAMPLE = "model.onnx -o model_int8.onnx --to int8 --dim sequence_length=128"
TIMING_SECONDS = 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    parser.add_argument(
        "--to", choices=["float16", "int8", "int4"], required=True, help="int8 is dynamic, and int4 has blocks of 32"
    )
    inputs.add_arguments(parser)


def main(arguments: argparse.Namespace) -> terminal.Report:
    models.require("onnx", extra="quantize")
    from ortolan import quantization

    model = summarize(models.locate(arguments.model))
    feeds = inputs.gather(model, arguments)
    models.require_spared(arguments.output, [*model.files, *feeds.files.values()])
    before, expected = _measure(model.path, feeds)
    quantizers: dict[str, Callable[..., int]] = {
        "float16": quantization.quantize_float16,
        "int8": partial(quantization.quantize_dynamic, per_channel=True),
        "int4": quantization.quantize_int4,
    }
    with terminal.progress("Quantising") as progress, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        count = quantizers[arguments.to](model.path, arguments.output, progress=progress)
    after, outputs = _measure(arguments.output, feeds)
    errors = {
        port.name: float(np.linalg.norm(new.astype(np.float64) - old) / (np.linalg.norm(old.astype(np.float64)) or 1))
        for port, old, new in zip(model.outputs, expected, outputs, strict=True)
        if isinstance(old, np.ndarray) and old.dtype.kind == "f" and old.shape == new.shape
    }
    return {
        "to": arguments.to,
        "nodes": count,
        "warnings": [str(each.message) for each in caught],
        "inputs": feeds.report(),
        "before": before,
        "after": after,
        "errors": errors,
    }


def show(report: terminal.Report) -> None:
    before, after, errors = report["before"], report["after"], report["errors"]
    if not report["nodes"]:
        terminal.say(f"The output is the same model: {'; '.join(report['warnings'])}.")
        return
    print(f"{report['nodes']} nodes quantised to {report['to']}")
    print(f"size:  {before['bytes'] / 1e6:.3g} MB before, {after['bytes'] / 1e6:.3g} MB after")
    print(f"speed: {before['seconds'] * 1e3:.3g} ms a run before, {after['seconds'] * 1e3:.3g} ms after")
    if errors:
        name, error_of_first = next(iter(errors.items()))
        terminal.say(f"error: {error_of_first:.2%} in {name!r}, and at most {max(errors.values()):.2%} in any output")
    if any(each["made_up"] for each in report["inputs"]):
        print("Inputs were made up. Real ones, given with --input, tell the error better.")


def _measure(path: Path, feeds: inputs.Inputs) -> tuple[terminal.Report, list[Any]]:
    """The bytes of its files and the seconds of a run; and its outputs."""
    session = InferenceSession(path)
    with feeds.in_use():
        outputs, times = session.run(None, feeds.arrays), [0.0]
    while len(times) < 2 or (sum(times) < TIMING_SECONDS and len(times) < 1000):
        start = time.perf_counter()
        session.run(None, feeds.arrays)
        times.append(time.perf_counter() - start)
    size = sum(size for _, size, _ in session._sess.files())
    return {"bytes": size, "seconds": statistics.median(times[1:])}, outputs
