"""Makes up inputs that a model is likely to accept, from their names, types and shapes. They are the same each time."""

import math
import re
from collections.abc import Mapping

import numpy as np

from ortolan import InvalidArgument, _core
from ortolan._values.types import NUMBERS, Array, dtype_of

from .summary import Port, Summary

TOKENS = 16
PIXELS = 224
SAMPLE_RATE = 16_000
WORDS = ["a", "small", "bird", "sings", "in", "the", "hedge"]

# The name of a free axis, or for one that has none, its place: models mean the same by it in all of their inputs.
Key = str | int


def complete(model: Summary, given: Mapping[str, Array], asked: Mapping[str, int]) -> dict[str, Array]:
    """An array for each input that the model needs and is not given. `asked` holds the sizes of --dim."""
    sizes = _Sizes(model, given, asked)
    needed = [port for port in model.inputs if not (port.has_default or port.type.startswith("optional"))]
    rng = np.random.default_rng(0)
    return {port.name: _array(port, sizes, model, rng) for port in needed if port.name not in given}


def _says(text: object, words: str) -> bool:
    return re.search(words, str(text), re.IGNORECASE) is not None


def _free_axes(port: Port) -> dict[int, Key]:
    return {axis: size or axis for axis, size in enumerate(port.shape or []) if not isinstance(size, int)}


class _Sizes:
    def __init__(self, model: Summary, given: Mapping[str, Array], asked: Mapping[str, int]) -> None:
        self._ports, self._given = model.inputs, given
        self._shared: dict[Key, int] = {}
        self._own: dict[tuple[str, int], int] = {}
        for port in model.inputs:
            if port.name in given and given[port.name].ndim == len(port.shape or []):
                self._shared |= {key: given[port.name].shape[axis] for axis, key in _free_axes(port).items()}
        for name, size in asked.items():
            self._ask(name, size)
        self._asked = set(asked)

    def _ask(self, name: str, size: int) -> None:
        axes = [(port, axis, key) for port in self._ports for axis, key in _free_axes(port).items()]
        if any(key == name for _, _, key in axes):
            self._shared[name] = size
            return
        places = [(port.name, axis) for port, axis, _ in axes if name == f"{port.name}:{axis}"]
        if name == "batch":  # Exporters have many names for it.
            places = [(port.name, axis) for port, axis, key in axes if _says(key, "batch")]
            places = places or [(port.name, axis) for port, axis, _ in axes if axis == 0]
        if not places:
            known = dict.fromkeys(key if isinstance(key, str) else f"{port.name}:{axis}" for port, axis, key in axes)
            raise InvalidArgument(f"the model's inputs have no free axis named {name}; they have {list(known)}")
        self._own |= dict.fromkeys(places, size)

    def shape(self, port: Port) -> list[int]:
        if port.name in self._given:
            return list(self._given[port.name].shape)
        if port.shape is None:
            return [1, TOKENS]
        return [size if isinstance(size, int) else self._size(port, axis) for axis, size in enumerate(port.shape)]

    def _size(self, port: Port, axis: int) -> int:
        key = _free_axes(port)[axis]
        if (port.name, axis) in self._own:
            return self._own[port.name, axis]
        # A decoder's mask covers its cache too, whatever its axis is called.
        if axis == 1 and port.name == "attention_mask" and self._cache() and key not in self._asked:
            return self.past() + self.tokens()
        if key not in self._shared:
            self._shared[key] = self._guess(port, axis, key)
        return self._shared[key]

    @staticmethod
    def _guess(port: Port, axis: int, key: Key) -> int:
        rank, real = len(port.shape or []), _says(port.type, "float|double")
        if _says(key, "batch") or (axis == 0 and not _says(key, "seq|len|time|sample")):
            return 1
        if _says(port.name, "past"):
            return TOKENS if _says(port.name, "encoder") else 0
        if real and rank == 4:
            channels_last = port.shape is not None and port.shape[3] in (1, 3, 4)
            return 3 if _says(key, "chan") or (axis == 1 and not channels_last and not _says(key, "h")) else PIXELS
        if real and rank <= 2 and _says(f"{key} {port.name}", "samples|audio|wav|input_values"):
            return SAMPLE_RATE
        return TOKENS

    def _cache(self) -> Port | None:
        return next((port for port in self._ports if _says(port.name, "past") and len(port.shape or []) == 4), None)

    def past(self) -> int:
        return self.shape(cache)[-2] if (cache := self._cache()) else 0

    def tokens(self) -> int:
        """The length of the first input that looks like a batch of sequences."""
        ports = [port for port in self._ports if len(port.shape or []) > 1 and not _says(port.name, "mask|past")]
        return self.shape(ports[0])[1] if ports and len(self.shape(ports[0])) > 1 else TOKENS


def _array(port: Port, sizes: _Sizes, model: Summary, rng: np.random.Generator) -> Array:
    element = re.fullmatch(r"(?:sparse_)?tensor\((\w+)\)", port.type)
    if element is None or element[1] not in NUMBERS:
        raise InvalidArgument(f'cannot make up input "{port.name}", a {port.type}')
    dtype, shape = dtype_of(NUMBERS[element[1]]), sizes.shape(port)
    # Numbers are drawn in 8 bytes, and the system would rather kill the process than refuse it the memory.
    if 16 * math.prod(max(size, 1) for size in shape) > _core.describe_machine()["available_bytes"]:
        raise InvalidArgument(f'input "{port.name}" would have the shape {shape}, which is too large for the memory')
    if dtype.hasobject:
        values: object = rng.choice(WORDS, shape)
    elif _says(port.name, "mask") or (_says(port.name, "scale|speed|temperature") and math.prod(shape) <= 4):
        values = 1
    elif dtype.kind == "b":
        values = sizes.past() > 0  # Such an input mostly says whether to use the cache.
    elif "int" in dtype.name:
        values = _integers(port.name, shape, dtype, sizes, model.table_lengths.get(port.name), rng)
    else:
        values = rng.standard_normal(shape)
    return np.broadcast_to(np.asarray(values), shape).astype(dtype, order="C")


def _integers(
    name: str, shape: list[int], dtype: np.dtype[np.generic], sizes: _Sizes, rows: int | None, rng: np.random.Generator
) -> object:
    if _says(name, "position") and shape:
        return (sizes.past() + np.arange(shape[-1])) % (rows or 2**31)
    if _says(name, "type|segment"):
        return 0
    if rows:
        return rng.integers(0, min(rows, 2 ** (8 * dtype.itemsize - 1)), shape)
    if _says(name, "len") and len(shape) <= 1:
        return sizes.tokens()
    if _says(name, "^sr$|rate"):
        return SAMPLE_RATE
    # Tokens whose table was not found, and pixels, of which any model takes the first hundred.
    return rng.integers(0, 100, shape) if _says(name, "ids|token") or dtype.name in ("uint8", "int8") else 0
