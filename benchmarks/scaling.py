"""Shows how one request on the CPU gains from more threads, beside onnxruntime where that is installed.

    python benchmarks/scaling.py [NETWORK ...] [--small]

The networks are those of gpu_networks.py, in float32 and at batch 1. A cell is the median time, and in brackets the
speed-up over the same engine's single thread.
"""

import argparse
import importlib
import importlib.util
import os
import statistics
import tempfile
import timeit
from pathlib import Path
from typing import Any

import gpu_networks


def milliseconds(engine: Any, path: Path, feeds: dict[str, Any], threads: int) -> float:
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    session = engine.InferenceSession(path, options, ["CPUExecutionProvider"])
    return 1e3 * statistics.median(timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=12)[3:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=["bert", "resnet50"], metavar="NETWORK")
    parser.add_argument("--small", action="store_true", help="use tiny networks, to try the script")
    args = parser.parse_args()
    engines = [importlib.import_module(name) for name in ("ortolan", "onnxruntime") if importlib.util.find_spec(name)]
    counts = [2**power for power in range(len(os.sched_getaffinity(0)).bit_length())]
    print("| network | engine |", " | ".join(f"{count} (ms)" for count in counts), "|")
    print("|---" * (2 + len(counts)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.networks:
            gpu_networks.export(name, "float32", args.small, path := Path(folder, f"{name}.onnx"))
            feeds = {"x": gpu_networks.make(name, args.small).make_input(1).numpy()}
            for engine in engines:
                times = [milliseconds(engine, path, feeds, count) for count in counts]
                cells = [f"{each:.1f} ({times[0] / each:.1f}×)" for each in times]
                print("|", " | ".join([name, engine.__name__, *cells]), "|")


if __name__ == "__main__":
    main()
