"""A model that is mostly one matrix, filter, list or forest loads in little more memory than its session takes."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from large_matrices import (
    FORMS,
    convolution,
    dictionaries,
    floats,
    look_up,
    model_of,
    with_lists,
    with_sparse_weights,
)
from load_peaks import check_peak
from support import build_model, describe, randn, single_node
from weight_forms import forest, indexed_forest, node_of, reordered

# How much these grow when they are packed depends on the processor.
LARGEST_SIZES = {"int8 of the full range": 100, "int8 filter of narrow groups": 170}


@pytest.mark.parametrize("form", FORMS)
def test_every_form(form, tmp_path):
    check_peak(model_of(form, 40)[0], tmp_path, (32, LARGEST_SIZES.get(form, 56)))


@pytest.mark.parametrize("form", ["float32", "float16", "int8", "int4 in odd rows"])
def test_weights_in_lists(form, tmp_path):
    check_peak(with_lists(model_of(form, 40)[0]), tmp_path)


def test_sparse_weights(tmp_path):
    check_peak(with_sparse_weights(model_of("float32", 40)[0])[0], tmp_path)


def test_a_table_of_strings(tmp_path):
    nodes, constants, feeds = look_up(np.arange(1300_000).astype(str).astype(object))
    check_peak(build_model(nodes, [describe("ids", feeds["ids"])], ["y"], constants), tmp_path, shared=False)


@pytest.mark.parametrize("op", dictionaries(4))
def test_dictionaries(op, tmp_path):
    inputs, attributes = dictionaries(400_000)[op]
    check_peak(single_node(op, inputs, opsets={"ai.onnx.ml": 3}, **attributes)[0], tmp_path, (32, 64), shared=False)


@pytest.mark.parametrize("lists", [["offset", "scale"], ["imputed_value_floats"]])
def test_a_number_for_each_feature(lists, tmp_path):
    x = floats(1, (10 << 20) // len(lists))
    attributes = {name: (x[0] + place).tolist() for place, name in enumerate(lists)}
    model = node_of(f"ai.onnx.ml:{'Scaler' if 'scale' in lists else 'Imputer'}", ([x], attributes))[0]
    check_peak(model, tmp_path, shared=False)


def test_a_filter_for_winograds_method(tmp_path):
    nodes, constants, _ = convolution(floats(480, 480, 3, 3))
    image = np.broadcast_to(np.float32(0), (1, 480, 128, 128))
    check_peak(build_model(nodes, [describe("x", image)], ["y"], constants), tmp_path)


@pytest.mark.parametrize("targets", [1, 2, 40])
def test_linear_models(targets, tmp_path):
    attributes = {"coefficients": floats(10 << 20).tolist(), "intercepts": [0.0] * targets}
    layer = [randn(1, (10 << 20) // targets)], attributes | {"classlabels_ints": list(range(max(targets, 2)))}
    check_peak(node_of("ai.onnx.ml:LinearClassifier", layer)[0], tmp_path)


@pytest.mark.parametrize("kernel", ["RBF", "POLY"])
def test_support_vectors(kernel, tmp_path):
    attributes = {"support_vectors": floats(40960 * 256).tolist(), "coefficients": floats(40960).tolist()}
    attributes |= {"n_supports": 40960, "rho": [0.5], "kernel_type": kernel}
    check_peak(node_of("ai.onnx.ml:SVMRegressor", ([randn(1, 256)], attributes))[0], tmp_path)


@pytest.mark.parametrize(("trees", "nodes"), [(520, 2047), (7000, 127), (1, 2**20 - 1), (160_000, 3)])
def test_forests(trees, nodes, tmp_path):
    attributes = {"n_targets": 1, **forest("target", trees, nodes)}
    check_peak(node_of("ai.onnx.ml:TreeEnsembleRegressor", ([randn(1, 8)], attributes))[0], tmp_path)


def test_a_forest_whose_lists_are_shuffled(tmp_path):
    attributes = forest("target", 4, 2**18 - 1)
    for prefix in ("nodes_", "target_"):
        keys = np.random.default_rng(0).random(len(attributes[f"{prefix}nodeids"]))
        attributes = reordered(attributes, prefix, keys * np.array(attributes[f"{prefix}nodeids"], bool))
    check_peak(
        node_of("ai.onnx.ml:TreeEnsembleRegressor", ([randn(1, 8)], {"n_targets": 1, **attributes}))[0], tmp_path
    )


def test_a_forest_with_too_many_features_to_bin(tmp_path):
    attributes = {"n_targets": 1, **forest("target", 9000, 127)}
    attributes["nodes_featureids"] = np.random.default_rng(0).integers(0, 100_000, 9000 * 127).tolist()
    check_peak(node_of("ai.onnx.ml:TreeEnsembleRegressor", ([randn(1, 100_000)], attributes))[0], tmp_path)


def test_a_forest_whose_leaves_vote_for_several_classes(tmp_path):
    attributes = forest("class", 2400, 255)
    for name in ("class_treeids", "class_nodeids", "class_weights"):
        attributes[name] = [item for item in attributes[name] for _ in range(3)]
    attributes |= {"class_ids": [0, 1, 2] * len(attributes["class_ids"]), "classlabels_int64s": [0, 1, 2]}
    check_peak(node_of("ai.onnx.ml:TreeEnsembleClassifier", ([randn(1, 8)], attributes))[0], tmp_path)


def test_a_forest_whose_last_tree_alone_votes_for_two_targets(tmp_path):
    attributes = {"n_targets": 2, **forest("target", 400, 2047)}
    attributes["target_ids"][-1] = 1
    check_peak(node_of("ai.onnx.ml:TreeEnsembleRegressor", ([randn(1, 8)], attributes))[0], tmp_path)


@pytest.mark.parametrize(("trees", "splits", "sets"), [(520, 1023, False), (1, 2**19 - 1, False), (360, 1023, True)])
def test_indexed_forests(trees, splits, sets, tmp_path):
    attributes = indexed_forest(trees, splits, sets)
    modes = attributes["nodes_modes"]
    attributes["nodes_modes"] = helper.make_tensor("", modes.data_type, modes.dims, numpy_helper.to_array(modes))
    check_peak(node_of("ai.onnx.ml:TreeEnsemble", ([randn(1, 8)], attributes))[0], tmp_path)
