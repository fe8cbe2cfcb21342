"""The clock is replaced by a count of quantised weights, so that no result here depends on the machine's speed."""

import itertools
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import ortolan
from cli_support import HOSTILE, call, mistake, report_of, saved, text_of
from formulas import Formula
from ortolan.quantization import _optimize
from ortolan.quantization._layers import Index, find_layers
from ortolan.quantization._optimize import methods, search, timing
from ortolan.quantization._storage import load
from quantizer_support import convolutional, errors_of, images, named, normal

COMMAND = ("optimize", "model.onnx", "-o", "out.onnx", "--samples", "samples", "--threads", "1")


@pytest.fixture(autouse=True)
def _race_by_weights(monkeypatch):
    def race(original, rival, samples, careful=False):
        weights = onnx.load_from_string(rival._model_bytes or b"").graph.initializer
        speed_up = 1 + sum(tensor.data_type == tensor.UINT8 and len(tensor.dims) > 1 for tensor in weights) / 2
        return timing.Race(speed_up, speed_up, 0.01)

    monkeypatch.setattr(search, "race", race)
    monkeypatch.setattr(_optimize, "race", race)


def rows(count, first=0):
    return [{"x0": normal(32, 64, seed=seed)} for seed in range(first, first + count)]


def prepare(model, feeds):
    saved(model)
    os.mkdir("samples")
    for number, feed in enumerate(feeds):
        np.savez(f"samples/{number}.npz", **feed)
    return model


def perceptron(outputs=lambda y: [y]):
    """The result of its third layer is a small difference of large terms, which rounding ruins."""
    graph = Formula()
    first = (graph.input(normal(32, 64), ["batch", 64]) @ normal(64, 64, scale=0.125) + normal(64)).Relu()
    common, weights = normal(64, 32, scale=0.125), normal(32, 64, scale=8)
    second = first @ np.hstack([common, common + normal(64, 32, seed=1, scale=0.005)])
    third = (second @ np.vstack([weights, -weights])).Tanh()
    return named(graph.model(*outputs(third @ normal(64, 64, seed=2) @ normal(64, 64, seed=3))))


def test_the_sensitive_layers_stay_wide_and_the_budget_holds_on_new_inputs():
    model = prepare(perceptron(), rows(16))
    report = report_of(*COMMAND, "--max-error", "0.04")
    (chosen,) = [each for each in report["candidates"] if each["chosen"]]
    assert {"MatMul1", "MatMul2"} <= set(chosen["wide_layers"])
    assert (report["output"], report["speed_up"]) == ("out.onnx", 1 + chosen["quantized_layers"] / 2)
    assert report["speed_up"] == max(each["speed_up"] for each in report["candidates"] if each["within_budget"]) > 1
    assert "static" not in chosen["method"]  # At equal speed, a method that cannot clip is safer.
    assert report["samples"] == {"given": 16, "calibration": 8, "held_out": 8}
    assert abs(chosen["bytes"] / os.path.getsize("out.onnx") - 1) < 0.05
    for error in errors_of("out.onnx", model, rows(16, first=100)):
        assert error < 0.04
        assert error == pytest.approx(report["error"], rel=0.2)


@pytest.mark.parametrize("opset", [11, 21])
def test_every_method_has_the_same_error_in_onnxruntime(opset, tmp_path):
    from ortolan.quantization._folding import folded
    from ortolan.quantization._opsets import with_opset
    from ortolan.quantization._storage import save

    tried = set()
    for model, feeds in [(convolutional(opset), images(16)), (perceptron(), rows(16))]:
        calibrated = methods.Calibrated(folded(with_opset(load(model), 13)), feeds.__iter__, 1)
        save(calibrated.model, "out.onnx")
        assert max(errors_of("out.onnx", model, feeds)) < 1e-4
        for method in calibrated.methods(static=True):
            for layers in (method.layers, method.layers[::2]):
                save(method.apply(layers), "out.onnx")
                ours, theirs = errors_of("out.onnx", model, feeds)
                assert ours == pytest.approx(theirs, rel=0.3), method.name
                # onnxruntime's products with int8 weights saturate on processors without VNNI.
                assert all(tensor.data_type != tensor.INT8 for tensor in onnx.load("out.onnx").graph.initializer)
            tried.add(method.name)
    assert len(tried) == 7


