"""The inputs that a command runs a model on: those that the user gives, and plausible ones for the rest."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ortolan import InferenceSession, InvalidArgument, NodeArg
from ortolan._types import Array


def input_files(session: InferenceSession, arguments: list[str]) -> dict[str, Path]:
    names = [port.name for port in session.get_inputs() + session.get_overridable_initializers()]
    files: dict[str, Path] = {}
    for name, path in (_split(argument, names) for argument in arguments):
        if name in files:
            raise InvalidArgument(f'input "{name}" is given twice')
        files[name] = path
    return files


def _split(argument: str, names: list[str]) -> tuple[str, Path]:
    """Both an input's name and a file's may hold "="."""
    matches = [name for name in names if argument.startswith(f"{name}=")]
    if not matches:
        raise InvalidArgument(f"--input {argument} is not NAME=FILE.npy with a name among {names}")
    name = max(matches, key=len)
    return name, Path(argument[len(name) + 1 :])


def read_array(path: Path) -> Array:
    with path.open("rb") as file:
        try:
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
        except (ValueError, EOFError, MemoryError) as error:
            raise InvalidArgument(f"cannot read {path} as a .npy file: {error}") from None


def plausible_input(port: NodeArg, sizes: Mapping[str, int]) -> Array:
    """A free axis has 1 entry if it is the first, none if it is a cache's, and else 16, unless `sizes` names it."""
    element = port.type.removeprefix("tensor(").removesuffix(")")
    dtype = {"float": "float32", "double": "float64"}.get(element, element)
    if dtype not in np.sctypeDict:
        raise InvalidArgument(f'cannot make up input "{port.name}", a {port.type}: give it with --input')
    length = 0 if "past" in port.name else 16
    shape = [
        size if isinstance(size, int) else sizes.get(str(size), length if axis else 1)
        for axis, size in enumerate(port.shape)
    ]
    rng = np.random.default_rng(0)
    if "mask" in port.name:
        return np.ones(shape, dtype)
    if dtype.startswith("float"):
        return np.asarray(rng.standard_normal(shape), dtype)
    if "position" in port.name and shape:
        return np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape)
    return np.asarray(rng.integers(0, 100 if "input_ids" in port.name else 1, shape), dtype)
