"""DLPack in both directions. On the CPU NumPy does the work, and sees the types that it lacks as unsigned integers."""

from typing import Any

import numpy as np

from .. import _core
from .._errors import Unsupported
from .device_tensors import HOST, Tensor, dtype_in, moved_to, on_device
from .types import NUMBERS, dtype_of, name_of

_CPU = (1, 0)
_CUDA = 2
# Those that the processor can read: its own memory, pinned memory, and managed memory.
_READABLE = (1, 3, 11, 13)
_KINDS = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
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


def device_of(tensor: object) -> tuple[int, int]:
    return (tensor.dlpack_type, tensor.device_id) if isinstance(tensor, _core.DeviceTensor) else _CPU


def to_capsule(tensor: Tensor, **arguments: Any) -> object:
    dtype = dtype_in(tensor)
    code = _CODES.get(name_of(dtype))
    if isinstance(tensor, _core.DeviceTensor):
        if arguments.get("dl_device") == _CPU and arguments.get("copy") is not False:
            return to_capsule(moved_to(HOST, tensor), **arguments)
        # All work on it has finished, so there is nothing for the consumer's stream to wait for.
        return tensor.exporter(code or _KINDS[dtype.kind]).__dlpack__(**arguments)
    if code is None:
        return tensor.__dlpack__(**arguments)
    capsule = tensor.view(f"u{tensor.itemsize}").__dlpack__(**arguments)
    _core.set_dlpack_type_code(capsule, code)
    return capsule


def to_tensor(data: Any) -> Tensor:
    """Takes an object with `__dlpack__`, or the capsule that it returns."""
    capsule = _capsule_of(data) if hasattr(data, "__dlpack__") else data
    if (device := _core.dlpack_device(capsule))[0] not in _READABLE:
        return _device_tensor_in(capsule, *device)
    if (name := _NAMES.get(_core.dlpack_type_code(capsule))) is None:
        return np.from_dlpack(_Exporter(capsule))
    _core.set_dlpack_type_code(capsule, _UNSIGNED)
    return np.from_dlpack(_Exporter(capsule)).view(dtype_of(NUMBERS[name]))


def _device_tensor_in(capsule: object, device_type: int, device_id: int) -> _core.DeviceTensor:
    memories = {dlpack_type: memory for _, _, memory, dlpack_type, _ in _core.available_libraries() if memory}
    # CUDA's is asked for in any case, to learn why it is not available.
    if (memory := memories.get(device_type, "cuda" if device_type == _CUDA else None)) is None:
        raise Unsupported(f"no provider has the devices that DLPack numbers {device_type}")
    code, bits, shape, address, owner = _core.read_dlpack(capsule)
    kind = next((kind for kind, number in _KINDS.items() if number == code), None)
    if code not in _NAMES and (kind is None or bits % 8):
        raise Unsupported(f"ONNX has no element type like DLPack's code {code} of {bits} bits")
    dtype = dtype_of(NUMBERS[_NAMES[code]] if code in _NAMES else f"{kind}{bits // 8}")
    return on_device((memory, device_id), dtype, shape, address, owner)


def _capsule_of(data: Any) -> object:
    # The producer makes CUDA's default stream wait for its work, and a provider's work waits for that stream.
    on_cuda = hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] == _CUDA
    stream = {"stream": 1} if on_cuda else {}
    # Only a versioned capsule can say that its memory is writable, and only a recent NumPy can read one.
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        try:
            return data.__dlpack__(max_version=(1, 0), **stream)
        except TypeError:
            pass
    return data.__dlpack__(**stream)


class _Exporter:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **arguments: object) -> Any:
        return self._capsule
