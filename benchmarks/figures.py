"""Races workloads and prints the table of docs/performance.md; with --chart, draws its chart too.

    python figures.py GFLOPS GB_PER_SECOND [WORKLOAD ...] [--chart FILE.svg]

The two numbers are the machine's limits on all threads, from limits.cc. The least time of a float workload is the
longer of two: its products and convolutions, counted as the file has them, at the peak; and reading their weights once.
"""

import argparse
import json
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import ortolan
import race
import zoo


def cost_of_step(op: str, inputs: list[list[int]], output: list[int]) -> tuple[int, int]:
    """Its floating-point operations, and the bytes of its weights."""
    if op == "Conv":
        return 2 * math.prod(output) * math.prod(inputs[1][1:]), 4 * math.prod(inputs[1])
    if op == "MatMul":
        return 2 * math.prod(output) * inputs[0][-1], 4 * math.prod(inputs[1]) * (len(inputs[1]) == 2)
    return 0, 0


def shapes(described: list[dict[str, Any]]) -> list[list[int]]:
    return [shape for each in described for shape in each.values()]


def least_seconds(folder: Path, flops_a_second: float, bytes_a_second: float) -> float:
    """The mean over the workload's feeds."""
    feeds = zoo.feeds_of(folder)
    with tempfile.TemporaryDirectory() as scratch:
        options = ortolan.SessionOptions()
        options.graph_optimization_level = ortolan.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
        session = ortolan.InferenceSession(folder / "model.onnx", options)
        for each in feeds:
            session.run(None, each)
        events = json.loads(Path(session.end_profiling()).read_text())
    steps = [
        event["args"] for event in events if event["cat"] == "Node" and event["args"]["op_name"] in ("Conv", "MatMul")
    ]
    costs = [
        cost_of_step(s["op_name"], shapes(s["input_type_shape"]), shapes(s["output_type_shape"])[0]) for s in steps
    ]
    return max(sum(c[0] for c in costs) / flops_a_second, sum(c[1] for c in costs) / bytes_a_second) / len(feeds)


def draw(ratios: dict[str, float], path: Path) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ortolan"})
    figure, axes = pyplot.subplots(figsize=(7, 1 + 0.3 * len(ratios)), layout="constrained")
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color="#3b6ea5")
    axes.bar_label(bars, [f"{ratio:.3g}" for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.8, 1.6 * max(ratios.values())), xlabel="The faster peer's time over Ortolan's")
    axes.xaxis.set(
        major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_locator=ticker.NullLocator()
    )
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gflops", type=float)
    parser.add_argument("gb_per_second", type=float)
    parser.add_argument("workloads", nargs="*", default=list(zoo.WORKLOADS))
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    raced = {name: race.race(zoo.build(name), len(os.sched_getaffinity(0)), rounds=9) for name in args.workloads}
    results = {name: result for name, result in raced.items() if result}
    print(race.summary(raced))
    print("| Workload | ms a call | Ratio | Share of the limit | Start-up | Peak memory |\n|---|--:|--:|--:|--:|--:|")
    for name, (ratio, start_up, memory, seconds) in results.items():
        is_float = not name.endswith(("_int8", "_q4")) and "decode" not in name
        least = least_seconds(zoo.build(name), args.gflops * 1e9, args.gb_per_second * 1e9) if is_float else 0
        share = f"{least / seconds:.0%}" if least else ""
        print(f"| {name} | {seconds * 1e3:.3g} | {ratio:.2f} | {share} | {start_up:.2f} | {memory:.2f} |")
    if args.chart:
        draw({name: result.ratio for name, result in results.items()}, args.chart)


if __name__ == "__main__":
    main()
