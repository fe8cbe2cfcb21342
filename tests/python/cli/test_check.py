"""`ortolan check`."""

import json
import math
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node

from cli_support import MINILM, MINILM_INT8, PROVIDERS, mistake, network, report_of, saved, text_of
from ortolan.cli.comparison import detail, difference
from processes import python
from provider_support import SAMPLE, SAMPLE_LIBRARY
from small_models import loop, tensor
from support import build_model, retyped

FAILED = 3


@pytest.mark.parametrize("against", ["unoptimised", "onnxruntime"])
@pytest.mark.parametrize("address", [MINILM, MINILM_INT8])
def test_a_real_model_agrees(address, against):
    report = report_of("check", address, "--against", against)
    assert (report["agree"], report["first_parting"]) == (True, None)
    assert report["values_compared"] > 40


@pytest.mark.parametrize("against", ["unoptimized", "onnxruntime"])
def test_names_the_first_product_of_a_real_model_that_is_rounded(against):
    report = report_of("check", MINILM, "--against", against, "--precision", "bf16", status=FAILED)
    assert "layer.0/attention/self" in report["first_parting"]["node"]


def test_names_a_node_within_a_provider_s_region():
    model = saved(network(), external=True)
    assert "agree within" in text_of("check", model, f"--provider={PROVIDERS}:Trigonometry")
    wrong = ["check", model, f"--provider={PROVIDERS}:WrongSine"]
    first = report_of(*wrong, status=FAILED)["first_parting"]
    assert (first["node"], first["value"], first["provider"]) == ('node "sine" (Sin)', "s", "WrongSine")
    assert 'first part at node "sine" (Sin)' in text_of(*wrong, "--against", "onnxruntime", status=FAILED)
    assert report_of(*wrong, "--tolerance", 0.5)["agree"]


def test_names_the_node_where_the_engines_differ():
    nodes = [
        node("Relu", ["x"], ["a"]),
        node("RandomUniformLike", ["a"], ["noise"], "dice", seed=1.0),
        node("Add", ["a", "noise"], ["y"]),
    ]
    model = saved(build_model(nodes, [tensor("x", [4, 4])], [tensor("y")], opset=17))
    text = text_of("check", model, "--against=onnxruntime", status=FAILED)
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
    report = report_of("check", saved(model), "--against", against, status=FAILED)
    assert (report["agree"], list(report["nonfinite_outputs"])) == (True, ["nans"])
    np.save("trips.npy", 3)
    assert report_of("check", saved(loop()), "--against", against, "--input", "trips=trips.npy")["agree"]


@pytest.mark.parametrize("against", ["unoptimised", "onnxruntime"])
def test_the_inner_values_of_a_float16_model_are_compared(against):
    nodes = [node("Sin", ["x"], ["a"]), node("Trilu", ["a"], ["b"]), node("Neg", ["b"], ["y"])]
    model = retyped(build_model(nodes, [tensor("x", [3, 4])], ["y"], opset=17), np.float32, np.float16)
    report = report_of("check", saved(model), "--against", against)
    assert (report["agree"], report["first_parting"]) == (True, None)
    assert report["values_compared"] >= 3


def check_of(text, x, *options, status=FAILED):
    """Nodes are known by the values that they make."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]> {text}')
    np.savez("feeds.npz", x=np.float32(x))
    arguments = ["check", saved(model), "--input", "feeds.npz", *options]
    report = report_of(*arguments, status=status)
    origins = {kind: step["node"].split('"')[1] for kind, step in report["first_nonfinite"].items()}
    return report, origins, text_of(*arguments, status=status)


@pytest.mark.parametrize("against", ["unoptimised", "onnxruntime"])
@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("n = Neg(x)  a = Log(n)  y = Tanh(a)", {"NaN": "a"}),
        ("a = Exp(x)  b = Neg(a)  y = Identity(b)", {"infinity": "a"}),
        ("a = Exp(x)  b = Sub(a, a)  y = Abs(b)", {"NaN": "b", "infinity": "a"}),
        # An earlier infinity or NaN that does no harm is not to blame.
        ("a = Exp(x)  b = Tanh(a)  n = Neg(b)  c = Sqrt(n)  y = Abs(c)", {"NaN": "c"}),
        ("n = Neg(x)  a = Log(n)  m = IsNaN(a)  b = Where(m, x, a)  y = Exp(b)", {"infinity": "y"}),
        ("a = Exp(x)  n = Neg(x)  b = Log(n)  y = Add(a, b)", {"NaN": "b"}),
        # Folded, and so no step of the optimised run.
        ("k = Constant<value_float=-1.0>()  a = Sqrt(k)  y = Mul(x, a)", {"NaN": "a"}),
        (
            """k = Constant<value=bool{1}>()  n = Neg(x)
            b = If(k) <then_branch = t () => (float[2] p) { a = Log(n)  p = Abs(a) },
                       else_branch = e () => (float[2] q) { q = Abs(n) }>
            y = Abs(b)""",
            {"NaN": "a"},
        ),
    ],
)
def test_an_output_that_is_not_finite_fails_though_both_sides_agree(nodes, expected, against):
    report, origins, text = check_of(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", [1, 100], "--against", against)
    assert (report["agree"], origins) == (True, expected)
    for kind, value in expected.items():
        assert re.search(f'{kind} (that )?first appears at the node that makes "{value}"', text)


@pytest.mark.parametrize(
    ("output", "last"),
    [
        ("float16[1, 2]", "Cast<to=10>(a)"),
        ("bfloat16[1, 2]", "Cast<to=16>(a)"),
        ("double[1, 2]", "Cast<to=11>(a)"),
        ("seq(float[1, 2])", "SequenceConstruct(x, a)"),
        ("seq(map(int64, float[]))", "ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(a)"),
    ],
)
def test_nan_is_found_in_every_kind_of_output(output, last):
    report, origins, _ = check_of(f"g (float[1, 2] x) => ({output} y) {{ a = Sqrt(x)  y = {last} }}", [[1, -1]])
    assert (report["nonfinite_outputs"], origins) == ({"y": {"NaN": 1}}, {"NaN": "a"})


def test_infinity_on_the_way_is_no_fault():
    report, origins, _ = check_of("g (float[2] x) => (float[2] y) { a = Log(x)  y = Softmax(a) }", [0, 1], status=0)
    assert (report["nonfinite_outputs"], origins) == ({}, {})


@pytest.mark.parametrize("op", ["Abs", "Identity"])
def test_says_when_an_input_has_the_nan(op):
    _, _, text = check_of(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}", [1, math.nan])
    assert 'The input "x" has NaN in 1 element.' in text


def test_names_the_source_of_a_nan_that_only_a_provider_makes():
    text = "g (float[2] x) => (float[2] y) { n = Neg(x)  a = Sin(n)  b = Softmax(a)  y = Abs(b) }"
    report, origins, _ = check_of(text, [1, 2], f"--provider={PROVIDERS}:NanSine")
    assert (origins, report["first_nonfinite"]["NaN"]["provider"]) == ({"NaN": "a"}, "NanSine")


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
