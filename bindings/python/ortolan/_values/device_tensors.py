"""Tensors wherever they lie: arrays on the CPU, and the core's DeviceTensor in a provider's memory."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._core import DeviceTensor
from .._errors import Unsupported, require_int
from .types import Array, dtype_of, number_of

Tensor: TypeAlias = Array | DeviceTensor
TENSORS = (np.ndarray, DeviceTensor)
# The name of a kind of memory, and a device's id.
Place: TypeAlias = tuple[str, int]

HOST: Place = ("cpu", 0)


def place_named(device_type: str, device_id: int) -> Place:
    name = device_type.lower()
    return HOST if name == "cpu" else (name, require_int(device_id, "device_id", 0, 2**31 - 1))


def place_of(value: object) -> Place:
    return (value.memory, value.device_id) if isinstance(value, DeviceTensor) else HOST


def dtype_in(tensor: Tensor) -> np.dtype[Any]:
    return dtype_of(tensor.element_type) if isinstance(tensor, DeviceTensor) else tensor.dtype


def on_device(
    place: Place, dtype: np.dtype[Any], shape: Sequence[int], address: int | None = None, owner: object = None
) -> DeviceTensor:
    """New memory with any contents, or else the memory at `address`, which `owner` keeps alive."""
    return _core.device_tensor(*place, number_of(dtype), shape, address, owner)


def moved_to(place: Place, value: Any) -> Any:
    """The value itself if it lies there, and else a copy."""
    if place_of(value) == place:
        return value
    if not isinstance(value, TENSORS):
        raise Unsupported(f'only a tensor can lie on the device "{place[0]}", and not a {type(value).__name__}')
    dtype = dtype_in(value)
    moved = np.empty(value.shape, dtype) if place == HOST else on_device(place, dtype, value.shape)
    copy_into(moved, value)
    return moved


def copy_into(target: Tensor, source: Tensor) -> None:
    """They have one type and one size."""
    if isinstance(target, DeviceTensor) or (isinstance(source, DeviceTensor) and target.flags.carray):
        _core.copy_tensor(source, target)
    else:
        target[...] = moved_to(HOST, source).reshape(target.shape)
