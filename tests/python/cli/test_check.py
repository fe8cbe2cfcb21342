"""`ortolan check`."""

import json
import math

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node

from cli_support import MINILM, MINILM_INT8, PROVIDERS, mistake, network, report_of, saved, text_of
from ortolan.cli.comparison import detail, difference
from processes import python
from provider_support import SAMPLE, SAMPLE_LIBRARY
from small_models import loop, tensor
from support import build_model

DIFFERENT = 3


@pytest.mark.parametrize("against", ["unoptimised", "onnxruntime"])
@pytest.mark.parametrize("address", [MINILM, MINILM_INT8])
def test_a_real_model_agrees(address, against):
    report = report_of("check", address, "--against", against)
    assert (report["agree"], report["first_parting"]) == (True, None)
    assert report["values_compared"] > 40


@pytest.mark.parametrize("against", ["unoptimized", "onnxruntime"])
def test_names_the_first_product_of_a_real_model_that_is_rounded(against):
    report = report_of("check", MINILM, "--against", against, "--precision", "bf16", status=DIFFERENT)
    assert "layer.0/attention/self" in report["first_parting"]["node"]


def test_names_a_node_within_a_provider_s_region():
    model = saved(network(), external=True)
    assert "agree within" in text_of("check", model, f"--provider={PROVIDERS}:Trigonometry")
    wrong = ["check", model, f"--provider={PROVIDERS}:WrongSine"]
    first = report_of(*wrong, status=DIFFERENT)["first_parting"]
    assert (first["node"], first["value"], first["provider"]) == ('node "sine" (Sin)', "s", "WrongSine")
    assert 'first part at node "sine" (Sin)' in text_of(*wrong, "--against", "onnxruntime", status=DIFFERENT)
    assert report_of(*wrong, "--tolerance", 0.5)["agree"]


def test_names_the_node_where_the_engines_differ():
    nodes = [
        node("Relu", ["x"], ["a"]),
        node("RandomUniformLike", ["a"], ["noise"], "dice", seed=1.0),
        node("Add", ["a", "noise"], ["y"]),
    ]
    model = saved(build_model(nodes, [tensor("x", [4, 4])], [tensor("y")], opset=17))
    text = text_of("check", model, "--against=onnxruntime", status=DIFFERENT)
    assert 'first part at node "dice"' in text
    assert "random numbers" in text


@pytest.mark.parametrize("against", ["unoptimised", "onnxruntime"])
def test_values_of_every_kind(against):
    nodes = [
        node("Cast", ["x"], ["narrow"], to=TensorProto.BFLOAT16),
        node("Cast", ["narrow"], ["wide"], to=TensorProto.FLOAT),
        node("SequenceConstruct", ["x", "wide"], ["list"]),
        node("Log", ["x"], ["nans"]),
        node("ZipMap", ["x"], ["maps"], domain="ai.onnx.ml", classlabels_strings=list("pqrs")),
    ]
    model = build_model(nodes, [tensor("x", [3, 4])], ["list", "nans", "maps"], opset=17)
    assert report_of("check", saved(model), "--against", against)["agree"]
    np.save("trips.npy", 3)
    assert report_of("check", saved(loop()), "--against", against, "--input", "trips=trips.npy")["agree"]


def test_refuses_to_compare_the_cpu_with_itself():
    assert "needs a --provider" in mistake("check", saved(network()), "--against", "cpu")
    assert "runs none of the model" in mistake("check", "model.onnx", f"--provider={PROVIDERS}:Idle")
    assert "out of order" in mistake("check", "model.onnx", f"--provider={PROVIDERS}:Broken")


@pytest.mark.parametrize(
    ("value", "reference", "expected", "words"),
    [
        ([3.0, 4.0], [3.0, 0.0], 0.8, "[1] is 4.0 against 0.0"),
        ([math.nan, math.inf, 1], [math.nan, math.inf, 2], 0.5, "[2]"),
        ([-3e38, 1], [-3e38, 2], 0.5, "[1]"),
        ([1, math.nan], [2, 1.0], math.inf, "[1] is nan"),
        ([math.inf], [-math.inf], math.inf, "[0]"),
        ([1000, 1001], [1000, 1002], 0.5, "[1]"),
        (["a", "b"], ["c", "b"], 0.5, "a against c"),
        ([1.0], [[1.0]], math.inf, "float64[1] against float64[1, 1]"),
    ],
)
def test_difference(value, reference, expected, words):
    assert difference(np.array(value), np.array(reference)) == pytest.approx(expected)
    assert words in detail(np.array(value), np.array(reference))


def test_a_real_model_on_a_provider_library():
    """In a process of its own, since the command leaves the library registered."""
    reports = [
        json.loads(python("-m", "ortolan", command, MINILM, "--provider", SAMPLE_LIBRARY, "--json").stdout)
        for command in ("inspect", "check")
    ]
    verdict = reports[0]["providers"][SAMPLE]
    assert verdict["nodes_taken"] > 0
    assert "MatMul" in [entry["op"] for entry in verdict["declined"]]
    assert (reports[1]["against"], reports[1]["agree"], reports[1]["steps_by_provider"][SAMPLE] > 0) == (
        "cpu",
        True,
        True,
    )
