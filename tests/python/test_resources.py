"""What the package costs a process: imports, memory, threads and idle time. Each is measured in a new one."""

import platform

import numpy as np
import pytest
from onnx import helper

from processes import output_of
from small_models import affine
from support import Const, build_model, describe, randn, single_node

PRELUDE = """
import gc, os, resource, time
import numpy as np
import ortolan

def megabytes():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

def threads():
    return len(os.listdir("/proc/self/task"))

def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

def used(threads=2):
    session = ortolan.InferenceSession("model.onnx", ortolan.SessionOptions(intra_op_num_threads=threads))
    session.run(None, FEED)
    return session

FEED = {"x": np.ones((64, 512), np.float32)}
"""


@pytest.fixture
def measure(tmp_path):
    (tmp_path / "model.onnx").write_bytes(affine(512).SerializeToString())
    # AddressSanitizer would otherwise keep what is freed.
    no_quarantine = {"ASAN_OPTIONS": "quarantine_size_mb=0:detect_leaks=0"}
    return lambda *lines: float(output_of(PRELUDE + "\n".join(lines), cwd=tmp_path, **no_quarantine))


def test_import_needs_only_numpy():
    code = """
        import sys, numpy
        before = set(sys.modules)
        import ortolan
        packages = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*sorted(packages - (sys.stdlib_module_names - {"asyncio", "concurrent", "logging"})))
    """
    assert output_of(code) == "ortolan"


@pytest.mark.parametrize(("resource", "limit"), [("megabytes", 30), ("threads", 1)])
def test_sessions_come_and_go_without_growth(measure, resource, limit):
    cycle = "for _ in range({}): used()"
    assert measure(cycle.format(10), f"n = {resource}()", cycle.format(100), f"print({resource}() - n)") < limit


def test_memory_returns_after_a_large_input(measure):
    held = measure(
        "session = used(); before = megabytes()",
        "session.run(None, {'x': np.ones((1 << 16, 512), np.float32)})",
        "for _ in range(100):",
        "    session.run(None, FEED); time.sleep(0.02)",
        "    if megabytes() - before < 32: break",
        "print(megabytes() - before)",
    )
    assert held < 32


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it counts on how glibc's malloc keeps memory")
@pytest.mark.parametrize(("outputs", "rows"), [(1, 4096), (3, 2048), (24, 128)])
def test_large_outputs_take_no_new_pages(measure, tmp_path, outputs, rows):
    names = [f"y{i}" for i in range(outputs)]
    nodes = [helper.make_node("Add", ["x", f"c{i}"], [name]) for i, name in enumerate(names)]
    constants = {f"c{i}": randn(512, seed=i) for i in range(outputs)}
    model = build_model(nodes, [describe("x", randn(rows, 512))], names, constants)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    runs = "for _ in range(20): session.run(None, FEED)"
    start = f"FEED = {{'x': np.ones(({rows}, 512), np.float32)}}; session = used()"
    assert measure(start, runs, "before = page_faults()", runs, "print((page_faults() - before) / 20)") < 50


def test_idle_after_a_run(measure):
    wait = "time.sleep(0.2)"
    assert measure("s = used()", wait, "t = time.process_time()", wait, "print(time.process_time() - t)") < 0.02


def test_one_cpu_means_no_pool(measure):
    confine = "os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})"
    assert measure(confine, "before = threads(); session = used(0)", "print(threads() - before)") == 0


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "axes"),
    [
        ("ReduceMax", "uint8", [1 << 24], [0]),
        ("ReduceMin", "int8", [1 << 22, 4], [1]),
        ("ReduceSum", "int16", [1 << 11, 1 << 12], [0]),
        ("ReduceMean", "uint8", [4, 1 << 22], [0]),
        ("ReduceL2", "float16", [1 << 12, 1 << 11], [1]),
        ("ReduceLogSumExp", "float16", [1 << 12, 1 << 11], [1]),
        ("ArgMax", "uint8", [1 << 24], None),
        ("GlobalAveragePool", "float16", (2, 64, 256, 256), None),
        ("TopK", "uint8", [1 << 24], [3]),
    ],
)
def test_reductions_of_narrow_types_make_no_wide_copy(measure, tmp_path, op, dtype, shape, axes):
    """Each input takes 16 MiB."""
    inputs = [np.empty(shape, dtype), *([Const(axes)] if axes else [])]
    model, _ = single_node(op, inputs, outputs=2 if op == "TopK" else 1)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    growth = measure(
        f"session, x = ortolan.InferenceSession('model.onnx'), np.ones({shape}, '{dtype}')",
        "peak = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) >> 10",
        "before = peak(); session.run(None, {'in0': x}); print(peak() - before)",
    )
    assert growth < 16
