"""Ortolan runs ONNX models, with the API of onnxruntime."""

import importlib
import sys
from typing import Any

from . import _core, _errors
from ._enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    OrtSparseFormat,
)
from ._environment import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from ._errors import (
    EPFail,
    Error,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    NoSuchFile,
    OutOfMemory,
)
from ._errors import NotImplemented as NotImplemented  # Not in __all__, where it would hide the builtin.
from ._operators import gguf as _gguf  # noqa: F401
from ._operators import image_decoder as _image_decoder  # noqa: F401
from ._operators.custom import custom_op
from ._providers import tvm as _tvm  # noqa: F401
from ._providers.choice import (
    get_all_providers,
    get_available_providers,
    get_device,
    get_ep_devices,
    register_execution_provider_library,
    unregister_execution_provider_library,
)
from ._providers.devices import OrtArenaCfg, OrtDevice, OrtEpDevice, OrtHardwareDevice, OrtMemoryInfo
from ._providers.python import ExecutionProvider, ProviderGraph
from ._replace import replace_onnxruntime
from ._sessions.assignments import NodeAssignment, OrtEpAssignedNode, OrtEpAssignedSubgraph
from ._sessions.io_binding import IOBinding
from ._sessions.loading import describe_graph
from ._sessions.metadata import ModelMetadata, NodeArg
from ._sessions.options import RunOptions, SessionOptions
from ._sessions.session import InferenceSession
from ._values.ort_value import OrtValue, copy_tensors
from ._values.sparse import SparseTensor

__all__ = [
    "EPFail",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "ExecutionProvider",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NodeAssignment",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtSparseFormat",
    "OrtValue",
    "OutOfMemory",
    "ProviderGraph",
    "RunOptions",
    "SessionOptions",
    "SparseTensor",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "custom_op",
    "describe_graph",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]
__version__ = _core.VERSION

# Pickles and tracebacks name these classes, and should not depend on where they are defined.
for _class in (InferenceSession, RunOptions, SessionOptions, EPFail, ModelLoadCanceled, *_errors.CLASSES_BY_CODE):
    _class.__module__ = __name__

# The pickles of earlier releases name other classes by the modules that they were in then.
for _old, _new in {
    "_assignments": "_sessions.assignments",
    "_devices": "_providers.devices",
    "_io_binding": "_sessions.io_binding",
    "_metadata": "_sessions.metadata",
    "_ort_value": "_values.ort_value",
    "_python_providers": "_providers.python",
    "_sparse": "_values.sparse",
}.items():
    sys.modules[f"{__name__}.{_old}"] = sys.modules[f"{__name__}.{_new}"]


def __getattr__(name: str) -> Any:
    if name in ("backend", "capi", "quantization"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "optimize":
        return importlib.import_module(f"{__name__}.quantization").optimize
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
