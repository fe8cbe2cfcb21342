"""Reads and checks the samples, and divides them into those to calibrate on and those to judge by."""

import hashlib
import os
import pathlib
import pickle
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ortolan._errors import InvalidArgument
from ortolan._sessions.session import InferenceSession
from ortolan._values.numpy_files import read_archive

from .._calibration import Feeds
from .._storage import Path

FEWEST = 4
MOST = 128  # More would take time and memory, and hardly change the result.


class Sample(NamedTuple):
    title: str
    feeds: Feeds


@dataclass(frozen=True)
class Samples:
    calibration: list[Sample]
    held_out: list[Sample]
    files: list[pathlib.Path]
    given: int


def gather(source: Path | Iterable[Feeds] | None, session: InferenceSession) -> Samples:
    if source is None or isinstance(source, Mapping):
        raise InvalidArgument(
            "samples must be a folder of .npz files, or a list of the inputs of runs: "
            "real ones, since made-up inputs say nothing about error"
        )
    required = [port.name for port in session.get_inputs()]
    names = required + [port.name for port in session.get_overridable_initializers()]
    is_folder = isinstance(source, str | os.PathLike)
    files = _list_folder(pathlib.Path(source)) if isinstance(source, str | os.PathLike) else []
    items: list[Any] = list(files if is_folder else source)  # type: ignore[arg-type]

    # Neighbours are often alike, so the order is mixed; always in the same way, so that a run can be repeated.
    distinct: dict[bytes, Sample] = {}
    for number in random.Random(0).sample(range(len(items)), len(items)):
        item = items[number]
        sample = Sample(str(item), read_archive(str(item), names)) if is_folder else Sample(f"sample {number}", item)
        _check(sample, required)
        # A repeated sample could be on both sides, and would then hide the error on new inputs.
        contents = [(name, np.asarray(sample.feeds[name]).copy()) for name in sorted(sample.feeds)]
        distinct.setdefault(hashlib.sha256(pickle.dumps(contents)).digest(), sample)
        if len(distinct) == MOST:
            break
    if len(distinct) < FEWEST:
        found = f"{len(items)}, of which {len(distinct)} differ" if len(distinct) < len(items) else len(items)
        raise InvalidArgument(
            f"at least {FEWEST} different samples are needed, and 32 are better, but there are {found}"
        )
    samples = list(distinct.values())
    return Samples(samples[1::2], samples[::2], files, len(items))


def _list_folder(folder: pathlib.Path) -> list[pathlib.Path]:
    how = "save the inputs of each run with np.savez(file, **feeds)"
    if not folder.is_dir():
        raise InvalidArgument(f"{folder} is not a folder of samples: {how}, all in one folder")
    # macOS leaves a hidden "._NAME.npz" beside each file that it copies.
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".npz" and not path.name.startswith("."))
    if not files:
        raise InvalidArgument(f"{folder} has no .npz files: {how}")
    return files


def _check(sample: Sample, required: list[str]) -> None:
    """Types and shapes are left to the session."""
    if not isinstance(sample.feeds, Mapping):
        raise InvalidArgument(f"{sample.title} must be a dict of inputs, got {type(sample.feeds).__name__}")
    if missing := [name for name in required if name not in sample.feeds]:
        raise InvalidArgument(f"{sample.title} lacks the inputs {missing}")
    for name, value in sample.feeds.items():
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).all() and value.size:
            raise InvalidArgument(f'in {sample.title}, the input "{name}" is all NaN')
