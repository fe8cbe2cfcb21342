"""Turns the events of several runs into figures for each step and each operator."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ortolan._sessions.events import Event

from .terminal import Report

ROW_TAKERS = {"ortolan:KeepReadRows": "unread rows", "ortolan:DropPadding": "padding"}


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


def skipped_work(steps: Sequence[Report]) -> list[Report]:
    """The steps from which on rows were left out, with the share of those. Of several that leave out the same share,
    only the one with the largest input is listed."""
    entries: dict[tuple[str, float], Report] = {}
    takers = [step for step in steps if step["op"] in ROW_TAKERS]
    for step in sorted(takers, key=lambda step: -_elements(step["inputs"][0])):
        what, whole, kept = ROW_TAKERS[step["op"]], step["inputs"][0], step["outputs"][0]
        if _elements(kept) < _elements(whole):
            share = round(1 - _elements(kept) / _elements(whole), 6)
            entry = {"what": what, "node": step["node"], "all": whole, "kept": kept, "share": share}
            entries.setdefault((what, share), entry)
    return list(entries.values())


def _elements(description: str) -> int:
    return math.prod(map(int, re.findall(r"\d+", description.partition("[")[2])))


def _add_rates(rows: Sequence[Report], limits: Limits) -> None:
    total = sum(row["seconds"] for row in rows)
    for row in rows:
        nanoseconds = max(row["seconds"] * 1e9, 1)
        row["share"] = row["seconds"] / total if total else 0.0
        row["gflops"], row["gb_per_second"] = row["operations"] / nanoseconds, row["bytes"] / nanoseconds
        row["share_of_compute_limit"] = row["gflops"] / limits.gflops
        row["share_of_memory_limit"] = row["gb_per_second"] / limits.gb_per_second
