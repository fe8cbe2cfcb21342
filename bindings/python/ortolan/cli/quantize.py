"""Round a model's weights to 8 or 4 bits, and report what that does to its size, speed and answers."""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from ortolan import Fail, InferenceSession, InvalidArgument
from ortolan._types import Array

from .inputs import input_files, plausible_input, read_array

EXAMPLE = "model.onnx -o model_int8.onnx --to int8 --dim sequence_length=128"
TIMING_SECONDS = 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an .onnx file with float32 weights")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    parser.add_argument("--to", choices=["int8", "int4"], required=True, help="dynamic int8, or 4 bits in blocks of 32")
    parser.add_argument("--input", action="append", default=[], metavar="NAME=FILE.npy", help="default: a made-up one")
    parser.add_argument(
        "--dim", action="append", default=[], type=_dimension, metavar="NAME=SIZE", help="of a free axis"
    )


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not NAME=SIZE")
    return name, int(size)


def main(arguments: argparse.Namespace) -> None:
    try:
        from rich.console import Console
        from rich.progress import Progress

        from ortolan import quantization
    except ImportError as error:
        raise Fail(f"it needs {error.name}: install Ortolan with its extra [quantize]") from None

    session, sizes = InferenceSession(arguments.model), dict(arguments.dim)
    if unknown := set(sizes) - {size for port in session.get_inputs() for size in port.shape}:
        raise InvalidArgument(f"the model's inputs have no free axis named {min(unknown)}")
    feeds = {name: read_array(path) for name, path in input_files(session, arguments.input).items()}
    made_up = {port.name: plausible_input(port, sizes) for port in session.get_inputs() if port.name not in feeds}
    feeds |= made_up
    size, seconds, expected = _measure(session, feeds)
    del session

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Quantising")

        def progress(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)

        if arguments.to == "int8":
            count = quantization.quantize_dynamic(
                arguments.model, arguments.output, per_channel=True, progress=progress
            )
        else:
            count = quantization.quantize_int4(arguments.model, arguments.output, progress=progress)

    session = InferenceSession(arguments.output)
    new_size, new_seconds, outputs = _measure(session, feeds)
    print(f"{count} nodes quantised to {arguments.to}")
    print(f"size:  {size / 1e6:.3g} MB before, {new_size / 1e6:.3g} MB after")
    print(f"speed: {seconds * 1e3:.3g} ms a run before, {new_seconds * 1e3:.3g} ms after")
    errors = {
        port.name: np.linalg.norm(after.astype(np.float64) - before) / (np.linalg.norm(before.astype(np.float64)) or 1)
        for port, before, after in zip(session.get_outputs(), expected, outputs, strict=True)
        if isinstance(before, np.ndarray) and before.dtype.kind == "f" and before.shape == after.shape
    }
    if errors:
        name, error_of_first = next(iter(errors.items()))
        print(f"error: {error_of_first:.2%} in {name!r}, and at most {max(errors.values()):.2%} in any output")
    if made_up:
        print("Inputs were made up. Real ones, given with --input, tell the error better.")


def _measure(session: InferenceSession, feeds: dict[str, Array]) -> tuple[int, float, list[Any]]:
    """The bytes of its files, the seconds of a run, and its outputs."""
    outputs, times = session.run(None, feeds), [0.0]
    while len(times) < 2 or (sum(times) < TIMING_SECONDS and len(times) < 1000):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return sum(size for _, size, _ in session._sess.files()), statistics.median(times[1:]), outputs
