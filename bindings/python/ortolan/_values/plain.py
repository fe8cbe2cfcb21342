"""Turns any output into plain arrays."""

from collections.abc import Iterator

import numpy as np

from ortolan._values.types import Array


def flatten(name: str, value: object) -> Iterator[tuple[str, Array]]:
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
            yield from flatten(name, {key: [item[key] for item in value] for key in value[0]})
        else:
            for index, item in enumerate(value):
                yield from flatten(f"{name}/{index}", item)
