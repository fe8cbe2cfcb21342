"""Shows how one request on the CPU gains from more threads, beside onnxruntime where that is installed.

    python benchmarks/scaling.py [MODEL ...] [--threads N ...] [--seconds S] [--small]

A model is a network of gpu_networks.py, which needs no download and runs in float32 at batch 1, or a folder with
model.onnx and feeds0.npz, as zoo.py makes them. A cell is the median time, and in brackets the speed-up over the same
engine's single thread. The last row of a model is the speed-up that `ortolan profile --cores` estimates. A measurement
that falls well short of it points to memory, caches or clock speeds, and not to how the work is divided.
"""

import argparse
import importlib
import importlib.util
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import ortolan
from ortolan import _core
from ortolan.cli import inputs, scaling

Feeds = dict[str, Any]


def prepare(name: str, small: bool, scratch: Path) -> tuple[Path, Feeds]:
    if Path(name).is_dir():
        return Path(name, "model.onnx"), dict(np.load(Path(name, "feeds0.npz")))
    import gpu_networks

    gpu_networks.export(name, "float32", small, path := scratch / f"{name}.onnx")
    return path, {"x": gpu_networks.make(name, small).make_input(1).numpy()}


def load(engine: Any, path: Path, threads: int) -> Any:
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    return engine.InferenceSession(path, options, ["CPUExecutionProvider"])


def milliseconds(session: Any, feeds: Feeds, seconds: float) -> float:
    """The first third of the runs is left out, while threads start and the processor's clock settles."""
    times: list[float] = []
    while len(times) < 6 or sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[len(times) // 3 :])


def say(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    cores = _core.describe_machine()["threads"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["bert", "resnet50", "llama"], metavar="MODEL")
    parser.add_argument("--threads", nargs="+", type=int, help=f"default: powers of two, and the {cores} cores here")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each cell (default: %(default)s)")
    parser.add_argument("--small", action="store_true", help="use tiny networks, to try the script")
    args = parser.parse_args()
    engines = [importlib.import_module(name) for name in ("ortolan", "onnxruntime") if importlib.util.find_spec(name)]
    counts = sorted({1, *(args.threads or [cores, *(2**power for power in range(cores.bit_length()))])})
    say("model", "engine", *(f"{count} (ms)" for count in counts))
    say(*["---"] * (2 + len(counts)))
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models:
            path, feeds = prepare(name, args.small, Path(scratch))
            for engine in engines:
                times = [milliseconds(load(engine, path, count), feeds, args.seconds) for count in counts]
                say(Path(name).name, engine.__name__, *(f"{each:.1f} ({times[0] / each:.1f}×)" for each in times))
            session, given = load(ortolan, path, 1), inputs.Inputs(feeds, {})
            estimates = [scaling.estimate(session, given, count, args.seconds) for count in counts[1:]]
            say(
                Path(name).name,
                "ortolan, estimated",
                "",
                *(f"({each['estimated_speedup']:.1f}×)" for each in estimates),
            )


if __name__ == "__main__":
    main()
