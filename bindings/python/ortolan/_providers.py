"""The providers that exist, and a session's choice among them."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from . import _core
from ._devices import OrtEpDevice, OrtHardwareDevice
from ._errors import InvalidArgument

CPU = "CPUExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]
# Each provider's options, in order of preference.
Choice: TypeAlias = dict[str, dict[str, str]]


def get_available_providers() -> list[str]:
    return _core.available_providers()


def get_all_providers() -> list[str]:
    return _core.available_providers()


def get_device() -> str:
    return "CPU"


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice(CPU, OrtHardwareDevice())]


def choose(providers: Providers | None, provider_options: ProviderOptions | None) -> Choice:
    """Warns of each provider that is not available, and leaves it out."""
    if providers is None:
        return {}
    if isinstance(providers, str):
        providers = [providers]
    entries: list[Any] = list(providers)
    if provider_options is not None:
        if len(provider_options) != len(entries):
            raise InvalidArgument(f"there are {len(entries)} providers, but options for {len(provider_options)}")
        entries = list(zip(entries, provider_options, strict=True))
    choice: Choice = {}
    available = get_available_providers()
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as options) if name in available:
                choice.setdefault(name, {str(key): str(value) for key, value in options.items()})
            case (str(name), Mapping()):
                warnings.warn(f"the provider {name} is not available: there are only {available}", stacklevel=3)
            case _:
                raise InvalidArgument(f"a provider must be a name, or a name with a dict of options, got {entry!r}")
    return choice
