"""Writes what a session spent its time on, in Chrome's trace format and with onnxruntime's fields."""

import itertools
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from . import _core
from ._loading import absolute
from ._types import ONNX_NAMES

MAX_EVENTS = 1_000_000


class Event(NamedTuple):
    """One step of a run, as core/runtime/profile.h describes it."""

    node: str
    op: str
    provider: str
    inputs: list[str]
    outputs: list[str]
    start_ns: int
    duration_ns: int
    step: int
    depth: int
    kernel: str
    operations: float
    bytes: float


def events_of(profile: _core.Profile) -> list[Event]:
    return [Event(*fields) for fields in profile.events()]


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._origin_ns = time.monotonic_ns()
        self._events: list[dict[str, Any]] = []
        moment = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(self.start_time_ns // 10**9))
        stem = absolute(f"{prefix}_{moment}_{self.start_time_ns // 10**6 % 1000:03}")
        # As in onnxruntime, a profile that nobody ends is written when its session goes.
        self._write = weakref.finalize(self, _write, stem, self._events)

    @contextmanager
    def span(self, name: str) -> Iterator[_core.Profile]:
        """Times its block, together with the steps that the core adds to the profile."""
        profile = _core.Profile()
        start = time.monotonic_ns()
        yield profile
        duration = time.monotonic_ns() - start
        for event in events_of(profile):
            args = {"op_name": event.op, "provider": event.provider}
            shapes = {"input_type_shape": _shapes(event.inputs), "output_type_shape": _shapes(event.outputs)}
            self._add("Node", f"{event.node}_kernel_time", event.start_ns, event.duration_ns, args | shapes)
        self._add("Session", name, start, duration, {})

    def end(self) -> str:
        return self._write() or ""

    def _add(self, category: str, name: str, start_ns: int, duration_ns: int, args: dict[str, Any]) -> None:
        if len(self._events) < MAX_EVENTS:
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            times = {"ts": (start_ns - self._origin_ns) / 1000, "dur": duration_ns / 1000}
            self._events.append({"cat": category, "name": name, "ph": "X", **place, **times, "args": args})


def _shapes(values: list[str]) -> list[dict[str, list[int]]]:
    """Turns "float32[2, 3]" into {"float": [2, 3]}, and leaves out what is not a tensor."""
    tensors = [value.removesuffix("]").split("[") for value in values if value.endswith("]")]
    return [{ONNX_NAMES.get(kind, kind): [int(size) for size in sizes.split(",") if size]} for kind, sizes in tensors]


def _write(stem: str, events: list[dict[str, Any]]) -> str:
    import json

    if not events:  # The load failed.
        return ""
    numbers = itertools.count(2)
    path = f"{stem}.json"
    while True:
        with suppress(FileExistsError), open(path, "x", encoding="ascii") as file:
            file.write("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
            return path
        path = f"{stem}_{next(numbers)}.json"