@pytest.mark.parametrize("between", ["Relu", "residual", "norm", "gate"])
def test_uneven_channels_are_evened_out(between):
    """A few channels are a hundred times as large as the rest, and the next layer's weights undo that."""
    graph, sizes = Formula(), np.where(np.arange(64) < 3, 100, 1).astype(np.float32)
    x, first = graph.input(normal(32, 64)), normal(64, 64, scale=0.125)
    hidden = {
        "Relu": (x @ (first * sizes) + normal(64)).Relu(),
        "residual": (x @ (first * sizes)).Relu() + x @ (first.T * sizes),
        "norm": x.LayerNormalization(sizes, normal(64)),
        "gate": (x @ (first * sizes)) * x.Sigmoid(),
    }[between]
    model = graph.model(hidden @ (normal(64, 64, seed=1) / sizes[:, None]))
    ortolan.quantization.quantize_dynamic(model, "plain.onnx", per_channel=True)
    report = ortolan.optimize(model, "out.onnx", rows(16), 0.2, threads=1)
    (dynamic,) = [each for each in report["candidates"] if each["method"] == "dynamic int8"]
    assert dynamic["error"] < errors_of("plain.onnx", model, rows(16))[0] / 3


def test_the_bias_makes_up_for_the_rounding_of_weights():
    graph, feeds = Formula(), [{"x0": feed["x0"] + 50} for feed in rows(4)]
    model = load(graph.model(graph.input(feeds[0]["x0"]) @ normal(64, 64)))
    calibrated, rule = methods.Calibrated(model, feeds.__iter__, 1), methods.BlockRule(4, 32, accuracy_level=1)
    expected, plain, corrected = (
        methods.replace_layers(model, layers, rule).session().run(None, feeds[0])[0]
        for layers in (
            [],
            find_layers(Index(model)),
            methods.with_means(find_layers(Index(model)), calibrated.statistics),
        )
    )
    assert np.linalg.norm(corrected - expected) < np.linalg.norm(plain - expected) / 10


def test_the_table_and_the_progress():
    prepare(convolutional(), images(8))
    status, out, err = call(*COMMAND[:3], HOSTILE.replace("/", ""), *COMMAND[4:], "--max-error", "5%")
    assert (status, "\x1b" in out) == (0, False)
    assert all(
        word in out for word in ("Size", "Time", "Error", "original", "float16", "chosen", "few samples", "Wrote")
    )
    assert "Calibrating\nTrying static int8\n" in err


def test_if_nothing_is_faster_it_says_so_and_writes_nothing():
    prepare(perceptron(), rows(4))
    Path("out.onnx").write_text("older")
    assert "Nothing is faster" in text_of(*COMMAND, "--max-error", "1e-5")
    graph = Formula()
    saved(graph.model(graph.input(normal(32, 64)).Relu()))
    assert "no float weights" in text_of(*COMMAND)
    report = report_of(*COMMAND)
    assert (report["output"], report["speed_up"], report["error"]) == (None, 1, 0)
    assert Path("out.onnx").read_text() == "older"


