"""DLPack in both directions. NumPy does the work, and sees the types that it lacks as unsigned integers."""

from typing import Any

import numpy as np

from . import _core
from ._types import NUMBERS, Array, dtype_of, name_of

CPU = (1, 0)
_UNSIGNED = 1
_CODES = {
    "bfloat16": 4,
    "float8e4m3fn": 10,
    "float8e4m3fnuz": 11,
    "float8e5m2": 12,
    "float8e5m2fnuz": 13,
    "float8e8m0": 14,
}
_NAMES = {code: name for name, code in _CODES.items()}


def to_capsule(array: Array, **arguments: Any) -> object:
    if (code := _CODES.get(name_of(array.dtype))) is None:
        return array.__dlpack__(**arguments)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**arguments)
    _core.set_dlpack_type_code(capsule, code)
    return capsule


def to_array(data: Any) -> Array:
    """Takes an object with `__dlpack__`, or the capsule that it returns."""
    capsule = _capsule_of(data) if hasattr(data, "__dlpack__") else data
    if (name := _NAMES.get(_core.dlpack_type_code(capsule))) is None:
        return np.from_dlpack(_Exporter(capsule))
    _core.set_dlpack_type_code(capsule, _UNSIGNED)
    return np.from_dlpack(_Exporter(capsule)).view(dtype_of(NUMBERS[name]))


def _capsule_of(data: Any) -> object:
    # Only a versioned capsule can say that its memory is writable, and only a recent NumPy can read one.
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        try:
            return data.__dlpack__(max_version=(1, 0))
        except TypeError:
            pass
    return data.__dlpack__()


class _Exporter:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **arguments: object) -> Any:
        return self._capsule
