"""A run computes only the nodes that its requested outputs need."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import ortolan
from support import assert_same, build_model, describe, load, randn

FEEDS = {"x": randn(4), "index": np.array([9])}


def with_a_failing_branch():
    nodes = [make_node("Neg", ["x"], ["early"]), make_node("Gather", ["early", "index"], ["late"])]
    return build_model(nodes, [describe(name, value) for name, value in FEEDS.items()], ["early", "late"])


def bound(session, names, feeds):
    binding = session.io_binding()
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    for name in names:
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize("run", [ortolan.InferenceSession.run, bound])
def test_a_node_that_is_not_needed_does_not_run(run):
    session = load(with_a_failing_branch())
    assert_same(run(session, ["early"], FEEDS), [-FEEDS["x"]], 0, 0)
    with pytest.raises(ortolan.Error, match="index 9"):
        run(session, ["late"], FEEDS)
    # As in onnxruntime.
    with pytest.raises(ortolan.InvalidArgument, match="missing"):
        run(session, ["early"], {"x": FEEDS["x"]})


def test_fusion_does_not_tie_an_output_to_the_operands_of_a_later_one():
    nodes = [
        make_node("Gather", ["x", "index"], ["failing"]),
        make_node("Tanh", ["x"], ["early"]),
        make_node("Mul", ["early", "failing"], ["late"]),
    ]
    session = load(build_model(nodes, [describe(name, value) for name, value in FEEDS.items()], ["early", "late"]))
    assert_same(session.run(["early"], FEEDS), [np.tanh(FEEDS["x"])])


def test_a_profile_lists_only_the_needed_nodes(tmp_path):
    options = ortolan.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    session = ortolan.InferenceSession(with_a_failing_branch().SerializeToString(), options)
    session.run(["early"], FEEDS)
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["args"]["op_name"] for event in events if event["cat"] == "Node"] == ["Neg"]


@pytest.mark.parametrize("seed", range(8))
def test_every_set_of_outputs_gives_what_the_whole_run_does(seed):
    """Nodes work in place, give views, have several results and read a value twice. Sets outnumber the plans."""
    choose, names, nodes = random.Random(seed), ["x", "constant"], []
    for number in range(16):
        a, b, name = choose.choice(names[-5:]), choose.choice(names), f"v{number}"
        op = choose.choice(["Neg", "Tanh", "Transpose", "Add", "Mul", "Split"])
        if op == "Split":
            nodes.append(make_node("Concat", [a, b], [f"{name}_both"], axis=0))
            nodes.append(make_node(op, [f"{name}_both"], [name, f"{name}_rest"], num_outputs=2))
        else:
            nodes.append(make_node(op, [a, b] if op in ("Add", "Mul") else [a], [name]))
        names += nodes[-1].output
    outputs, feeds = choose.sample(names, 6), {"x": randn(4, 4)}
    session = load(build_model(nodes, [describe("x", feeds["x"])], outputs, {"constant": randn(4, 4, seed=1)}))
    whole = dict(zip(outputs, session.run(None, feeds), strict=True))

    def check(wanted):
        assert_same(session.run(wanted, feeds), [whole[name] for name in wanted], 0, 0)

    sets = [[*some, some[0]] for count in range(1, 6) for some in itertools.combinations(outputs, count)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, 2 * sets))
