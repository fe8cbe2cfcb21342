"""Turns the events of several runs into figures for each step and each operator."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ortolan._sessions.events import Event

from .terminal import Report


@dataclass(frozen=True)
class Limits:
    gflops: float
    gb_per_second: float


def short_name(label: str) -> str:
    """The node's own name, or its output's, out of the words in which errors name it."""
    match = re.fullmatch(r'(?:node|the node that makes) "(.*)" \(.*\)', label)
    return match[1] if match else label


def own_times(events: Sequence[Event]) -> Iterator[tuple[Event, int]]:
    """Without the time of the steps within. Those come first, and are one deeper."""
    within: defaultdict[int, int] = defaultdict(int)
    for event in events:
        yield event, event.duration_ns - within.pop(event.depth + 1, 0)
        within[event.depth] += event.duration_ns


def by_step(runs: Sequence[Sequence[Event]], chosen: Sequence[Event], limits: Limits) -> dict[int, Report]:
    """The steps of the chosen run, each with the median of its time in a run."""
    times: defaultdict[int, list[int]] = defaultdict(lambda: [0] * len(runs))
    for number, events in enumerate(runs):
        for event, own in own_times(events):
            times[event.step][number] += own
    calls: defaultdict[int, list[Event]] = defaultdict(list)
    for event in chosen:
        calls[event.step].append(event)
    steps = {
        step: {
            "node": short_name(first.node),
            "op": first.op,
            "kernel": first.kernel,
            "provider": first.provider,
            "inputs": [each for each in first.inputs if each],
            "outputs": [each for each in first.outputs if each],
            "calls": 1 + len(others),
            "seconds": statistics.median(times[step]) / 1e9,
            "operations": sum(event.operations for event in [first, *others]),
            "bytes": sum(event.bytes for event in [first, *others]),
        }
        for step, (first, *others) in calls.items()
    }
    _add_rates(list(steps.values()), limits)
    return steps


def by_operator(steps: Sequence[Report], limits: Limits) -> list[Report]:
    """The slowest first."""
    groups: defaultdict[str, list[Report]] = defaultdict(list)
    for step in steps:
        groups[step["op"]].append(step)
    operators: list[Report] = [
        {"op": op, "nodes": len(group)}
        | {key: sum(step[key] for step in group) for key in ("calls", "seconds", "operations", "bytes")}
        for op, group in groups.items()
    ]
    _add_rates(operators, limits)
    return sorted(operators, key=lambda operator: -operator["seconds"])


def _add_rates(rows: Sequence[Report], limits: Limits) -> None:
    total = sum(row["seconds"] for row in rows)
    for row in rows:
        nanoseconds = max(row["seconds"] * 1e9, 1)
        row["share"] = row["seconds"] / total if total else 0.0
        row["gflops"], row["gb_per_second"] = row["operations"] / nanoseconds, row["bytes"] / nanoseconds
        row["share_of_compute_limit"] = row["gflops"] / limits.gflops
        row["share_of_memory_limit"] = row["gb_per_second"] / limits.gb_per_second
