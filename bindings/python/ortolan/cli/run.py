"""Run a model on arrays from .npy or .npz files."""

import argparse
import zipfile
from pathlib import Path

import numpy as np

from ortolan._files import replacing
from ortolan._values.plain import flatten
from ortolan._values.types import Array

from . import inputs, models, sessions, terminal
from .summary import summarize

EXAMPLE = "model.onnx --input features=features.npy --output scores.npz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_argument(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "--output", type=Path, metavar="OUT.npz", help="where to save the outputs (default: print them)"
    )
    sessions.add_arguments(parser)


def main(arguments: argparse.Namespace) -> terminal.Report:
    model = summarize(models.locate(arguments.model))
    feeds = inputs.gather(model, arguments)
    if arguments.output:
        models.require_spared(arguments.output, [*model.files, *feeds.files.values()])
    session = sessions.Setup.of(arguments).load(model.path)
    with feeds.in_use():
        results = session.run(None, feeds.arrays)
    arrays = [entry for port, value in zip(model.outputs, results, strict=True) for entry in flatten(port.name, value)]
    outputs: list[terminal.Report] = [
        {"name": name, "type": str(array.dtype), "shape": list(array.shape)} for name, array in arrays
    ]
    if arguments.output:
        _save(arrays, arguments.output)
    else:
        outputs = [output | {"values": array} for output, (_, array) in zip(outputs, arrays, strict=True)]
    return {"inputs": feeds.report(), "outputs": outputs}


def show(report: terminal.Report) -> None:
    if any(each["made_up"] for each in report["inputs"]):
        terminal.note(f"Inputs: {inputs.describe(report['inputs'])}")
    for output in report["outputs"]:
        terminal.say(f"{output['name']}: {output['type']}{output['shape']}")
        for line in str(output["values"]).split("\n") if "values" in output else []:
            terminal.say(line)


def _save(arrays: list[tuple[str, Array]], path: Path) -> None:
    """np.savez takes names as keywords, so it cannot save an output called "file"."""
    with replacing(str(path)) as destination, zipfile.ZipFile(destination, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
