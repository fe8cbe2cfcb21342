"""Who gets which node, and the copies between them, with the sample plug-in."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from onnx.helper import make_node as node

import ortolan
from provider_support import CPU, SAMPLE, Nested, X, in_a_row, load_on, regions_of
from small_models import tensor
from support import assert_same, build_model, load, randn, reference

pytestmark = pytest.mark.usefixtures("sample")


def check(model, feeds=None, providers=(SAMPLE,)):
    feeds = feeds or {"x": X}
    session = load_on(model, *providers)
    assert_same(session.run(None, feeds), load(model).run(None, feeds))
    return session


def test_it_is_listed_and_used_only_when_named():
    assert ortolan.get_available_providers()[0] == ortolan.get_all_providers()[0] == SAMPLE
    assert [each.device.device_id for each in ortolan.get_ep_devices() if each.ep_name == SAMPLE] == [0, 1]
    assert load(in_a_row("Neg")).get_providers() == [CPU]
    assert check(in_a_row("Neg")).get_providers() == [SAMPLE, CPU]


def test_a_whole_model_is_one_region_with_one_copy_each_way(calls):
    session = check(in_a_row("Neg", "Relu", "Add", "Mul"))
    assert regions_of(session) == [0] * 4
    calls()
    session.run(None, {"x": X})
    assert [call for call in calls() if call in ("copy", "run")] == ["copy", "run", "copy"]


def test_a_value_is_copied_once_for_all_its_readers_and_then_freed(calls):
    session = check(in_a_row("Mul", "Sin", "Add", "Cos", "Sub"))
    assert regions_of(session) == [0, None, 1, None, 2]
    calls()
    session.run(None, {"x": X})
    seen = calls()
    assert (seen.count("copy"), seen.count("allocate"), seen.count("free")) == (6, 6, 6)


def test_outputs_that_the_provider_puts_on_the_host_need_no_copy(calls):
    session = check(in_a_row("Neg", "Sin"), providers=[(SAMPLE, {"host_outputs": 1})])
    calls()
    session.run(None, {"x": X})
    assert calls().count("copy") == 1


def test_the_report_tells_who_declined_and_why():
    nodes = [
        node("Neg", ["x"], ["a"], name="taken"),
        node("Sin", ["a"], ["b"], name="lacking"),
        node("Cast", ["b"], ["c"], to=TensorProto.DOUBLE),
        node("Neg", ["c"], ["d"], name="wide"),
        node("Cast", ["d"], ["y"], name="text", to=TensorProto.STRING),
    ]
    second = Nested(lambda each: each.op_type == "Sin" or "no sine")
    session = check(build_model(nodes, [tensor("x", [3, 4])], ["y"]), providers=[SAMPLE, second])
    taken, lacking, _, wide, text = session.get_provider_report()
    assert taken == ('node "taken" (Neg)', "Neg", SAMPLE, 0, {})
    assert lacking == ('node "lacking" (Sin)', "Sin", "Nested", 1, {SAMPLE: "it has no Sin"})
    assert wide[2:] == (CPU, None, {SAMPLE: "it computes only in float32", "Nested": "no sine"})
    assert text.declined[SAMPLE] == '"y" is of string, which only the CPU can hold'
    groups = [(each.ep_name, each.get_nodes()[0].name) for each in session.get_provider_graph_assignment_info()]
    assert groups == [(SAMPLE, "taken"), ("Nested", "lacking"), (CPU, "")]


def test_the_order_decides():
    model = in_a_row("Neg")
    for providers in ([SAMPLE, Nested()], [Nested(), SAMPLE], [CPU, SAMPLE]):
        session = check(model, providers=providers)
        assert session.get_provider_report()[0].provider == session.get_providers()[0]
        assert session.get_providers()[0] == getattr(providers[0], "name", providers[0])


def test_branches_share_a_region_unless_that_makes_a_cycle():
    nodes = [node("Neg", ["x"], ["a"]), node("Sin", ["a"], ["b"]), node("Relu", ["x"], ["c"]), node("Add", "bc", "y")]
    assert regions_of(check(build_model(nodes, [tensor("x", [3, 4])], ["y"]))) == [0, None, 0, 1]


def test_the_cpu_reads_a_shape_without_a_copy(calls):
    nodes = [node("Neg", ["x"], ["a"]), node("Shape", ["a"], ["y"]), node("Size", ["a"], ["z"])]
    session = check(build_model(nodes, [tensor("x", None)], ["y", "z"]))
    calls()
    session.run(None, {"x": X})
    assert calls().count("copy") == 1


@pytest.mark.parametrize("width", [4, 4000])
def test_constants_small_and_large(width):
    nodes = [node("Mul", ["x", "w"], ["a"]), node("Sin", ["a"], ["b"]), node("Sub", ["w", "b"], ["y"])]
    check(build_model(nodes, [tensor("x", [None, width])], ["y", "w"], {"w": randn(width)}), {"x": randn(2, width)})


def test_an_initializer_that_is_an_input_too():
    model = build_model([node("Add", "xw", "y")], [tensor("x", [3, 4]), tensor("w", [4])], ["y"], {"w": randn(4)})
    for feeds in ({"x": X}, {"x": X, "w": X[0]}):
        check(model, feeds)


@pytest.mark.parametrize("x", [X, X[:0], X[::-1], np.ones((100, 8), np.float32)[:, ::2]], ids=lambda x: str(x.strides))
def test_any_size_and_strides(x):
    nodes = [node("Transpose", ["x"], ["a"]), node("Neg", ["a"], ["b"]), node("Sin", ["b"], ["y"])]
    check(build_model(nodes, [tensor("x", [None, 4])], ["y", "b", "x"]), {"x": x})


def test_a_convolutions_layout_does_not_reach_the_device():
    nodes = [node("Conv", "xw", "a"), node("Neg", "a", "b"), node("Conv", "bw", "y")]
    check(build_model(nodes, [tensor("x", [1, 8, 9, 9])], ["y"], {"w": randn(8, 8, 3, 3)}), {"x": randn(1, 8, 9, 9)})


@pytest.mark.parametrize("condition", [True, False])
def test_branches_of_an_if(condition):
    def branch(op):
        return helper.make_graph([node(op, ["a"], [op])], op, [], [tensor(op)])

    choice = node("If", ["condition"], ["b"], then_branch=branch("Relu"), else_branch=branch("Sin"))
    nodes = [node("Neg", "x", "a"), choice, node("Mul", "bx", "y"), node("Cos", "b", "z")]
    model = build_model(nodes, [tensor("x", [3, 4]), tensor("condition", [], TensorProto.BOOL)], ["y", "z", "b"])
    report = check(model, {"x": X, "condition": np.array(condition)}).get_provider_report()
    assert {row.op for row in report if row.provider == SAMPLE} == {"Neg", "Relu", "Mul"}


@pytest.mark.parametrize("trips", [0, 3])
def test_the_body_of_a_loop(trips):
    flag = TensorProto.BOOL
    body = helper.make_graph(
        [node("Identity", ["go"], ["on"]), node("Add", ["state", "a"], ["next"]), node("Relu", ["a"], ["row"])],
        "body",
        [tensor("i", [], TensorProto.INT64), tensor("go", [], flag), tensor("state", [3, 4])],
        [tensor("on", [], flag), tensor("next", [3, 4]), tensor("row", [3, 4])],
    )
    nodes = [node("Neg", "x", "a"), node("Loop", ["trips", "", "a"], ["y", "rows"], body=body)]
    model = build_model(nodes, [tensor("x", [3, 4]), tensor("trips", [], TensorProto.INT64)], ["y", "rows"])
    report = check(model, {"x": X, "trips": np.array(trips)}).get_provider_report()
    assert {row.op for row in report if row.provider == SAMPLE} == {"Neg", "Add", "Relu"}


def test_a_sequence_and_a_custom_operator_get_host_tensors():
    ortolan.custom_op("test", "Twice")(lambda x: 2 * x)
    nodes = [node("Neg", "x", "a"), node("Twice", "a", "b", domain="test"), node("SequenceConstruct", "ab", "y")]
    check(build_model(nodes, [tensor("x", [3, 4])], ["y"], opsets={"test": 1}))


def test_random_graphs_among_three_providers():
    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.data())
    def same_as_the_reference(data):
        names, nodes = ["x", "w"], []
        ops = st.sampled_from(["Add", "Sub", "Mul", "Max", "Neg", "Relu", "Sin", "Cos", "Identity"])
        for index, op in enumerate(data.draw(st.lists(ops, min_size=1, max_size=10))):
            inputs = [data.draw(st.sampled_from(names)) for _ in range(2 if op in ("Add", "Sub", "Mul", "Max") else 1)]
            nodes.append(node(op, inputs, [f"t{index}"]))
            names.append(f"t{index}")
        outputs = data.draw(st.lists(st.sampled_from(names), min_size=1, max_size=4, unique=True))
        model = build_model(nodes, [tensor("x", [None, 4])], outputs, {"w": randn(4)})
        providers = data.draw(st.permutations([SAMPLE, Nested(lambda each: each.op_type in ("Sin", "Max", "Mul"))]))
        options = ortolan.SessionOptions(graph_optimization_level=data.draw(st.sampled_from([99, 0])))
        session = ortolan.InferenceSession(model, options, providers, enable_fallback=0)
        assert_same(session.run(None, {"x": X / 4}), reference(model, {"x": X / 4}))

    same_as_the_reference()


def test_threads_share_a_session():
    session = load_on(in_a_row("Mul", "Abs", "Add"), SAMPLE)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: session.run(None, {"x": X + i})[0], range(200)))
    assert_same(results, [(X + i) ** 2 + X + i for i in range(200)])


def test_the_choice_survives_a_pickle_and_can_be_changed():
    session = load_on(in_a_row("Neg"), (SAMPLE, {"device_id": 1}))
    for twin in (pickle.loads(pickle.dumps(session)), copy.copy(session)):
        assert twin.get_provider_options() == {SAMPLE: {"device_id": "1"}, CPU: {}}
        assert_same(twin.run(None, {"x": X}), [-X])
    session.set_providers([CPU])
    assert regions_of(session) == [None]


def test_the_profile_and_the_optimised_model(tmp_path):
    options = ortolan.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.add_provider_for_devices([each for each in ortolan.get_ep_devices() if each.ep_name == SAMPLE][1:], {})
    session = ortolan.InferenceSession(in_a_row("Neg", "Sin"), options)
    session.run(None, {"x": X})
    with open(session.end_profiling()) as file:
        steps = [event["args"] for event in json.load(file) if event["cat"] == "Node"]
    assert [step["provider"] for step in steps if step["op_name"].endswith(("Region", "Sin"))] == [SAMPLE, CPU]
    assert [each.op_type for each in onnx.load(tmp_path / "saved.onnx").graph.node] == ["Neg", "Sin"]
    assert "ToDevice" in ortolan.describe_graph(in_a_row("Neg"), options)
