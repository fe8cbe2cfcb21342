"""IOBinding: inputs and outputs that stay tied to a session from run to run."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ._devices import require_cpu
from ._errors import InvalidArgument, require_int
from ._options import RunOptions
from ._ort_value import OrtValue, OrtValueVector, describe, require_addressable
from ._types import Array, dtype_of

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, object] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._preallocated: set[str] = set()

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive while it is bound."""
        require_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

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
        require_cpu(device_type)
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
        elif element_type is None or shape is None:
            raise InvalidArgument(f'output "{name}" has a buffer_ptr, so it needs an element_type and a shape')
        else:
            self.bind_ortvalue_output(name, OrtValue(_array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue
        if ortvalue.has_value():
            self._preallocated.add(name)
        else:
            self._preallocated.discard(name)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [None if value._value is None else value._value.copy() for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._preallocated.clear()

    def synchronize_inputs(self) -> None:
        """The CPU's memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """The CPU's memory is always up to date."""

    def __repr__(self) -> str:
        return f"IOBinding(inputs={list(self._inputs)}, outputs={list(self._outputs)})"

    def _run(self, options: RunOptions | None) -> None:
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        names = list(self._outputs)
        arrays = {name: self._outputs[name].numpy() for name in self._preallocated}
        results = dict(zip(names, self._session._run_dense(names, self._inputs, options, arrays), strict=True))
        # All are checked before any is written, so that a failed run changes none that is not also an input.
        for name, array in arrays.items():
            if (got := describe(results[name]._value)) != (bound := describe(array)):
                raise InvalidArgument(f'output "{name}" is {got}, but is bound to {bound}')
        for name, result in results.items():
            if name not in arrays:
                self._outputs[name] = result
            elif result.numpy() is not arrays[name]:
                arrays[name][...] = result.numpy()


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    require_addressable(dtype := dtype_of(element_type))
    sizes = [require_int(size, "each size of a bound tensor", 0, 2**56) for size in shape]
    if 0 in sizes:
        return np.empty(sizes, dtype)
    data = (require_int(address, "buffer_ptr", 1, 2**64 - 1), False)
    interface = {"version": 3, "data": data, "typestr": "|u1", "shape": (math.prod(sizes) * dtype.itemsize,)}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype).reshape(sizes)
