"""A model that optimized_model_filepath wrote gives the answers of the original, here and in onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ortolan
from formulas import Formula
from support import assert_same, build_model, describe, load, peer, randn


def exported(model, folder):
    options = ortolan.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    ortolan.InferenceSession(model.SerializeToString(), options)
    return onnx.load(options.optimized_model_filepath)


def test_constants_are_folded_and_dead_nodes_dropped(tmp_path):
    graph = Formula(opset=11)
    x = graph.input(randn(3, 4))
    x.Neg()
    model = graph.model(x @ graph.op("Abs", randn(4, 4)).Sqrt())
    saved = exported(model, tmp_path)
    assert ([node.op_type for node in saved.graph.node], saved.opset_import[0].version) == (["MatMul"], 11)
    assert_same(peer(saved, graph.feeds), peer(model, graph.feeds))


@pytest.mark.parametrize("trips", [0, 3])
def test_subgraph_in_a_function_called_twice(tmp_path, trips):
    x = randn(2)
    inputs = [describe("i", np.int64(0)), describe("go", np.True_)]
    nodes = [helper.make_node("Identity", ["go"], ["more"]), helper.make_node("Neg", ["x"], ["row"])]
    body = helper.make_graph(nodes, "body", inputs, [describe("more", np.True_), describe("row", x)])
    loop = helper.make_node("Loop", ["n", ""], ["y"], body=body)
    function = helper.make_function("local", "Rows", ["n", "x"], ["y"], [loop], [helper.make_opsetid("", 21)])
    calls = [helper.make_node("Rows", ["n", name], [f"{name}_rows"], domain="local") for name in "ab"]
    feeds = {"n": np.array(trips), "a": x, "b": 2 * x}
    declared = [describe(*feed) for feed in feeds.items()]
    model = build_model(calls, declared, ["a_rows", "b_rows"], opset=21, opsets={"local": 1}, functions=[function])
    saved, expected = exported(model, tmp_path), [np.tile(-row, (trips, 1)) for row in (x, 2 * x)]
    assert_same(load(saved).run(None, feeds), expected)
    assert_same(peer(saved, feeds), expected)


@pytest.mark.parametrize("element", [TensorProto.INT4, TensorProto.UINT2, TensorProto.FLOAT6E2M3, TensorProto.BFLOAT16])
def test_narrow_constants(tmp_path, element):
    array = np.array([1, 0, 3, 2, 1]).astype(helper.tensor_dtype_to_np_dtype(element))
    saved = exported(build_model([], [], ["y"], {"y": array}), tmp_path)
    assert_same(onnx.numpy_helper.to_array(saved.graph.initializer[0]), array, rtol=0, atol=0)
