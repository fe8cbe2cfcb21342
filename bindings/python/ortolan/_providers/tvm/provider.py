"""The provider, and its regions, which are compiled for each set of shapes that they meet."""

import itertools
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ... import _core
from ..._errors import EPFail
from ..._sessions.session import InferenceSession
from ..._values.types import Array
from ..python import Compiled, ExecutionProvider, ProviderGraph
from .claims import answers_for, settled_values
from .compiler import Executable, device_for, target_named

_MOST_KEPT = 64  # Each has a copy of the weights.


class TvmProvider(ExecutionProvider):
    name = "TvmExecutionProvider"

    def __init__(self, options: Mapping[str, str]) -> None:
        try:
            self._target = target_named(options.get("target"))
            self._device = device_for(self._target, int(options.get("device_id", 0)))
        except Exception as error:
            raise EPFail(f"{self.name} failed to start: {error}") from error
        self._settled: set[str] = set()  # In the last offer, whose regions are compiled before the next is made.

    def claim(self, graph: ProviderGraph) -> Sequence[bool | str]:
        model = graph.to_onnx()
        self._settled = settled_values(model.graph)
        return list(answers_for(model, self._settled))

    def compile(self, graph: ProviderGraph) -> Compiled:
        return Region(graph, self._settled, self._target, self._device)


class Region:
    def __init__(self, graph: ProviderGraph, settled: set[str], target: Any, device: Any) -> None:
        self._graph, self._target, self._device = graph, target, device
        # Inputs that follow from the shapes of the model's own are constants to TVM.
        self._is_size = [port.name in settled for port in onnx.load_model_from_string(graph.serialized).graph.input]
        self._compiled: dict[Hashable, Executable] = {}  # The most recently used is last.
        self._lock = threading.Lock()

    def __call__(self, *inputs: Array) -> list[Array]:
        marked = list(zip(inputs, self._is_size, strict=True))
        key = tuple((array.shape, array.tobytes() if is_size else None) for array, is_size in marked)
        data = [array for array, is_size in marked if not is_size]
        with self._lock:
            executable = self._compiled.pop(key) if key in self._compiled else self._compile(inputs, data)
            self._compiled[key] = executable
            if len(self._compiled) > _MOST_KEPT:
                del self._compiled[next(iter(self._compiled))]
        return executable(data)

    def _compile(self, inputs: Sequence[Array], data: list[Array]) -> Executable:
        # The CPU goes first. It explains inputs that do not fit, does the arithmetic on shapes, and checks TVM's
        # importer, which overlooks some attributes without a word.
        model = self._graph.to_onnx()
        graph, names = model.graph, [port.name for port in model.graph.output]
        values = dict(zip((port.name for port in graph.input), inputs, strict=True))
        settled = settled_values(graph, itertools.compress(values, self._is_size))
        nodes = [node for node in graph.node if settled.isdisjoint(filter(None, node.output))]
        read = {*names, *(name for node in nodes for name in node.input)}
        constants = sorted((settled & read) - {"", *(tensor.name for tensor in graph.initializer)})
        values |= _on_cpu(model, values, list(dict.fromkeys(names + constants)))

        fixed = helper.make_graph(
            nodes,
            "region",
            [_declared(port.name, values[port.name]) for port in graph.input if port.name not in settled],
            [_declared(name, values[name]) for name in names],
            [*graph.initializer, *(numpy_helper.from_array(values[name], name) for name in constants)],
        )
        fixed_model = helper.make_model(fixed, opset_imports=model.opset_import, ir_version=model.ir_version)
        executable = Executable(fixed_model, self._target, self._device)
        _core.log_verbose(f"TVM compiled a region for the shapes {[list(array.shape) for array in inputs]}")
        for name, result in zip(names, executable(data), strict=True):
            if not _agree(result, values[name]):
                raise ValueError(f'what TVM computes for "{name}" is not what the CPU does')
        return executable


def _on_cpu(model: onnx.ModelProto, feed: dict[str, Array], names: list[str]) -> dict[str, Array]:
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return dict(zip(names, InferenceSession(model).run(None, feed), strict=True))


def _declared(name: str, array: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _agree(got: Array, wanted: Array) -> bool:
    """Loosely, since the two round in different places."""
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return False
    if "float" not in wanted.dtype.name:
        return int(np.count_nonzero(got != wanted)) <= wanted.size // 100
    exact = wanted.astype(np.float64)
    tolerance = (1e-3 if wanted.itemsize >= 4 else 5e-2) * np.abs(exact[np.isfinite(exact)]).max(initial=1e-3)
    return bool(np.allclose(got.astype(np.float64), exact, 0, tolerance, equal_nan=True))
