"""IOBinding: inputs and outputs that stay tied to a session from run to run."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._core import Session
from .._errors import InvalidArgument, require_int
from .._values.device_tensors import HOST, Place, Tensor, on_device, place_named
from .._values.ort_value import OrtValue, OrtValueVector, require_addressable
from .._values.types import Array, dtype_of

# Where an output goes: into a tensor, into new memory on a device, or for None into new memory on the CPU.
Target: TypeAlias = Tensor | Place | None


class Owner(Protocol):
    """The InferenceSession that a binding belongs to."""

    _sess: Session


class IOBinding:
    def __init__(self, session: Owner) -> None:
        self._session = session
        self._inputs: dict[str, object] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._targets: dict[str, Target] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        _require_no_copy(f'input "{name}"', ortvalue)
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive while it is bound."""
        self._inputs[name] = OrtValue(_tensor_at(place_named(device_type, device_id), buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives the output new memory."""
        place = place_named(device_type, device_id)
        if buffer_ptr is None:
            self._bind_new_memory(name, place)
        elif element_type is None or shape is None:
            raise InvalidArgument(f'output "{name}" has a buffer_ptr, so it needs an element_type and a shape')
        else:
            self.bind_ortvalue_output(name, OrtValue(_tensor_at(place, buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        _require_no_copy(f'output "{name}"', ortvalue)
        if isinstance(ortvalue._value, np.ndarray) and not _is_writable(ortvalue._value):
            raise InvalidArgument(f'output "{name}" cannot be bound to memory that is read-only or broadcast')
        self._targets[name] = ortvalue._tensor() if ortvalue.has_value() else None
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_copy_on_cpu(value) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._targets.clear()

    def synchronize_inputs(self) -> None:
        """Waits for the work on every stream of the session's devices, such as that which writes the inputs."""
        self._session._sess.synchronize()

    def synchronize_outputs(self) -> None:
        """The same. A run has finished when it returns, so only the caller's own work can be left."""
        self._session._sess.synchronize()

    def __repr__(self) -> str:
        return f"IOBinding(inputs={list(self._inputs)}, outputs={list(self._outputs)})"

    def _bind_new_memory(self, name: str, place: Place) -> None:
        if place != HOST:
            on_device(place, np.dtype(np.uint8), [0])  # Raises unless there is such a device.
        self.bind_ortvalue_output(name, OrtValue(None))
        if place != HOST:
            self._targets[name] = place

    def _take(self, results: list[OrtValue]) -> None:
        """An output that is bound to a tensor stays the OrtValue that it was."""
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if result._value is not target or target is None:
                self._outputs[name] = result


def _require_no_copy(subject: str, value: object) -> None:
    if isinstance(value, OrtValue) and value._converted_from:
        raise InvalidArgument(
            f"{subject} cannot be bound to a converted copy of an array of {value._converted_from}, which a run would "
            f"neither read nor write: make the OrtValue from an array of {value.numpy().dtype}"
        )


def _is_writable(array: Array) -> bool:
    repeats = any(size > 1 and stride == 0 for size, stride in zip(array.shape, array.strides, strict=True))
    return array.size == 0 or (array.flags.writeable and not repeats)


def _copy_on_cpu(value: OrtValue) -> Any:
    if value._device_tensor() is not None:
        return value.numpy()
    return None if value._value is None else value._value.copy()


def _tensor_at(place: Place, address: int, element_type: Any, shape: Sequence[int]) -> Tensor:
    require_addressable(dtype := dtype_of(element_type))
    sizes = [require_int(size, "each size of a bound tensor", 0, 2**56) for size in shape]
    if 0 in sizes:
        return np.empty(sizes, dtype) if place == HOST else on_device(place, dtype, sizes)
    address = require_int(address, "buffer_ptr", 1, 2**64 - 1)
    if place != HOST:
        return on_device(place, dtype, sizes, address)
    data = (address, False)
    interface = {"version": 3, "data": data, "typestr": "|u1", "shape": (math.prod(sizes) * dtype.itemsize,)}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype).reshape(sizes)
