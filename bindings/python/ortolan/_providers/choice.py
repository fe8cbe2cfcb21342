"""The providers that exist, and a session's choice among them."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import _core
from .._enums import OrtHardwareDeviceType
from .._errors import InvalidArgument
from .devices import OrtEpDevice, OrtHardwareDevice, vendor_of
from .python import Absent, Adapter, ExecutionProvider

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]] | ExecutionProvider]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]
# In order of preference: each provider's options, or the object that it is.
Choice: TypeAlias = dict[str, dict[str, str] | ExecutionProvider]


class Bundled(NamedTuple):
    """A provider of this package that is written in Python, and is chosen by its name."""

    why_unavailable: Callable[[], str | None]
    make: Callable[[Mapping[str, str]], ExecutionProvider]


# They add themselves, since they in turn use sessions.
BUNDLED: dict[str, Bundled] = {}


def register_execution_provider_library(registration_name: str, path: str | os.PathLike[str], /) -> None:
    """Makes a library's provider available to later sessions. Its driver is not started until one is needed."""
    _core.register_library(registration_name, os.fsencode(path))


def unregister_execution_provider_library(registration_name: str, /) -> None:
    """The library is unloaded once its last session and its last OrtValue are gone."""
    _core.unregister_library(registration_name)


def get_available_providers() -> list[str]:
    """Those that can really run here. Programs pass this list on as `providers`, so the slower TVM follows the CPU."""
    bundled = [name for name in BUNDLED if not why_unavailable(name)]
    return [*(library[0] for library in _core.available_libraries()), CPU, *bundled]


def get_all_providers() -> list[str]:
    return list(dict.fromkeys([*(library[0] for library in _core.available_libraries()), CUDA, CPU, *BUNDLED]))


def get_device() -> str:
    return "GPU" if any(library[2] == "cuda" for library in _core.available_libraries()) else "CPU"


def get_ep_devices() -> list[OrtEpDevice]:
    """The CPU, then each device of each provider library."""
    devices = [OrtEpDevice(CPU, OrtHardwareDevice())]
    for name, vendor, memory, _, count in _core.available_libraries():
        kind = OrtHardwareDeviceType.GPU if memory else OrtHardwareDeviceType.CPU
        for number in range(count):
            hardware = OrtHardwareDevice(kind, number, vendor, vendor_of(memory))
            options = {"device_id": str(number)}
            devices.append(OrtEpDevice(name, hardware, vendor, {"memory": memory} if memory else {}, options))
    return devices


def choose(providers: Providers | None, provider_options: ProviderOptions | None) -> Choice:
    """Reads the forms that the arguments of InferenceSession may take."""
    if providers is None:
        return {}
    entries: list[Any] = [providers] if isinstance(providers, str | ExecutionProvider) else list(providers)
    if provider_options is not None:
        if len(provider_options) != len(entries):
            raise InvalidArgument(f"there are {len(entries)} providers, but options for {len(provider_options)}")
        entries = list(zip(entries, provider_options, strict=True))
    wanted: Choice = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str | ExecutionProvider) else entry:
            case (str(name), Mapping() as options):
                wanted.setdefault(name, {str(key): str(value) for key, value in options.items()})
            case (ExecutionProvider() as provider, Mapping() as options) if not options and provider.name != CPU:
                wanted.setdefault(provider.name, provider)
            case _:
                raise InvalidArgument(
                    f"a provider must be a name, a name with a dict of options, or an ExecutionProvider, got {entry!r}"
                )
    return wanted


def entries_of(choice: Choice) -> Providers:
    return [(name, given) if isinstance(given, dict) else given for name, given in choice.items()]


def why_unavailable(name: str) -> str | None:
    return BUNDLED[name].why_unavailable() if name in BUNDLED else _core.why_unavailable(name)


def for_core(
    name: str, given: dict[str, str] | ExecutionProvider
) -> tuple[str, dict[str, str], Adapter | Absent | None]:
    """The name, the options, and the implementation if that is in Python."""
    if not isinstance(given, dict):
        return name, {}, Adapter(given)
    if name not in BUNDLED:
        return name, given, None
    reason = why_unavailable(name)
    return name, {}, Absent(reason) if reason else Adapter(BUNDLED[name].make(given))
