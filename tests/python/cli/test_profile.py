"""`ortolan profile`."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from cli_support import BRIEFLY, MINILM, PROVIDERS, mistake, network, report_of, saved, text_of
from small_models import WIDTH, loop


def test_a_real_model():
    report = report_of("profile", MINILM, *BRIEFLY, "--dim", "batch=2")
    assert sum(row["share"] for row in report["operators"]) == pytest.approx(1)
    assert sum(row["nodes"] for row in report["operators"]) == len(report["nodes"]) == len(report["timeline"])
    # Six layers, each with four square projections, two wide ones, and attention's two products over 16 tokens.
    products = 2 * 32 * 6 * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * 16 * 384)
    assert sum(row["operations"] for row in report["nodes"]) == pytest.approx(products, rel=0.01)
    assert all(row["kernel"] for row in report["nodes"] if row["operations"])
    made = Counter(entry["fusion"] for entry in report["fusions"])
    assert (made["attention"], made["GELU"], made["layer norm"]) == (6, 6, 13)

    blocks = report["blocks"]
    assert len(blocks) > 20
    for a, b in itertools.combinations(blocks, 2):
        at_once = max(a["start"], b["start"]) + 1e-9 < min(each["start"] + each["seconds"] for each in (a, b))
        overlap = max(a["offset"], b["offset"]) < min(each["offset"] + each["bytes"] for each in (a, b))
        assert not (at_once and overlap)


def test_rates_follow_from_the_work_of_a_node():
    report = report_of("profile", saved(network()), *BRIEFLY, "--dim", "batch=8")
    first, limits = report["nodes"][0], report["limits"]
    assert (first["inputs"], first["outputs"]) == (["float32[8, 64]"], ["float32[8, 256]"])
    assert first["operations"] == 2 * 8 * 64 * 256
    assert first["bytes"] == pytest.approx(4 * (8 * 64 + 64 * 256 + 8 * 256), rel=0.15)
    assert first["share_of_compute_limit"] * limits["gflops"] == pytest.approx(
        first["operations"] / first["seconds"] / 1e9
    )
    assert first["share_of_memory_limit"] * limits["gb_per_second"] == pytest.approx(
        first["bytes"] / first["seconds"] / 1e9
    )
    assert report["near_misses"] == []


def test_says_why_a_near_miss_was_refused():
    text = text_of("profile", saved(network(root_two=1.5)), *BRIEFLY)
    assert "where the formula has" in text.partition("Near miss")[2]
    model = network()
    model.graph.output.add(name="e")
    miss = {"fusion": "GELU", "node": "halve", "reason": 'the result of node "erf" (Erf) is also read elsewhere'}
    assert miss in report_of("profile", saved(model), *BRIEFLY)["near_misses"]


def test_a_loop_is_not_charged_for_its_body():
    np.save("trips.npy", 25_000)
    report = report_of("profile", saved(loop()), *BRIEFLY, "--input", "trips=trips.npy")
    product, outer = (
        next(row for row in report["nodes"] if test(row))
        for test in (lambda row: row["operations"], lambda row: row["op"] == "Loop")
    )
    assert (product["calls"], product["operations"]) == (25_000, 25_000 * 2 * WIDTH * WIDTH)
    assert outer["seconds"] < report["timeline"][0]["seconds"]
    assert report["truncated"]


def test_a_provider_s_region_is_a_step():
    report = report_of("profile", saved(network()), *BRIEFLY, f"--provider={PROVIDERS}:Trigonometry")
    assert [row["provider"] for row in report["nodes"]].count("Trigonometry") == 1


def test_a_failure_leaves_files_as_they_were():
    model = saved(network(), external=True)
    np.save("narrow.npy", np.ones((1, 3), np.float32))
    Path("old.html").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "overwrite" in mistake("profile", model, "--html", model)
    assert "overwrite" in mistake("profile", model, "--html", "weights.bin")
    assert "absent/page.html" in mistake("profile", model, "--html", "absent/page.html")
    assert '"x"' in mistake("profile", model, "--html", "old.html", "--input", "x=narrow.npy")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
