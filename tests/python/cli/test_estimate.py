"""`ortolan profile --cores`."""

import numpy as np
import pytest

import ortolan
from cli_support import BRIEFLY, PROVIDERS, mistake, network, report_of, saved, text_of
from ortolan import _core
from ortolan._sessions.events import Event
from ortolan.cli import scaling, sessions
from small_models import loop
from support import Const, randn, single_node

MS = 1_000_000


def made_up_run(serial_ns, task_ns=(), threads=4):
    """One step, with one loop if it has tasks."""
    event = Event("step", "Op", "", [], [], 0, serial_ns + sum(task_ns), 1, 0, "", 0, 0)
    loops = [scaling.Loop(len(task_ns), 1e7, threads, list(task_ns), sum(task_ns), 0)] if task_ns else []
    return scaling.Run([event], loops)


@pytest.mark.parametrize(
    ("serial_ms", "task_ms", "expected_ms", "limit"),
    [
        (0, [3, 3, 3, 3], 3, "loop_starts"),
        (12, [], 12, "serial"),
        (8, [1, 1, 1, 1], 9, "serial"),
        (0, [9, 1, 1, 1], 9, "imbalance"),
        (0, [2.4] * 5, 4.8, "imbalance"),
        (0, [3, 3, 1, 1, 1, 1, 1, 1], 5, "imbalance"),  # A free thread takes the second task after its own two.
        (0, [4, 4, 4, 4], 4, "extra_work"),
    ],
)
def test_the_model_on_made_up_times(serial_ms, task_ms, expected_ms, limit):
    divided = made_up_run(serial_ms * MS, [round(each * MS) for each in task_ms])
    report = scaling.summarize([made_up_run(12 * MS)], [divided], 4)
    start = scaling.LOOP_SECONDS + 4 * scaling.LOOP_SECONDS_PER_THREAD if task_ms else 0
    assert report["estimated_seconds"] == pytest.approx(expected_ms / 1e3 + start)
    assert report["estimated_speedup"] == pytest.approx(0.012 / report["estimated_seconds"])
    assert sum(report["lost_seconds"].values()) == pytest.approx(report["estimated_seconds"] - 0.012 / 4)
    assert report["steps"][0]["limit"] == limit


def test_interrupted_tasks_do_not_pass_for_imbalance():
    runs = [made_up_run(0, [5 * MS if task == hit else MS for task in range(4)]) for hit in range(3)]
    assert scaling.summarize([made_up_run(8 * MS)], runs, 4)["estimated_speedup"] == pytest.approx(4, rel=0.01)


def test_the_report_is_labelled_and_names_the_steps():
    arguments = ("profile", saved(network()), *BRIEFLY, "--dim", "batch=512", "--cores", 16)
    estimate = report_of(*arguments)["estimate"]
    tasks = {step["node"]: step["tasks"] for step in estimate["steps"]}
    assert (estimate["cores"], tasks["halve"] >= 16) == (16, True)
    losses = [sum(step["lost_seconds"].values()) for step in estimate["steps"]]
    assert losses == sorted(losses, reverse=True)
    text = text_of(*arguments).partition("Estimate for 16 cores")[2]
    assert "not a measurement" in text
    assert "halve" in text.partition("Limiting step")[2]


def test_the_steps_of_a_loop_s_body_count_once():
    np.save("trips.npy", 20)
    report = report_of("profile", saved(loop()), *BRIEFLY, "--input", "trips=trips.npy", "--cores", 4)
    assert sorted(step["node"] for step in report["estimate"]["steps"]) == sorted(
        row["node"] for row in report["nodes"]
    )


def test_what_cannot_be_estimated_is_refused():
    model = saved(network())
    assert "at most 256" in mistake("profile", model, "--cores", 257)
    assert "positive" in mistake("profile", model, "--cores", 0)
    assert "--provider" in mistake("profile", model, "--cores", 4, f"--provider={PROVIDERS}:Trigonometry")


def convolution(inputs, outputs, side, kernel, group=1):
    weights = Const(randn(outputs, inputs // group, kernel, kernel))
    return single_node("Conv", [randn(1, inputs, side, side), weights], pads=[kernel // 2] * 4, group=group)


HOT_OPERATORS = {
    "product": lambda: single_node("MatMul", [randn(128, 384), Const(randn(384, 384))]),
    "one row": lambda: single_node("MatMul", [randn(1, 512), Const(randn(512, 2048))]),
    "pointwise": lambda: convolution(512, 256, 7, 1),
    "3 by 3, large": lambda: convolution(32, 32, 80, 3),
    "3 by 3, small": lambda: convolution(128, 128, 14, 3),
    "3 by 3, ragged": lambda: convolution(90, 83, 19, 3),
    "depthwise": lambda: convolution(144, 144, 56, 3, group=144),
    "attention": lambda: single_node("Attention", [randn(1, 6, 256, 64) for _ in range(3)], opset=23),
    "softmax": lambda: single_node("Softmax", [randn(1, 256, 1024)]),
    "layer norm": lambda: single_node("LayerNormalization", [randn(1, 512, 768), Const(randn(768))]),
    "elementwise": lambda: single_node("Gelu", [randn(1, 128, 3072)]),
    "max pool": lambda: single_node("MaxPool", [randn(1, 64, 112, 112)], kernel_shape=[3, 3], strides=[2, 2]),
    "global pool": lambda: single_node("GlobalAveragePool", [randn(1, 64, 112, 112)]),
}


@pytest.mark.parametrize("name", HOT_OPERATORS)
def test_hot_operators_divide_32_ways_at_batch_1_and_keep_their_bits(name):
    model, feeds = HOT_OPERATORS[name]()
    alone, wide = (
        ortolan.InferenceSession(model.SerializeToString(), ortolan.SessionOptions(intra_op_num_threads=threads))
        for threads in (1, 32)
    )
    profile = _core.Profile()
    profile.simulated_cores = 32
    expected = alone.run(None, feeds)[0]
    np.testing.assert_array_equal(sessions.run_profiled(alone, feeds, profile)[0], expected)
    np.testing.assert_array_equal(wide.run(None, feeds)[0], expected)
    assert max(len(scaling.Loop(*fields).task_ns) for fields in profile.loops()) >= 32
