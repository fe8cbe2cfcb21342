"""Find the fastest form of a model that stays within an error budget on real inputs."""

import argparse
import math
from pathlib import Path

from ortolan import InvalidArgument

from . import models, terminal

EXAMPLE = "model.onnx -o fast.onnx --samples samples/ --max-error 0.03"
# With fewer samples to judge by, the error on new inputs is only roughly known.
ENOUGH_HELD_OUT = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    parser.add_argument(
        "--samples", type=Path, metavar="DIR", help="a folder with one .npz of real inputs for each run"
    )
    parser.add_argument(
        "--max-error",
        type=_share,
        default=0.01,
        metavar="E",
        help="the relative L2 error to stay within (default: 0.01)",
    )
    parser.add_argument("--compare", action="append", metavar="NAME", help="an output that counts (default: all)")
    parser.add_argument("--threads", type=int, default=0, metavar="N", help="default: as many as the process may use")


def _share(text: str) -> float:
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and below 1, as 0.03 is for 3%")
    return share


def main(arguments: argparse.Namespace) -> terminal.Report:
    if arguments.samples is None:
        raise InvalidArgument(
            "--samples DIR is needed, since made-up inputs say nothing about error: "
            "save the real inputs of some dozens of runs there, each with np.savez(file, **feeds)"
        )
    models.require("onnx", extra="quantize")
    from ortolan.quantization import optimize

    path, options = models.locate(arguments.model), {"compare": arguments.compare, "threads": arguments.threads}
    with terminal.stages() as progress:
        return optimize(path, arguments.output, arguments.samples, arguments.max_error, progress=progress, **options)


def show(report: terminal.Report) -> None:
    original, samples = report["original"], report["samples"]
    rows = [
        ["original", "", terminal.size(original["bytes"]), terminal.duration(original["seconds"]), "1.00", "", "", ""]
    ]
    terminal.table(
        ["Candidate", ">Layers", ">Size", ">Time", ">Speed-up", ">Error", ">Bound", ""],
        rows + [_row(candidate) for candidate in report["candidates"]],
    )
    for method, reason in report["failures"].items():
        terminal.say(f"Could not try {method}: {terminal.one_line(reason)}")
    if report["candidates"]:
        print(
            f"The error is that on {samples['held_out']} samples that were not among the {samples['calibration']} "
            "used to calibrate. About 19 in 20 new inputs should stay within the bound."
        )
    if samples["held_out"] < ENOUGH_HELD_OUT:
        print(f"These are few samples. {4 * ENOUGH_HELD_OUT} or more give a surer result, and often a faster one.")
    if report["output"]:
        terminal.say(
            f"Wrote {report['output']}: {report['method']}, {report['speed_up']:.2f} times as fast as the original, "
            f"with an error of {_percent(report['error'])}."
        )
    elif report["candidates"]:
        print(
            f"Nothing is faster than the original within an error of {_percent(report['max_error'])}, "
            "so no file was written."
        )
    else:
        print("Nothing is faster than the original, which has no float weights to round, so no file was written.")


def _percent(share: float) -> str:
    return f"{terminal.number(share * 100)}%" if math.isfinite(share) else "unbounded"


def _row(candidate: terminal.Report) -> list[str]:
    layers, wide = candidate["quantized_layers"], len(candidate["wide_layers"])
    return [
        candidate["method"],
        f"{layers} of {layers + wide}" if wide else str(layers),
        terminal.size(candidate["bytes"]),
        terminal.duration(candidate["seconds"]),
        f"{candidate['speed_up']:.2f}",
        _percent(candidate["error"]),
        _percent(candidate["error_bound"]),
        "chosen" if candidate["chosen"] else "" if candidate["within_budget"] else "over budget",
    ]
