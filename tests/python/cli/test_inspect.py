"""`ortolan inspect`."""

import math
from collections import Counter

import onnx
import pytest
from onnx.helper import make_node as node

from cli_support import MINILM, MINILM_INT8, PROVIDERS, network, report_of, saved, text_of
from small_models import loop, tensor
from support import build_model

CPU = "CPUExecutionProvider"


@pytest.mark.parametrize("address", [MINILM, MINILM_INT8])
def test_a_real_model_is_what_onnx_reads(address):
    report = report_of("inspect", address)
    model = onnx.load(next(iter(report["files"])))
    assert report["operators"] == Counter(each.op_type for each in model.graph.node)
    assert report["opsets"] == {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}
    assert report["parameters"] == sum(math.prod(each.dims) for each in model.graph.initializer)
    assert [port["name"] for port in report["inputs"]] == [port.name for port in model.graph.input]
    assert report["outputs"] == [
        {"name": "last_hidden_state", "type": "tensor(float)", "shape": ["batch_size", "sequence_length", 384]}
    ]
    assert report["runs"]


def test_the_text_has_each_fact():
    words = " ".join(text_of("inspect", saved(network(), external=True)).split())
    for fact in ("1 file of external data", "ai.onnx 17", "24,579 float32", "x tensor(float) [batch, 64]", "MatMul 2"):
        assert fact in words
    assert f"{CPU} can run it" in words


def test_counts_the_nodes_of_subgraphs():
    assert report_of("inspect", saved(loop()))["operators"] == {"Loop": 1, "Identity": 1, "MatMul": 1}


def test_lists_all_that_is_missing():
    nodes = [
        node("Fold", ["x"], ["a"], domain="paper"),
        node("Cut", ["a"], ["b"], domain="paper"),
        node("Glue", ["b"], ["y"]),
    ]
    model = saved(build_model(nodes, [tensor("x")], ["y"], opsets={"paper": 1}))
    report = report_of("inspect", model)
    assert (report["runs"], len(report["providers"][CPU]["problems"])) == (False, 3)
    verdict = text_of("inspect", model).partition(f"{CPU} cannot run it")[2]
    assert all(name in verdict for name in ("Fold", "Cut", "Glue"))


def test_says_what_each_provider_takes_and_why_it_leaves_the_rest():
    arguments = [
        "inspect",
        saved(network()),
        *(f"--provider={PROVIDERS}:{name}" for name in ("Trigonometry", "Broken")),
    ]
    verdicts = report_of(*arguments)["providers"]
    assert verdicts["Trigonometry"]["nodes_taken"] == 2
    assert {"op": "MatMul", "nodes": 2, "reason": "it has no angle"} in verdicts["Trigonometry"]["declined"]
    assert (verdicts["Broken"]["runs"], verdicts[CPU]["runs"]) == (False, True)
    assert all(verdict["problems"] for verdict in verdicts.values() if not verdict["available"])
    text = text_of(*arguments)
    assert "2 MatMul: it has no angle" in text
    assert "out of order" in text
