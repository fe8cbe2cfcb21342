"""Estimates a run on more cores than this machine has, for `ortolan profile --cores`.

The model runs on one thread in two ways: as usual, and with each step divided as it would be for that many cores. The
core times each task of the second, and deals the tasks out as its pool would. A step's estimate is what it did outside
its parallel loops, plus the busiest thread's time in each loop, plus the cost of starting each.
"""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ortolan import InferenceSession, InvalidArgument, _core
from ortolan._providers.choice import CPU
from ortolan._sessions.events import Event, events_of

from . import inputs, sessions, terminal, timings
from .terminal import Report

MOST_CORES = 256
LEAST_RUNS, MOST_RUNS = 3, 100
# To start and finish a loop, a few cache lines pass between cores, and then one more for each thread. An empty loop on
# two threads takes under 1 us. These figures are assumed, and give 4 us on 16 threads.
LOOP_SECONDS, LOOP_SECONDS_PER_THREAD = 1e-6, 0.1875e-6

CAUSES = {
    "serial": "not divided",
    "imbalance": "too few or uneven tasks",
    "extra_work": "more work when divided",
    "loop_starts": "starting loops",
}


class Loop(NamedTuple):
    """A parallel loop, as ortolan/tools.h describes it."""

    items: int
    cycles_per_item: float
    threads: int
    task_ns: list[int]
    elapsed_ns: int
    event: int


class Run(NamedTuple):
    events: Sequence[Event]
    loops: Sequence[Loop]


def require_supported(cores: int, setup: sessions.Setup) -> None:
    if cores > MOST_CORES:
        raise InvalidArgument(f"--cores can be at most {MOST_CORES}, since a run uses no more threads than that")
    if list(setup.providers) != [CPU]:
        raise InvalidArgument("--cores estimates the CPU's provider alone, so it cannot go with --provider")


def estimate(session: InferenceSession, feeds: inputs.Inputs, cores: int, seconds: float) -> Report:
    """`session` must have one thread."""
    plain: list[Run] = []
    divided: list[Run] = []

    def run(simulated_cores: int) -> Run:
        profile = _core.Profile()
        profile.simulated_cores = simulated_cores
        sessions.run_profiled(session, feeds.arrays, profile)
        return Run(events_of(profile), [Loop(*fields) for fields in profile.loops()])

    with feeds.in_use():
        for _ in range(2):  # The arena fits itself to a model in two runs.
            run(cores)
        deadline = time.monotonic() + seconds
        while len(plain) < LEAST_RUNS or (len(plain) < MOST_RUNS and time.monotonic() < deadline):
            plain.append(run(1))
            divided.append(run(cores))
    return summarize(plain, divided, cores)


def summarize(plain: Sequence[Run], divided: Sequence[Run], cores: int) -> Report:
    before, after = _medians(plain), _medians(divided)
    events = {event.step: event for event in divided[0].events}
    steps = [_step(event, before[step]["serial"], after[step], cores) for step, event in events.items()]
    one, many = (sum(step[key] for step in steps) for key in ("one_core_seconds", "estimated_seconds"))
    return {
        "cores": cores,
        "runs": len(divided),
        "one_core_seconds": one,
        "estimated_seconds": many,
        "estimated_speedup": one / many if many else 1.0,
        "gb_per_second": sum(event.bytes for event in divided[0].events) / many / 1e9 if many else 0.0,
        "lost_seconds": {cause: sum(step["lost_seconds"][cause] for step in steps) for cause in CAUSES},
        "steps": sorted(steps, key=lambda step: -sum(step["lost_seconds"].values())),
    }


def _identified(run: Run) -> Iterator[tuple[tuple[object, ...], int, Loop]]:
    """Each loop, after a key that the same loop has in other runs, and its step."""
    seen: Counter[tuple[object, ...]] = Counter()
    for loop in run.loops:
        step = run.events[loop.event].step
        kind = (step, loop.items, loop.cycles_per_item, loop.threads)
        seen[kind] += 1
        yield (*kind, seen[kind]), step, loop


