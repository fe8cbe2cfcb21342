"""Keras networks, exported by tf2onnx in an environment of their own, against Keras's answers."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from formulas import fused_steps_of
from support import assert_same, load


@pytest.fixture(scope="module")
def exported(install):
    environment = install("keras", group="keras")
    environment.run("python", Path(__file__).with_name("export_keras.py"), environment.folder)
    return environment.folder


@pytest.mark.parametrize("name", ["transformer", "convolutional", "recurrent"])
def test_answer(exported, name):
    session, arrays = load(onnx.load(exported / f"{name}.onnx")), np.load(exported / f"{name}.npz")
    for rows in (slice(None), slice(1)):
        assert_same(session.run(None, {"x": arrays["x"][rows]}), [arrays["y"][rows]])


def test_transformer_is_fused(exported):
    steps = fused_steps_of(onnx.load(exported / "transformer.onnx"))
    assert (steps["Attention"], steps["LayerNormalization"], steps["Gelu"]) == (1, 2, 2), steps


def test_convolutional_network_is_fused(exported):
    steps = fused_steps_of(onnx.load(exported / "convolutional.onnx"))
    assert (steps["Conv"], steps["Swish"]) == (3, 1), steps
    assert not steps.keys() & {"BatchNormalization", "Pad", "Mul", "Add"}


def test_atan2_is_tensorflows(exported):
    model, arrays = onnx.load(exported / "angle.onnx"), np.load(exported / "angle.npz")
    assert fused_steps_of(model) == {"Atan2": 1}
    assert_same(load(model).run(None, {"y": arrays["y"], "x": arrays["x"]}), [arrays["angle"]])
