"""Times TvmExecutionProvider beside the CPU's provider, on the first feeds of workloads of zoo.py.

python benchmarks/tvm_provider.py [WORKLOAD ...] [--target TARGET]
"""

import argparse
import statistics
import time
import timeit

import ortolan
import zoo

TVM = "TvmExecutionProvider"
RUNS = 3


def seconds_a_run(session: ortolan.InferenceSession, feeds: zoo.Feeds) -> float:
    return statistics.median(timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=RUNS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=["mobilenet_v2", "minilm"])
    parser.add_argument("--target", help="by default, this processor")
    args = parser.parse_args()
    ortolan.get_available_providers()  # Imports TVM, which is no part of compiling.
    for name in args.workloads:
        folder = zoo.build(name)
        model, feeds = folder / "model.onnx", zoo.feeds_of(folder)[0]
        start = time.perf_counter()
        options = {"target": args.target} if args.target else {}
        on_tvm = ortolan.InferenceSession(model, providers=[(TVM, options)], enable_fallback=0)
        on_tvm.run(None, feeds)
        first = time.perf_counter() - start
        # TVM's untuned code uses one thread.
        on_cpu = ortolan.InferenceSession(model, ortolan.SessionOptions(intra_op_num_threads=1))
        on_cpu.run(None, feeds)
        tvm, cpu = seconds_a_run(on_tvm, feeds), seconds_a_run(on_cpu, feeds)
        regions = [row.region for row in on_tvm.get_provider_report()]
        print(
            f"{name}: {len(regions) - regions.count(None)} of {len(regions)} nodes in {len(set(regions) - {None})}"
            f" regions, first result after {first:.1f} s, TVM {1e3 * tvm:.1f} ms, CPU {1e3 * cpu:.1f} ms,"
            f" ratio {cpu / tvm:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