def test_every_output_counts_unless_some_are_named():
    def outputs(y):
        masked = y + np.where(np.arange(64) < 8, np.finfo(np.float32).min, 0).astype(np.float32)
        return [masked, y.ArgMax(axis=1), y.SplitToSequence(), y.Relu().NonZero()]

    model = perceptron(outputs)
    masked, labels, sequence, places = (output.name for output in model.graph.output)
    errors = ortolan.optimize(model, "out.onnx", rows(8), 0.05)["candidates"][1]["errors"]
    assert errors[masked] == pytest.approx(errors[sequence], rel=0.2)
    assert (errors[labels] * 4 * 32).is_integer()
    assert 0 < errors[labels] < 1 < errors[places]
    report = ortolan.optimize(model, "out.onnx", rows(8), 0.05, compare=[masked])
    assert report["output"]
    assert all(list(each["errors"]) == [masked] for each in report["candidates"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": normal(32, 64)}, "the model's inputs are ['x0']"),
        ({"x0": np.ones((32, 64))}, "float64"),
        ({"x0": normal(32, 5)}, '"x0"'),
        ({"x0": np.array([{}], object)}, "allow_pickle"),
        ({"x0": np.full((32, 64), np.nan, np.float32)}, "NaN"),
        (None, "cannot read"),
    ],
)
def test_a_bad_sample_is_named(arrays, message):
    prepare(perceptron(), rows(5))
    np.savez("samples/bad.npz", **arrays) if arrays else Path("samples/bad.npz").write_text("text")
    status, out, err = call(*COMMAND)
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]
    assert "bad.npz" in err.splitlines()[-1]


def test_other_mistakes():
    def refusal(*arguments):
        status, out, err = call(*arguments)
        assert (status, out, "Trying" in err) == (1, "", False)
        return err.splitlines()[-1]

    prepare(perceptron(), rows(3))
    assert "made-up inputs say nothing" in mistake(*COMMAND[:4])
    assert "0.03 is for 3%" in mistake(*COMMAND, "--max-error", "3")
    assert "not a folder" in refusal(*COMMAND, "--samples", "samples/0.npz")
    assert "no .npz files" in refusal(*COMMAND, "--samples", ".")
    shutil.copy("samples/0.npz", "samples/again.npz")
    Path("samples/._0.npz").write_text("what macOS leaves")
    assert "there are 4, of which 3 differ" in refusal(*COMMAND)
    np.savez_compressed("samples/3.npz", **rows(4)[3])
    assert "no outputs ['z']" in refusal(*COMMAND, "--compare", "z")
    assert "cannot write" in refusal(*COMMAND, "-o", "missing/out.onnx")
    saved(perceptron(), external=True)
    for source in ("model.onnx", "weights.bin", "samples/0.npz"):
        assert "would overwrite" in refusal(*COMMAND, "-o", source)
    saved(perceptron(lambda y: [y + y.RandomNormalLike(scale=100.0)]))
    assert "differ between two runs" in refusal(*COMMAND)
    with pytest.raises(ortolan.InvalidArgument, match="made-up inputs"):
        ortolan.optimize("model.onnx", "out.onnx", max_error=0.03)


def test_ctrl_c_leaves_the_older_output(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    prepare(convolutional(), images(4))
    Path("out.onnx").write_text("older")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert call(*COMMAND, "--max-error", "0.5")[0] == 130
    assert (Path("out.onnx").read_text(), sorted(os.listdir())) == ("older", ["model.onnx", "out.onnx", "samples"])


@pytest.mark.parametrize("true_speed_up", [1, 1.5])
def test_a_race_sees_through_noise(monkeypatch, true_speed_up):
    """The machine's speed drifts by a factor of three, and one run in four is interrupted."""
    random, clock, runs = np.random.default_rng(0), [0.0], itertools.count()

    class Session:
        def __init__(self, seconds):
            self.seconds = seconds

        def run(self, *_):
            drift = 2 + np.sin(next(runs) / 30)
            clock[0] += self.seconds * drift * random.uniform(1, 1.03) + 0.05 * (random.random() < 0.25)

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    for _ in range(20):
        result = timing.race(Session(0.006), Session(0.006 / true_speed_up), [{}], careful=True)
        assert result.least_speed_up <= result.speed_up == pytest.approx(true_speed_up, rel=0.049)
