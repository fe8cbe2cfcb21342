"""ONNX's types, and the conversion of whatever a caller gives into the plain form that the core takes."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._errors import InvalidArgument

if TYPE_CHECKING:
    Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
else:
    Array = np.ndarray

# None, a tensor, a sequence, or a map's keys and values.
Plain: TypeAlias = "Array | list[Plain] | tuple[Array, Array] | None"

# From ONNX's names, in the order of its numbers, to those of NumPy and then of ml_dtypes.
_NUMPY_TYPES = {
    "float": "float32",
    "uint8": "uint8",
    "int8": "int8",
    "uint16": "uint16",
    "int16": "int16",
    "int32": "int32",
    "int64": "int64",
    "string": "object",
    "bool": "bool",
    "float16": "float16",
    "double": "float64",
    "uint32": "uint32",
    "uint64": "uint64",
    "complex64": "complex64",
    "complex128": "complex128",
}
_ML_TYPES = {
    "bfloat16": "bfloat16",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "uint4": "uint4",
    "int4": "int4",
    "float4e2m1": "float4_e2m1fn",
    "float8e8m0": "float8_e8m0fnu",
    "uint2": "uint2",
    "int2": "int2",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
}
NAMES = dict(enumerate([*_NUMPY_TYPES, *_ML_TYPES], start=1))
NUMBERS = {name: number for number, name in NAMES.items()}
# onnxruntime packs these types, where Ortolan and ml_dtypes give each element a byte.
PACKED_BITS = {"uint4": 4, "int4": 4, "float4e2m1": 4, "uint2": 2, "int2": 2, "float6e2m3": 6, "float6e3m2": 6}
ONNX_NAMES = {dtype: name for name, dtype in (_NUMPY_TYPES | _ML_TYPES).items()}


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """The dtype for an ONNX type's number, or for anything that NumPy takes as a dtype."""
    if not isinstance(element_type, int):
        return np.dtype(object) if (dtype := np.dtype(element_type)).kind in "SUT" else dtype
    if (name := NAMES.get(element_type)) is None:
        raise InvalidArgument(f"{element_type} is not the number of a known element type")
    if name in _NUMPY_TYPES:
        return np.dtype(_NUMPY_TYPES[name])
    import ml_dtypes

    scalar_type: type[np.generic] = getattr(ml_dtypes, _ML_TYPES[name])
    return np.dtype(scalar_type)


def name_of(dtype: np.dtype[Any]) -> str:
    if (name := ONNX_NAMES.get(dtype_of(dtype).name)) is None:
        raise InvalidArgument(f"ONNX has no element type like {dtype}")
    return name


def number_of(dtype: np.dtype[Any]) -> int:
    return NUMBERS[name_of(dtype)]


def dense(array: object) -> Array:
    """The array itself if the core can borrow its memory, and otherwise a copy that it can."""
    found = np.asarray(array)
    return np.require(found, dtype_of(number_of(found.dtype)), ["C_CONTIGUOUS", "ALIGNED"])


class Wrapper:
    """The base of objects that stand for a value."""

    def _unwrap(self) -> object:
        raise NotImplementedError

    def _device_tensor(self) -> object:
        """None unless the value lies on a device, from where `_unwrap` would copy it."""
        return None


def plain_input(value: object, declared: str, name: str) -> object:
    if isinstance(value, Wrapper) and (on_device := value._device_tensor()) is not None:
        return on_device
    try:
        return plain(value, declared)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f'input "{name}" cannot be read as {declared}: {error}') from error


def plain(value: object, declared: str = "") -> Plain:
    """`declared`, as in "seq(tensor(float))", gives a type to Python's lists and numbers. Arrays keep their own."""
    while isinstance(value, Wrapper):
        value = value._unwrap()
    if value is None or isinstance(value, np.ndarray):
        return value
    kind, _, inner = declared.removesuffix(")").partition("(")
    if kind == "optional":
        return plain(value, inner)
    if isinstance(value, Mapping):
        keys, _, values = inner.partition(",") if kind == "map" else ("", "", "")
        element = values.removeprefix("tensor(").removesuffix(")")
        return _array(list(value), keys), _array(list(value.values()), element)
    if isinstance(value, list | tuple) and (kind == "seq" or (not inner and _holds_values(value))):
        return [plain(item, inner) for item in value]
    return np.asarray(value) if hasattr(value, "__array__") else _array(value, inner)


def _holds_values(items: Iterable[object]) -> bool:
    return all(isinstance(item, np.ndarray | Mapping | Wrapper) for item in items)


def _array(data: object, element: str) -> Array:
    """Numbers convert as NumPy converts them, which is what onnxruntime does."""
    return np.asarray(data, dtype_of(NUMBERS[element]) if element in NUMBERS else None)
