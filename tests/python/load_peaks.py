"""Measures how far the memory of a process rises while it loads models."""

import onnx
from onnx.helper import make_node

from large_matrices import model_of
from processes import output_of
from support import randn


def peaks_and_steady_sizes(models, folder):
    """After each of the loads, in MiB beyond what a process takes once it has loaded a small model."""
    for place, model in enumerate(models):
        onnx.save(model, folder / f"{place}.onnx")
    onnx.save(model_of("float32", 0.5)[0], folder / "small.onnx")
    code = f"""
import ortolan
mib = lambda field: int(open("/proc/self/status").read().partition(field + ":")[2].split()[0]) / 1024
sessions = [ortolan.InferenceSession("small.onnx")]
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # Forgets the peak so far.
start = mib("VmRSS")
for place in range({len(models)}):
    sessions.append(ortolan.InferenceSession(f"{{place}}.onnx"))
    print(mib("VmHWM") - start, mib("VmRSS") - start)
"""
    output = output_of(code, cwd=folder, ASAN_OPTIONS="quarantine_size_mb=0:detect_leaks=0")
    return [tuple(map(float, line.split())) for line in output.splitlines()]


def relative_of(model):
    """Has the same weights under other names, and one more, as a decoder with a past has."""
    relative = onnx.compose.add_prefix(model, "other_")
    relative.graph.initializer.insert(0, onnx.numpy_helper.from_array(randn(10_000), "extra"))
    relative.graph.node.append(make_node("Identity", ["extra"], ["more"]))
    relative.graph.output.add(name="more")
    return relative


def check_peak(model, folder, sizes=(32, 56), shared=True):
    """Loads the model and, if its weights are of a kind that is shared, then a relative that must add little."""
    for peak, steady in peaks_and_steady_sizes([model, relative_of(model)] if shared else [model], folder):
        assert sizes[0] < steady < sizes[1], steady
        assert peak < 1.15 * steady, (peak, steady)
