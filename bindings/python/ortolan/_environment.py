"""Functions that concern the whole process. Those with no more than a docstring have nothing to do in Ortolan."""

import platform
from collections.abc import Mapping

import numpy as np

from . import _core
from ._errors import require_int
from ._providers.choice import get_available_providers
from ._providers.devices import OrtArenaCfg, OrtMemoryInfo


def get_version_string() -> str:
    return _core.VERSION


def get_build_info() -> str:
    return f"Ortolan {_core.VERSION} for {platform.system()} on {platform.machine()}"


def print_debug_info() -> None:
    print(get_build_info())
    print(f"Python {platform.python_version()}, NumPy {np.__version__}")
    print("Providers:", ", ".join(get_available_providers()))


def has_collective_ops() -> bool:
    return False


def set_default_logger_severity(severity: int, /) -> None:
    """0 is verbose, 1 info, 2 warning, 3 error and 4 fatal."""
    _core.set_log_severity(require_int(severity, "the severity", 0, 4))


def set_seed(seed: int, /) -> None:
    """Makes the random operators of the sessions that are created from now on repeatable."""
    _core.set_seed(require_int(seed, "the seed", -(2**63), 2**63 - 1))


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Verbose logging has one level."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Sessions always share one pool, and each takes the threads that its options ask for."""


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Sessions always share their arenas."""


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """Sessions always share their arenas."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """No library needs loading beforehand."""
