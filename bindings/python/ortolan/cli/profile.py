"""Show where a model's time goes: by operator and node, against the machine's limits, and what was fused or skipped."""

import argparse
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from ortolan import InferenceSession, _core
from ortolan._files import replacing
from ortolan._providers.choice import CPU
from ortolan._sessions.events import events_of
from ortolan._sessions.loading import Request, source_of

from . import inputs, models, page, scaling, sessions, terminal, timings
from .summary import summarize

EXAMPLE = "model.onnx --dim batch=8 --html profile.html"
LEAST_RUNS, MOST_RUNS = 3, 100
# A browser can draw this many bars, and a long Loop makes far more.
MOST_BARS = 20_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_argument(parser)
    inputs.add_arguments(parser)
    sessions.add_arguments(parser)
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a page with a timeline and the memory plan"
    )
    parser.add_argument(
        "--cores",
        type=sessions.positive(int),
        metavar="N",
        help="also estimate the speed-up on this many cores, and name the steps that limit it",
    )
    parser.add_argument(
        "--top", type=sessions.positive(int), default=15, metavar="N", help="nodes to list (default: %(default)s)"
    )
    parser.add_argument(
        "--seconds", type=sessions.positive(float), default=1.0, help="to run for (default: %(default)s)"
    )


def main(arguments: argparse.Namespace) -> terminal.Report:
    setup = sessions.Setup.of(arguments)
    if arguments.cores:
        scaling.require_supported(arguments.cores, setup)
    model = summarize(models.locate(arguments.model))
    feeds = inputs.gather(model, arguments)
    if arguments.html:
        models.require_spared(arguments.html, [*model.files, *feeds.files.values()])
    # Opened first, so that a wrong path is found before the wait.
    with replacing(str(arguments.html)) if arguments.html else nullcontext() as file:
        report = {"model": arguments.model, "inputs": feeds.report(), "top": arguments.top}
        with terminal.progress("Profiling") as progress:
            progress(0, 3)
            report |= _fusions(model.path, setup)
            progress(1, 3)
            limits = timings.Limits(*(rate / 1e9 for rate in _core.measure_limits(setup.threads)))
            report |= {"threads": setup.threads, "isa": _core.describe_machine()["isa"], "limits": asdict(limits)}
            progress(2, 3)
            report |= _figures(_record(setup.load(model.path), feeds, arguments.seconds), limits)
            if arguments.cores:
                session = replace(setup, threads=1).load(model.path)
                report["estimate"] = scaling.estimate(session, feeds, arguments.cores, arguments.seconds)
        if file:
            file.write(page.render(report).encode())
    return report


def _fusions(path: Path, setup: sessions.Setup) -> terminal.Report:
    entries = _core.list_fusions(Request(source_of(path), setup.options(), setup.providers, _core.StopFlag()))
    made = [(fusion, node, replaced) for fusion, node, replaced, reason in entries if not reason]
    # Rules see a node in several sweeps, and what one refuses another may do.
    done = {(fusion, node) for fusion, node, _ in made}
    refused = {(fusion, node): reason for fusion, node, _, reason in entries if reason and (fusion, node) not in done}
    return {
        "fusions": [
            {"fusion": fusion, "node": timings.short_name(node), "replaced": ops} for fusion, node, ops in made
        ],
        "near_misses": [
            {"fusion": fusion, "node": timings.short_name(node), "reason": reason}
            for (fusion, node), reason in refused.items()
        ],
    }


def _record(session: InferenceSession, feeds: inputs.Inputs, seconds: float) -> list[tuple[int, _core.Profile]]:
    """Each run's nanoseconds and profile. Nothing comes between runs, so threads and caches stay as in steady use."""
    runs: list[tuple[int, _core.Profile]] = []
    with feeds.in_use():
        for _ in range(2):  # The arena fits itself to a model in two runs.
            session.run(None, feeds.arrays)
        deadline = time.monotonic() + seconds
        while len(runs) < LEAST_RUNS or (len(runs) < MOST_RUNS and time.monotonic() < deadline):
            profile = _core.Profile()
            profile.wants_blocks = True
            start = time.monotonic_ns()
            sessions.run_profiled(session, feeds.arrays, profile)
            runs.append((time.monotonic_ns() - start, profile))
    return runs


