"""Descriptions of devices and their memory. Values live on the CPU."""

from dataclasses import dataclass, field
from typing import Self

from ._enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from ._errors import InvalidArgument, Unsupported

_KINDS_AND_VENDORS = {
    "cpu": (OrtMemoryInfoDeviceType.CPU, OrtDeviceVendorId.NONE),
    "cuda": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NVIDIA),
}


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise Unsupported(f'values can only be on the device "cpu", not on "{device_type}"')


@dataclass(frozen=True)
class OrtDevice:
    _name: str
    _id: int
    _vendor: int

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        if (name := ort_device_name.lower()) not in _KINDS_AND_VENDORS:
            raise InvalidArgument(f'the device "{ort_device_name}" is none of {list(_KINDS_AND_VENDORS)}')
        return cls(name, device_id, _KINDS_AND_VENDORS[name][1] if vendor_id < 0 else vendor_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return _KINDS_AND_VENDORS[self._name][0]

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return OrtDeviceMemoryType.DEFAULT

    def __repr__(self) -> str:
        return f"OrtDevice({self._name}:{self._id})"


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = OrtDeviceVendorId.NONE

    @classmethod
    def create_v2(
        cls,
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
        /,
    ) -> Self:
        return cls(name, allocator_type, device_id, OrtMemType.DEFAULT, device_mem_type, vendor_id)


CPU_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


class OrtArenaCfg:
    """Accepted without effect: Ortolan's arenas grow and shrink by themselves."""

    initial_growth_chunk_size_bytes = -1
    max_power_of_two_extend_bytes = -1

    def __init__(
        self,
        max_mem_or_settings: int | dict[str, int],
        arena_extend_strategy: int = -1,
        initial_chunk_size_bytes: int = -1,
        max_dead_bytes_per_chunk: int = -1,
        /,
    ) -> None:
        self.max_mem = 0 if isinstance(max_mem_or_settings, dict) else max_mem_or_settings
        self.arena_extend_strategy = arena_extend_strategy
        self.initial_chunk_size_bytes = initial_chunk_size_bytes
        self.max_dead_bytes_per_chunk = max_dead_bytes_per_chunk
        if isinstance(max_mem_or_settings, dict):
            vars(self).update(max_mem_or_settings)


@dataclass
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    device_id: int = 0
    vendor: str = ""
    vendor_id: int = OrtDeviceVendorId.NONE
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class OrtEpDevice:
    """A provider together with a device that it can use."""

    ep_name: str
    device: OrtHardwareDevice
    ep_vendor: str = "Ortolan"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo:
        return CPU_MEMORY
