"""Races one generated token of MultiHeadAttention with onnxruntime's, as the cache grows long.

    python benchmarks/long_context.py [PAST_LENGTH ...] [--limit GB_PER_SECOND] [--threads N] [--copy]

Each step feeds its `present` outputs back, and they grow in place unless `--copy` is given. GB/s counts the keys and
values, read once. `--limit` takes the machine's bandwidth as limits.cc measures it. Short caches fit in the processor's
own, and so may pass that limit.
"""

import argparse
import itertools
import os
import time
from typing import Any

import numpy as np
import onnxruntime
import psutil
from onnx import TensorProto, helper

import ortolan
from operators import load

STEPS = 7
# onnxruntime holds a past and a present in an arena that doubles, beside the first past.
COPIES_IN_MEMORY = 6


def attention_model(heads: int) -> bytes:
    inputs, outputs = ["query", "key", "value", "", "", "", "past_key", "past_value"], ["y", "keys", "values"]
    node = helper.make_node("MultiHeadAttention", inputs, outputs, domain="com.microsoft", num_heads=heads)
    taken, given = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names if name]
        for names in (inputs, outputs)
    ]
    imports = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph([node], "step", taken, given), opset_imports=imports, ir_version=10)
    return bytes(model.SerializeToString())


def generate(session: Any, token: Any, cache: Any) -> tuple[float, Any]:
    """The best time of a step, as limits.cc takes its best, once two have settled the cache; and the last result."""
    keys, values, times = cache, cache, []
    for _ in range(2 + STEPS):
        feeds = {"query": token, "key": token, "value": token, "past_key": keys, "past_value": values}
        start = time.perf_counter()
        result, keys, values = session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return min(times[2:]), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lengths", nargs="*", type=int, metavar="PAST_LENGTH", default=[512, 2048, 8192, 32768, 65536])
    parser.add_argument("--limit", type=float, metavar="GB_PER_SECOND")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--copy", action="store_true", help="copy the cache in each step, as is the default")
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    for past, batch, (heads, size) in itertools.product(args.lengths, (1, 4), ((16, 64), (32, 128))):
        label, read = f"past {past:6}, batch {batch}, {heads} heads of {size:3}", 2 * 4 * batch * heads * past * size
        if COPIES_IN_MEMORY * read > psutil.virtual_memory().available:
            print(f"{label}: too little memory")
            continue
        token = rng.standard_normal((batch, 1, heads * size), np.float32) / 8
        cache = np.tile(rng.standard_normal((past, size), np.float32), (batch, heads, 1, 1))
        (own, ours), (peer, theirs) = (
            generate(load(engine, attention_model(heads), args.threads, not args.copy), token, cache)
            for engine in (ortolan, onnxruntime)
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        share = f" ({read / own / 1e9 / args.limit:4.0%} of the limit)" if args.limit else ""
        print(
            f"{label}: {own * 1e3:8.3f} ms, {read / own / 1e9:5.1f} GB/s{share};"
            f" onnxruntime {peer * 1e3:8.3f} ms: ratio {peer / own:5.1f}"
        )


if __name__ == "__main__":
    main()