def _figures(runs: list[tuple[int, _core.Profile]], limits: timings.Limits) -> terminal.Report:
    profiles = [profile for _, profile in sorted(runs, key=lambda run: run[0])]
    events = [events_of(profile) for profile in profiles]
    quickest, blocks = events[0], profiles[0].blocks()  # The least disturbed by other processes.
    steps = timings.by_step(events, quickest, limits)
    numbers = {step: number for number, step in enumerate(steps)}
    origin = min((event.start_ns for event in quickest), default=0)
    bars = sorted(quickest, key=lambda event: (event.depth, event.start_ns))[:MOST_BARS]

    def span(start_ns: int, end_ns: int) -> terminal.Report:
        return {"start": (start_ns - origin) / 1e9, "seconds": max(end_ns - start_ns, 0) / 1e9}

    return {
        "runs": len(runs),
        "seconds": sum(step["seconds"] for step in steps.values()),
        "operators": timings.by_operator(list(steps.values()), limits),
        "nodes": list(steps.values()),
        "skipped": timings.skipped_work(list(steps.values())),
        "timeline": [
            {"node": numbers[bar.step], "depth": bar.depth} | span(bar.start_ns, bar.start_ns + bar.duration_ns)
            for bar in bars
        ],
        "arena_bytes": max((offset + size for _, offset, size, _, _ in blocks), default=0),
        "blocks": [
            {"value": value, "offset": offset, "bytes": size} | span(start_ns, end_ns)
            for value, offset, size, start_ns, end_ns in blocks[:MOST_BARS]
        ],
        "truncated": max(len(quickest), len(blocks)) > MOST_BARS,
    }


def _rates(row: terminal.Report) -> list[str]:
    compute = f"{row['gflops']:.1f} ({row['share_of_compute_limit']:.0%})" if row["operations"] else ""
    memory = f"{row['gb_per_second']:.1f} ({row['share_of_memory_limit']:.0%})" if row["bytes"] else ""
    return [terminal.duration(row["seconds"]), f"{row['share']:.1%}", compute, memory]


def show(report: terminal.Report) -> None:
    limits, nodes = report["limits"], report["nodes"]
    rates = [">Time", ">Share", ">GFLOP/s", ">GB/s"]
    terminal.say(f"Inputs: {inputs.describe(report['inputs'])}")
    terminal.say(
        f"Time: {terminal.duration(report['seconds'])} in {terminal.count(len(nodes), 'step')}, "
        f"by the medians of {report['runs']} runs"
    )
    terminal.say(f"Arena: {terminal.size(report['arena_bytes'])}")
    terminal.say(
        f"Limits: {terminal.number(limits['gflops'])} GFLOP/s and {terminal.number(limits['gb_per_second'])} GB/s, "
        f"with {terminal.count(report['threads'], 'thread')} and {report['isa']}. Rates show their share of these."
    )
    terminal.say()
    terminal.table(
        ["Operator", ">Nodes", *rates], [[row["op"], row["nodes"], *_rates(row)] for row in report["operators"]]
    )

    slowest = sorted(nodes, key=lambda node: -node["seconds"])[: report["top"]]
    terminal.table(
        [f"Node (the slowest {len(slowest)})", *rates],
        [[[node["node"], *_particulars(node)], *_rates(node)] for node in slowest],
    )

    if report["skipped"]:
        skips = [
            [skip["what"], f"{skip['share']:.0%}", [skip["node"], f"  {skip['all']} -> {skip['kept']}"]]
            for skip in report["skipped"]
        ]
        terminal.table(["Skipped", ">Rows", "From this node on"], skips)

    made = Counter((entry["fusion"], " ".join(entry["replaced"])) for entry in report["fusions"])
    if made:
        terminal.table(["Fusion", ">Times", "Replaced"], [[name, count, ops] for (name, ops), count in made.items()])
    else:
        terminal.say("Nothing was fused.")
    misses = report["near_misses"]
    if misses:
        rows = [[miss["fusion"], [miss["node"], f"  {miss['reason']}"]] for miss in misses[: report["top"]]]
        terminal.table(["Near miss", "Node, and why it was refused"], rows)
    if len(misses) > report["top"]:
        terminal.say(f"--top {len(misses)} lists all {len(misses)} near misses.")
    if "estimate" in report:
        scaling.show(report["estimate"], report["top"])


def _particulars(node: terminal.Report) -> list[str]:
    calls = f", {node['calls']} calls" if node["calls"] > 1 else ""
    kernel = f": {node['kernel']}" if node["kernel"] else ""
    where = "" if node["provider"] == CPU else f" on {node['provider']}"
    return [f"  {node['op']}{where}{kernel}{calls}", f"  {', '.join(node['inputs'])} -> {', '.join(node['outputs'])}"]
