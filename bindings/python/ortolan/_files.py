"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """What is at `path` stays until the block has succeeded, and no reader sees a part of the new file."""
    if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe must stay what it is.
        with open(path, "wb") as file:
            yield file
        return
    partial = f"{path}.{os.urandom(4).hex()}.part"
    try:
        with open(partial, "xb") as file:
            yield file
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)
