"""Reads the inputs of a run from NumPy's files. Nothing is ever unpickled."""

import zipfile
import zlib
from typing import IO

import numpy as np

from ortolan._errors import InvalidArgument

from .types import Array


def read_archive(path: str, names: list[str]) -> dict[str, Array]:
    """An array that fits no input is refused, since its name is probably misspelt."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            if not members or not members.keys() <= set(names):
                raise InvalidArgument(f"{path} has the arrays {list(members)}, but the model's inputs are {names}")
            return {name: read_array(archive.open(member), f"{member} in {path}") for name, member in members.items()}
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:  # The last is for encryption and rare compressions.
        raise InvalidArgument(f"cannot read {path} as a .npz file: {error}") from None


def read_array(file: IO[bytes], title: str) -> Array:
    try:
        return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
    except (ValueError, EOFError, MemoryError) as error:
        raise InvalidArgument(f"cannot read {title} as a .npy file: {error}") from None
