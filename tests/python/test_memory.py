"""A load needs little more memory than its session, and what runs have needed goes back."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import ortolan
from processes import output_of
from support import assert_same, build_model, describe, load, randn

IN_A_CHILD = """
import threading, time, numpy as np, ortolan
mib = lambda field: int(open("/proc/self/status").read().partition(field + ":")[2].split()[0]) / 1024
start = mib("VmRSS")
held = lambda: mib("VmRSS") - start
"""


def in_a_child(code, folder):
    output = output_of(IN_A_CHILD + code, cwd=folder, ASAN_OPTIONS="quarantine_size_mb=0:detect_leaks=0")
    return [float(word) for word in output.split()]


def test_a_load_peaks_little_above_its_steady_size(tmp_path):
    """The weights are transposed before they are packed, and the last are a quarter of all."""
    widths = [512] * 37 + [6144]
    nodes = [make_node("Gemm", [f"x{i}", f"w{i}"], [f"x{i + 1}"], transB=1) for i in range(37)]
    weights = {f"w{i}": np.resize(randn(1001, seed=i), (widths[i + 1], 512)) for i in range(37)}
    onnx.save(build_model(nodes, [describe("x0", randn(1, 512))], ["x37"], weights), tmp_path / "model.onnx")
    code = """
first = ortolan.InferenceSession("model.onnx")
print(held(), mib("VmHWM") - start)
"""
    steady, peak = in_a_child(code, tmp_path)
    assert 48 < steady < peak + 1 < 1.15 * steady + 1


def test_a_model_may_have_more_data_files_than_stay_open(tmp_path):
    nodes = [make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(40)]
    feeds, weights = {"x0": randn(1, 64)}, {f"w{i}": randn(64, 64, seed=i) / 8 for i in range(40)}
    model = build_model(nodes, [describe("x0", feeds["x0"])], ["x40"], weights)
    expected = load(model).run(None, feeds)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    assert_same(ortolan.InferenceSession(tmp_path / "model.onnx").run(None, feeds), expected, 0, 0)


def test_a_long_chain_of_nodes_on_a_large_constant_is_folded():
    weights = randn(64, 64)
    nodes = [make_node("Neg" if i % 2 else "Abs", [f"w{i}"], [f"w{i + 1}"]) for i in range(20_000)]
    assert_same(load(build_model(nodes, [], ["w20000"], {"w0": weights})).run(None, {}), [-abs(weights)], 0, 0)


BURST = """
session, barrier = ortolan.InferenceSession("model.onnx"), threading.Barrier(6)
work = lambda mib: session.run(None, {"x": np.ones(1, np.float32), "size": np.array([1 + (mib << 18)])})
def client():
    for _ in range(3):
        barrier.wait()
        work(8)
threads = [threading.Thread(target=client) for _ in range(6)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
"""
# One arena stays, of 20 MiB at most.
AFTERWARDS = {
    "small runs": ("for _ in range(400): work(0)", 28),
    "no runs": ("for _ in range(200): time.sleep(0.05 * (held() >= 28))", 28),
    "no session": ("del session", 8),
}


@pytest.mark.parametrize("afterwards", AFTERWARDS)
def test_the_memory_of_a_burst_goes_back(afterwards, tmp_path):
    nodes = [
        make_node("Expand", ["x", "size"], ["large"]),
        make_node("CumSum", ["large", "axis"], ["a"]),
        make_node("CumSum", ["a", "axis"], ["b"]),
        make_node("MatMul", ["a", "b"], ["y"]),
    ]
    inputs = [describe("x", randn(1)), helper.make_tensor_value_info("size", TensorProto.INT64, [1])]
    onnx.save(build_model(nodes, inputs, ["y"], {"axis": np.array(0)}), tmp_path / "model.onnx")
    code, most = AFTERWARDS[afterwards]
    peak, held = in_a_child(f"{BURST}{code}\nprint(mib('VmHWM') - start, held())", tmp_path)
    assert held < min(most, peak)
