"""Run a model on arrays from .npy files."""

import argparse
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ortolan import InferenceSession, InvalidArgument, SessionOptions
from ortolan._files import replacing
from ortolan._types import Array

from .inputs import input_files, read_array

EXAMPLE = "model.onnx --input features=features.npy --output scores.npz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an .onnx file")
    parser.add_argument("--input", action="append", default=[], metavar="NAME=FILE.npy", help="one for each input")
    parser.add_argument(
        "--output", type=Path, metavar="OUT.npz", help="where to save the outputs (default: print them)"
    )
    parser.add_argument("--threads", type=int, default=0, help="default: as many as the process may use")


def main(arguments: argparse.Namespace) -> None:
    session = InferenceSession(arguments.model, SessionOptions(intra_op_num_threads=arguments.threads))
    files = input_files(session, arguments.input)
    output = arguments.output
    if output and output.exists() and any(map(output.samefile, [arguments.model, *files.values()])):
        raise InvalidArgument(f"the output {output} would overwrite the model or an input")

    results = session.run(None, {name: read_array(path) for name, path in files.items()})
    outputs = zip(session.get_outputs(), results, strict=True)
    arrays = [entry for port, value in outputs for entry in _flatten(port.name, value)]
    if output:
        _save(arrays, output)
    for name, array in arrays:
        print(f"{name}: {array.dtype}{list(array.shape)}")
        if not output:
            print(array)


def _flatten(name: str, value: object) -> Iterator[tuple[str, Array]]:
    """Gives only what NumPy can load without pickle or ml_dtypes."""
    if isinstance(value, np.ndarray):
        if value.dtype.type.__module__ == "ml_dtypes":
            yield name, value.astype(np.int8 if "int" in value.dtype.name else np.float32)
        else:
            yield name, value.astype(str) if value.dtype.hasobject else value
    elif isinstance(value, dict):
        yield from ((f"{name}/{key}", np.asarray(item)) for key, item in value.items())
    elif isinstance(value, list):
        if value and all(isinstance(item, dict) and item.keys() == value[0].keys() for item in value):
            yield from _flatten(name, {key: [item[key] for item in value] for key in value[0]})
        else:
            for index, item in enumerate(value):
                yield from _flatten(f"{name}/{index}", item)


def _save(arrays: list[tuple[str, Array]], path: Path) -> None:
    """np.savez takes names as keywords, so it cannot save an output called "file"."""
    with replacing(str(path)) as destination, zipfile.ZipFile(destination, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
