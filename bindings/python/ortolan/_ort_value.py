"""OrtValue: a tensor, a sequence, a map, a sparse tensor or no value."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from . import _dlpack
from ._devices import OrtMemoryInfo, require_cpu
from ._errors import InvalidArgument, Unsupported
from ._sparse import SparseTensor
from ._types import NAMES, PACKED_BITS, Array, Wrapper, dense, dtype_of, name_of, number_of


class OrtValue(Wrapper):
    def __init__(self, ortvalue: object, numpy_obj: object = None, session: object = None, *, _type: str = "") -> None:
        """Wraps what `run` returns for one output. The class methods are the usual ways to make one."""
        self._value: Any = ortvalue._value if isinstance(ortvalue, OrtValue) else ortvalue
        self._declared_type = _type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """Shares the memory of a dense array, and copies any other."""
        require_cpu(device_type)
        return cls(dense(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Reads the array's bits as another type. Integers that stand for a type of under 8 bits hold it packed."""
        data, dtype = dense(data), dtype_of(onnx_element_type)
        if data.itemsize != dtype.itemsize or (data.dtype.hasobject != dtype.hasobject):
            raise InvalidArgument(f"cannot read the bits of {data.dtype} as {dtype}")
        if data.dtype != dtype and (bits := PACKED_BITS.get(NAMES[onnx_element_type])):
            stream = np.unpackbits(data.view(np.uint8), count=data.size * bits, bitorder="little")
            data = np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little").reshape(data.shape)
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        """Filled with zeros, or with empty strings."""
        require_cpu(device_type if memory_info is None else memory_info.name)
        dtype = dtype_of(element_type)
        return cls(np.full(shape, "", object) if name_of(dtype) == "string" else np.zeros(shape, dtype))

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: SparseTensor) -> Self:
        return cls(sparse_tensor)

    @classmethod
    def from_dlpack(cls, data: object, /) -> Self:
        return cls(dense(_dlpack.to_array(data)))

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return isinstance(self._value, SparseTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and self.data_type().startswith("seq(tensor")

    def device_name(self) -> str:
        return "cpu"

    def data_type(self) -> str:
        if isinstance(self._value, SparseTensor):
            return self._value.data_type()
        if self.is_tensor():
            return f"tensor({name_of(self._value.dtype)})"
        if isinstance(self._value, list) and self._value and isinstance(self._value[0], np.ndarray):
            return f"seq(tensor({name_of(self._value[0].dtype)}))"
        return self._declared_type

    def element_type(self) -> int:
        return number_of(self._value.values().dtype if self.is_sparse_tensor() else self.numpy().dtype)

    def shape(self) -> list[int]:
        return self.as_sparse_tensor().dense_shape() if self.is_sparse_tensor() else list(self.numpy().shape)

    def numpy(self) -> Array:
        """The tensor's own memory, not a copy."""
        if not isinstance(self._value, np.ndarray):
            raise InvalidArgument(f"{self!r} is not a tensor")
        return self._value

    def as_sparse_tensor(self) -> SparseTensor:
        if not isinstance(self._value, SparseTensor):
            raise InvalidArgument(f"{self!r} is not a sparse tensor")
        return self._value

    def data_ptr(self) -> int:
        require_addressable(self.numpy().dtype)
        return int(self.numpy().ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def update_inplace(self, data: "Array | OrtValue") -> None:
        target, source = self.numpy(), np.asarray(data)
        if name_of(source.dtype) != name_of(target.dtype) or source.size != target.size:
            raise InvalidArgument(f"cannot copy {describe(source)} into {describe(target)}")
        target[...] = source.reshape(target.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, *, stream: object = None, **arguments: object) -> object:
        return _dlpack.to_capsule(self.numpy(), stream=stream, **arguments)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU

    def __repr__(self) -> str:
        if not self.has_value():
            return "OrtValue(None)"
        size = f"shape={self.shape()}" if self.is_tensor() or self.is_sparse_tensor() else f"length={len(self._value)}"
        return f"OrtValue(type={self.data_type()!r}, {size}, device={self.device_name()!r})"

    def _unwrap(self) -> object:
        return self._value


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: OrtValue, /) -> None:
        self.append(value)

    def reserve(self, count: int, /) -> None:
        """A list grows by itself."""


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise InvalidArgument(f"there are {len(src)} sources for {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


def describe(value: object) -> str:
    return f"{value.dtype.name}{list(value.shape)}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"


def require_addressable(dtype: np.dtype[Any]) -> None:
    """Refuses the types whose memory is not laid out as in onnxruntime."""
    if (name := name_of(dtype)) == "string" or name in PACKED_BITS:
        raise Unsupported(f"a tensor of {name} cannot be passed by its address: use an array")