def _busiest_share(repeats: Sequence[Loop]) -> float:
    """The share of a loop's work that its busiest thread gets.

    It goes by each task's median time. An interrupt during one task would otherwise seem to hold up all cores, and the
    estimate would depend more on what else this machine is doing than on the model.
    """
    loop = repeats[0]
    task_ns = np.median([each.task_ns for each in repeats], axis=0).astype(int).tolist()
    return _core.span_of(loop.items, loop.cycles_per_item, loop.threads, task_ns) / max(sum(task_ns), 1)


def _medians(runs: Sequence[Run]) -> defaultdict[int, defaultdict[str, float]]:
    """For each step, the medians over the runs of its totals in a run. Times are in seconds."""
    repeats = defaultdict(list)
    for run in runs:
        for key, _, loop in _identified(run):
            repeats[key].append(loop)
    shares = {key: _busiest_share(loops) for key, loops in repeats.items()}

    totals: defaultdict[tuple[int, str], list[float]] = defaultdict(lambda: [0.0] * len(runs))
    for number, run in enumerate(runs):
        for event, own_ns in timings.own_times(run.events):
            totals[event.step, "serial"][number] += own_ns / 1e9
        for key, step, loop in _identified(run):
            work = sum(loop.task_ns) / 1e9
            times = {"serial": -loop.elapsed_ns / 1e9, "work": work, "span": work * shares[key]}
            for name, amount in (times | {"loops": 1, "tasks": len(loop.task_ns), "threads": loop.threads}).items():
                totals[step, name][number] += amount
    medians: defaultdict[int, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for (step, name), amounts in totals.items():
        medians[step][name] = max(statistics.median(amounts), 0)
    return medians


def _step(event: Event, one_core: float, divided: dict[str, float], cores: int) -> Report:
    serial, work, span = divided["serial"], divided["work"], divided["span"]
    starts = divided["loops"] * LOOP_SECONDS + divided["threads"] * LOOP_SECONDS_PER_THREAD
    # Together these are the estimate less a perfect one_core / cores.
    lost = {
        "serial": serial - serial / cores,
        "imbalance": span - work / cores,
        "extra_work": (serial + work - one_core) / cores,
        "loop_starts": starts,
    }
    return {
        "node": timings.short_name(event.node),
        "op": event.op,
        "kernel": event.kernel,
        "inputs": [each for each in event.inputs if each],
        "outputs": [each for each in event.outputs if each],
        "loops": round(divided["loops"]),
        "tasks": round(divided["tasks"]),
        "one_core_seconds": one_core,
        "estimated_seconds": serial + span + starts,
        "lost_seconds": lost,
        "limit": max(lost, key=lambda cause: lost[cause]),
    }


def show(report: Report, top: int) -> None:
    cores, many = terminal.count(report["cores"], "core"), report["estimated_seconds"]
    terminal.say()
    terminal.say(
        f"Estimate for {cores}: {report['estimated_speedup']:.1f} times as fast as one, "
        f"{terminal.duration(many)} against {terminal.duration(report['one_core_seconds'])}."
    )
    terminal.say(
        f"This is a model, not a measurement. It assumes {cores} as fast as this one, and caches and memory that "
        f"keep up with {terminal.number(report['gb_per_second'])} GB/s."
    )
    if not many:
        return
    losses = ", ".join(f"{CAUSES[cause]} {lost / many:.0%}" for cause, lost in report["lost_seconds"].items())
    terminal.say(f"Lost, as shares of the estimate: {losses}.")
    terminal.say()
    limiting = report["steps"][:top]
    terminal.table(
        [f"Limiting step (the worst {len(limiting)})", ">One core", ">Estimate", ">Loops", ">Tasks", "Mostly"],
        [
            [
                [step["node"], f"  {step['op']}: {', '.join(step['inputs'])} -> {', '.join(step['outputs'])}"],
                terminal.duration(step["one_core_seconds"]),
                terminal.duration(step["estimated_seconds"]),
                step["loops"],
                step["tasks"],
                CAUSES[step["limit"]],
            ]
            for step in limiting
        ],
    )
