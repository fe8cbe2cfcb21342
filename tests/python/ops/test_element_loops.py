"""Elementwise nodes become loops. With the config entry ortolan.training, nodes are also ordered for memory."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import ortolan
from support import build_model, describe, load, randn

UNARY = ["Neg", "Abs", "Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "Sqrt", "Sign", "Reciprocal"]
BINARY = ["Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu", "Mod"]
TESTS = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
UNFUSED = ortolan.GraphOptimizationLevel.ORT_ENABLE_EXTENDED


def for_training():
    options = ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.training", "1")
    return options


def model_of(nodes, feeds, outputs, free=False, constants=None):
    return build_model(nodes, [describe(name, value, free) for name, value in feeds.items()], outputs, constants)


def steps(model, options):
    return re.findall(r"= ([\w:]+)\(", ortolan.describe_graph(model.SerializeToString(), options))


def check_same_bits(model, feeds):
    copies = {name: value.copy() for name, value in feeds.items()}
    results = ortolan.InferenceSession(model.SerializeToString(), for_training()).run(None, copies)
    np.testing.assert_equal(copies, feeds)
    for actual, expected in zip(results, load(model, UNFUSED).run(None, feeds), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def random_graph(random):
    shape = [int(size) for size in random.choice([1, 2, 5, 17, 40], 3)]
    nodes, feeds, floats, truths = [], {}, [], []

    def add(op, inputs, kind, **attributes):
        nodes.append(make_node(op, inputs, [f"v{len(nodes)}"], **attributes))
        kind.append(nodes[-1].output[0])

    def pick(kind):
        return kind[-min(len(kind), random.geometric(0.3))]

    for index in range(6):
        own, order = [size if index < 2 or random.random() < 0.6 else 1 for size in shape], random.permutation(3)
        value = np.round(randn(*np.array(own)[np.argsort(order)], seed=index), 1)
        feeds[f"in{index}"] = value > 0 if index % 3 == 2 else value
        add("Transpose", [f"in{index}"], truths if index % 3 == 2 else floats, perm=order.tolist())
    for _ in range(random.integers(2, 80)):
        op, kinds, result, attributes = [
            (random.choice(UNARY), [floats], floats, {}),
            *[(random.choice(BINARY), [floats, floats], floats, {})] * 3,
            (random.choice(BINARY), [floats, ["two"]], floats, {}),
            (random.choice(TESTS), [floats, floats], truths, {}),
            (random.choice(["And", "Or", "Xor", "Equal"]), [truths, truths], truths, {}),
            ("Not", [truths], truths, {}),
            ("Where", [truths, floats, floats], floats, {}),
            ("Cast", [truths], floats, {"to": 1}),
            ("Pow", [floats, ["two"]], floats, {}),
            ("Clip", [floats, ["half"], ["two"]], floats, {}),
            ("Trilu", [floats], floats, {}),
        ][random.integers(13)]
        add(str(op), [pick(kind) for kind in kinds], result, **attributes)
    outputs = sorted({floats[-1], *(pick(kind) for kind in [floats, floats, floats, truths])})
    return nodes, feeds, outputs


@pytest.mark.parametrize("free", [False, True])
def test_random_graphs_give_the_same_bits(free):
    loops = 0
    for seed in range(60):
        nodes, feeds, outputs = random_graph(np.random.default_rng(seed))
        model = model_of(nodes, feeds, outputs, free, {"two": np.float32(2), "half": np.float32(0.5)})
        check_same_bits(model, feeds)
        loops += steps(model, for_training()).count("cpu:ElementLoop")
    assert loops > 60


def test_an_optimiser_step_is_one_loop():
    nodes = [
        make_node("Mul", ["gradient", "gradient"], ["square"]),
        make_node("Add", ["sum", "square"], ["new_sum"]),
        make_node("Sqrt", ["new_sum"], ["root"]),
        make_node("Mul", ["gradient", "rate"], ["scaled"]),
        make_node("Div", ["scaled", "root"], ["step"]),
        make_node("Sub", ["weights", "step"], ["new_weights"]),
    ]
    feeds = {name: np.abs(randn(90, 999, seed=i)) for i, name in enumerate(["gradient", "sum", "weights"])}
    feeds["rate"] = np.array(0.1, np.float32)
    model = model_of(nodes, feeds, ["new_sum", "new_weights"])
    assert steps(model, for_training()) == ["cpu:ElementLoop"]
    check_same_bits(model, feeds)


def test_what_frees_memory_runs_early_and_large_outputs_come_last():
    nodes = [
        make_node("MatMul", ["column", "row"], ["outer"]),
        make_node("Exp", ["square"], ["large"]),
        make_node("Softmax", ["square"], ["other"]),
        make_node("Concat", ["other", "square"], ["larger"], axis=0),
        make_node("ReduceMax", ["larger"], ["most"]),
        make_node("ArgMax", ["large"], ["place"]),
    ]
    feeds = {"column": randn(1, 200, 1), "row": randn(1, 1, 200), "square": randn(90, 90)}
    model = model_of(nodes, feeds, ["outer", "most", "place"])
    assert steps(model, for_training()) == ["Exp", "ArgMax", "Softmax", "Concat", "ReduceMax", "MatMul"]
    check_same_bits(model, feeds)
