"""Runs a model and keeps the values that its nodes give, by the model's names for them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ortolan import Fail, GraphOptimizationLevel, InferenceSession, SessionOptions, _core
from ortolan._files import data_locations
from ortolan._providers.choice import CPU
from ortolan._sessions.events import events_of
from ortolan._values.types import Array

from . import models, sessions
from .summary import Summary

Feeds = Mapping[str, Array]


class Step(NamedTuple):
    node: str
    op: str
    kernel: str
    provider: str


@dataclass(frozen=True)
class Trace:
    outputs: list[Any]
    values: dict[str, Any]  # In the order in which they were made.
    makers: dict[str, Step]
    steps: list[Step]
    # Where the outputs' "NaN" and "infinity" first appeared. With a NaN, the infinity is one that led to it.
    origins: dict[str, Step] = field(default_factory=dict)


def trace(session: InferenceSession, feeds: Feeds) -> Trace:
    """Watches the very graph that a session runs. Making its values outputs would prevent the fusions."""
    profile = _core.Profile()
    profile.wants_results = True
    outputs = sessions.run_profiled(session, feeds, profile)
    steps = [Step(event.node, event.op, event.kernel, event.provider) for event in events_of(profile)]
    results = profile.results()
    # Each call of a function has values of the same names.
    uses = Counter(name for _, name, _ in results)
    results = [result for result in results if uses[result[1]] == 1]
    values, makers = {name: value for _, name, value in results}, {name: steps[i] for i, name, _ in results}
    firsts = zip(("NaN", "infinity"), profile.first_nonfinite(), strict=True)
    return Trace(outputs, values, makers, steps, {kind: steps[i] for kind, i in firsts if i is not None})


def trace_unoptimised(model: Summary, feeds: Feeds, threads: int) -> Trace:
    level = GraphOptimizationLevel.ORT_DISABLE_ALL
    options = SessionOptions(intra_op_num_threads=threads, graph_optimization_level=level)
    return trace(InferenceSession(model.path, options), feeds)


def trace_exposed(model: Summary, feeds: Feeds, guide: Trace, setup: sessions.Setup) -> Trace:
    """The values that `guide` has, as outputs of a session that has other providers."""
    exposed, options = _Exposed(model, guide.values), setup.options()
    session = setup.load(exposed.hand_to(options), options)
    takers = {row.node: row.provider for row in session.get_provider_report()}
    makers = {name: Step(node, op, "", takers.get(node, CPU)) for name, (node, op, *_) in guide.makers.items()}
    return Trace(*exposed.split(session.run(None, feeds)), makers, [])


def trace_peer(model: Summary, feeds: Feeds, guide: Trace, threads: int) -> Trace:
    """The same from onnxruntime, unoptimised, since that is its plainest reading of the model."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # It cannot return the types that NumPy lacks.
    foreign = {
        name for name, value in guide.values.items() if isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2
    }
    exposed = _Exposed(model, [name for name in guide.values if name not in foreign])
    content = exposed.hand_to(options)
    try:
        results = onnxruntime.InferenceSession(content, options, [CPU], enable_fallback=0).run(None, dict(feeds))
    except Exception as error:  # Its errors have no common base.
        raise Fail(f"onnxruntime failed: {error}") from None
    return Trace(*exposed.split(results), {}, [])


class _Exposed:
    """A model that also gives out the wanted values of its main graph."""

    def __init__(self, model: Summary, wanted: Iterable[str]) -> None:
        self._model, self._proto = model, models.read_proto(model.path)
        made = {name for node in self._proto.graph.node for name in node.output}
        self._wanted = [name for name in wanted if name in made]
        given = {port.name for port in model.outputs}
        self._added = [name for name in self._wanted if name not in given]
        for name in self._added:
            self._proto.graph.output.add(name=name)
        # Only the files that the loader has accepted. onnxruntime does not keep them alive, so this does.
        accepted = {Path(name).resolve() for name, size in model.files.items() if size > 0}
        paths = {location: model.path.parent / location for location in data_locations(self._proto)}
        self._data = {
            location: np.memmap(path, mode="c") for location, path in paths.items() if path.resolve() in accepted
        }

    def hand_to(self, options: Any) -> bytes:
        """Bytes have no folder, so their external data goes into the options."""
        if buffers := list(self._data.values()):
            options.add_external_initializers_from_files_in_memory(list(self._data), buffers, list(map(len, buffers)))
        # An .ort file cannot be edited, so it gives only its own outputs.
        return (
            bytes(self._proto.SerializeToString()) if self._proto.HasField("graph") else self._model.path.read_bytes()
        )

    def split(self, results: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The model's own outputs, and the wanted values."""
        own = [port.name for port in self._model.outputs]
        found = dict(zip(own + self._added, results, strict=True))
        return results[: len(own)], {name: found[name] for name in self._wanted}
