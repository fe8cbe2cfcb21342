"""Races one generated token of float16 MultiHeadAttention on a GPU, beside onnxruntime-gpu and PyTorch.

    python benchmarks/gpu_attention.py [BATCH,PAST,HEADS,SIZE ...] [--library libortolan_cuda.so] [--runs N] [--alone]

Everything stays on the device, and a time is the median of whole calls, each of which waits for the GPU. "copying"
columns make a new present from the past, as onnxruntime's published times do; the others extend a buffer in place.
A peer that is not installed with CUDA is left out.
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

import ortolan

CUDA = "CUDAExecutionProvider"
MATH, FLASH, LEAN = 16, 1, 256


class Case(NamedTuple):
    batch: int
    past: int
    heads: int
    size: int


class Contender(NamedTuple):
    step: Callable[[], object]
    result: Callable[[], Any]


Maker = Callable[[Any, Any], Contender]

# onnxruntime's lean kernel on an H100, in microseconds, as published. The aim is half of each.
PUBLISHED = {
    Case(1, 512, 16, 64): 60,
    Case(1, 8192, 32, 128): 212,
    Case(1, 65536, 32, 128): 1239,
    Case(4, 65536, 32, 128): 4781,
}


def attention_model(heads: int, shared: bool) -> bytes:
    inputs, outputs = ["query", "key", "value", "", "", "", "past_key", "past_value"], ["y", "keys", "values"]

    def declare(name: str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT16, [None] * (4 if "past" in name else 3))

    taken = [declare(name) for name in inputs if name]
    if shared:
        inputs.append("length")
        taken.append(helper.make_tensor_value_info("length", TensorProto.INT32, [1]))
    node = helper.make_node("MultiHeadAttention", inputs, outputs, domain="com.microsoft", num_heads=heads)
    given = [helper.make_tensor_value_info(name, TensorProto.FLOAT16, None) for name in outputs]
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph([node], "step", taken, given), opset_imports=imports, ir_version=10)
    return bytes(model.SerializeToString())


def with_runtime(engine: Any, kernel: int, shared: bool, token: Any, buffer: Any) -> Contender:
    """`buffer` has the past, and one more row for the token."""
    model = attention_model(buffer.shape[1], shared)
    session = engine.InferenceSession(model, providers=[(CUDA, {"sdpa_kernel": kernel})], enable_fallback=0)
    binding, on_device = session.io_binding(), engine.OrtValue.ortvalue_from_numpy
    for name in ("query", "key", "value"):
        binding.bind_ortvalue_input(name, on_device(token, "cuda"))
    result = on_device(token, "cuda")
    binding.bind_ortvalue_output("y", result)
    for past, present in (("past_key", "keys"), ("past_value", "values")):
        whole = on_device(buffer, "cuda")
        binding.bind_ortvalue_input(past, whole if shared else on_device(buffer[:, :, :-1].copy(), "cuda"))
        binding.bind_ortvalue_output(present, whole)
    if shared:
        binding.bind_cpu_input("length", np.array([buffer.shape[2] - 1], np.int32))
    return Contender(lambda: session.run_with_iobinding(binding), result.numpy)


def with_torch(token: Any, buffer: Any) -> Contender:
    import torch

    query = torch.from_numpy(token).cuda().view(buffer.shape[0], buffer.shape[1], 1, -1)
    keys, values = (torch.from_numpy(buffer).cuda() for _ in range(2))

    def step() -> Any:
        keys[:, :, -1:], values[:, :, -1:] = query, query
        result = torch.nn.functional.scaled_dot_product_attention(query, keys, values)
        torch.cuda.synchronize()
        return result

    return Contender(step, lambda: step().reshape(token.shape).cpu().numpy())


def peers() -> dict[str, Maker]:
    found: dict[str, Maker] = {}
    with contextlib.suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            found["PyTorch"] = with_torch
    with contextlib.suppress(ImportError):
        import onnxruntime

        if CUDA in onnxruntime.get_available_providers():
            found["onnxruntime lean, copying"] = partial(with_runtime, onnxruntime, LEAN | FLASH, False)
            found["onnxruntime flash, copying"] = partial(with_runtime, onnxruntime, FLASH, False)
    return found


def measure(contender: Contender, runs: int) -> tuple[float, Any]:
    """Microseconds, and the result."""
    times = []
    for _ in range(runs + runs // 4):
        start = time.perf_counter()
        contender.step()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[-runs:]), contender.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=lambda text: Case(*map(int, text.split(","))), default=[*PUBLISHED])
    parser.add_argument("--library", help="the provider, if the package was built without it")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    args = parser.parse_args()
    if args.library:
        ortolan.register_execution_provider_library("cuda", args.library)
    makers: dict[str, Maker] = {
        "lean": partial(with_runtime, ortolan, LEAN, True),
        "flash": partial(with_runtime, ortolan, FLASH, True),
        "math": partial(with_runtime, ortolan, MATH, True),
        "lean, copying": partial(with_runtime, ortolan, LEAN, False),
        **({} if args.alone else peers()),
    }
    rng = np.random.default_rng(0)
    columns = ["batch, past, heads, size", *(f"{name} (µs)" for name in makers), "published (µs)", "lean (GB/s)"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for case in args.cases:
        token = rng.standard_normal((case.batch, 1, case.heads * case.size)).astype(np.float16) / 4
        rows = rng.standard_normal((case.past + 1, case.size)).astype(np.float16)
        buffer = np.tile(rows, (case.batch, case.heads, 1, 1))
        times, results = zip(*(measure(make(token, buffer), args.runs) for make in makers.values()), strict=True)
        for result in results[1:]:
            np.testing.assert_allclose(result, results[0], atol=2e-3)
        cells = [f"{each:.0f} ({each / times[0]:.2f}×)" for each in times]
        speed = f"{2 * buffer.nbytes / times[0] / 1e3:.0f}"
        print("|", " | ".join([str(tuple(case)), *cells, str(PUBLISHED.get(case, "")), speed]), "|")


if __name__ == "__main__":
    main()
