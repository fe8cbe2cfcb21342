"""Published models give onnxruntime's answers on real inputs, as they are and after its own tools."""

import os
import shutil
from functools import cache, partial

import numpy as np
import onnx
import onnxruntime
import pytest

import ortolan
from published.files import cached
from published.forms import FORMS
from published.stages import cut_apart, cuts_of, random_cuts
from published.table import TABLE

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters' own.

INT8 = [form for form in FORMS if form != "float16"]
# Its norms subtract sums that are nearly equal, so that onnxruntime is itself 2e-4 from the result in float64.
TOLERANCES = {"magika": 1e-3}
# onnxruntime's tool fails on these, or writes a model that onnxruntime cannot run, or in which it overflows.
BEYOND_ONNXRUNTIME = {
    "basic_pitch": ["qdq", "qdq_products"],
    "digits_network": ["qdq_products"],
    "dinov2": ["float16"],
    "flan_t5_encoder": ["qdq", "qoperator"],
    "iris_logistic_regression": INT8,
    "magika": ["qdq_products"],
    "openwakeword_spectrogram": ["float16"],
    "picodet_layout": ["dynamic_int8"],
    "piper": ["qoperator"],
}
# The tool finds nothing in these to quantise.
UNCHANGED = {"breast_cancer_lightgbm": INT8, "profanity_check": ["dynamic_int8", "qdq_products"], "silero_vad": INT8}


def cases(forms):
    left_out = {name: BEYOND_ONNXRUNTIME.get(name, []) + UNCHANGED.get(name, []) for name in TABLE}
    return [(name, form) for name in TABLE for form in forms if form not in left_out[name]]


def outputs_of(engine, model, feeds, optimised=True):
    """By the run and the name. A classifier's maps become rows."""
    options = engine.SessionOptions()
    options.log_severity_level = 3
    if not optimised:
        options.graph_optimization_level = engine.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = engine.InferenceSession(model, options)
    return {
        (run, port.name): np.float32([list(row.values()) for row in value]) if isinstance(value, list) else value
        for run, inputs in enumerate(feeds)
        for port, value in zip(session.get_outputs(), session.run(None, inputs), strict=True)
    }


def distance(value, reference):
    """The relative L2 distance, with a floor for probabilities near zero; or the share of labels that differ."""
    if (value.shape, value.dtype) != (reference.shape, reference.dtype):
        return np.inf
    if reference.dtype.kind != "f":
        return np.mean(value != reference)
    return np.linalg.norm(np.float64(value) - reference) / max(np.linalg.norm(np.float64(reference)), 1e-2)


@cache
def original(name):
    """The model's path, its inputs, and onnxruntime's outputs."""
    path, feeds = TABLE[name]()
    return path, feeds, outputs_of(onnxruntime, path, feeds)


def converted(name, form):
    path, feeds, _ = original(name)
    return cached(f"{name}/{form}.onnx", partial(FORMS[form], path, feeds)), feeds


@pytest.mark.parametrize("name", TABLE)
def test_as_published(name):
    path, feeds, theirs = original(name)
    for key, value in outputs_of(ortolan, path, feeds).items():
        assert distance(value, theirs[key]) <= TOLERANCES.get(name, 1e-4), key


@pytest.mark.parametrize(("name", "form"), cases(FORMS))
def test_converted(name, form):
    """The engines may differ by about as much as the conversion changes the worst of onnxruntime's outputs."""
    path, feeds = converted(name, form)
    ours, theirs = (outputs_of(engine, path, feeds) for engine in (ortolan, onnxruntime))
    cost = max(distance(theirs[key], value) for key, value in original(name)[2].items())
    for key, value in ours.items():
        assert np.isfinite(value).all(), key
        assert distance(value, theirs[key]) <= 1.5 * cost + 2e-3, key


def test_float16_where_onnxruntime_overflows():
    """It rounds a spectrum between an Unsqueeze and a Transpose, and gives NaN for loud sound."""
    name = "openwakeword_spectrogram"
    for key, value in outputs_of(ortolan, *converted(name, "float16")).items():
        assert distance(value, original(name)[2][key]) <= 1e-2, key


@pytest.mark.parametrize(("name", "form"), cases(INT8))
def test_from_each_rounding_to_the_next(name, form):
    path, (feeds, *_) = converted(name, form)
    model = onnx.load(path)
    cuts, drawn = cuts_of(model), random_cuts(model)
    assert cuts
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, cuts))
    theirs = outputs_of(onnxruntime, model.SerializeToString(), [feeds], optimised=False)
    given = cut_apart(model, {cut: theirs[0, cut] for cut in cuts})
    # onnxruntime also rounds this operator's state at each step, where there can be no cut.
    recurrent = any(node.op_type == "DynamicQuantizeLSTM" for node in model.graph.node)
    for key, value in outputs_of(ortolan, model, [feeds | given]).items():
        if value.dtype not in (np.int8, np.uint8):
            assert distance(value, theirs[key]) <= (2e-2 if recurrent else TOLERANCES.get(name, 1e-4)), key
        elif key[1] not in drawn:
            assert value.shape == theirs[key].shape, key
            assert np.abs(np.int16(value) - theirs[key]).max(initial=0) <= 1, key


@pytest.mark.parametrize(("name", "form"), cases([None, "float16", "qdq"]))
def test_saved_optimised_model(name, form, tmp_path):
    """It is no larger, and onnxruntime gives the same answers from it."""
    path, feeds = converted(name, form) if form else original(name)[:2]
    options = ortolan.SessionOptions(optimized_model_filepath=tmp_path / "saved.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    ortolan.InferenceSession(path, options)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.02 * os.path.getsize(path) + 10_000
    before, after = (outputs_of(onnxruntime, file, feeds) for file in (path, tmp_path / "saved.onnx"))
    shutil.rmtree(tmp_path)
    for key, value in after.items():
        assert distance(value, before[key]) <= (2e-3 if form == "float16" else 1e-4), key
