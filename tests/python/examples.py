"""Small valid uses of every operator of the standard: its own node tests, and ours where those fall short."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from support import randn


@dataclass(frozen=True)
class Example:
    inputs: list
    attributes: dict
    outputs: int = 1


def full_name(domain, name):
    return f"{domain}:{name}" if domain else name


def as_python(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [as_python(item) for item in value]
    return None if value is None else np.asarray(value)


@cache
def standard_cases(kind):
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind=kind)


def own_examples():
    x, place, words = randn(2, 2), np.array(0), np.array(["1", "2"], object)
    single_words = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    single_words |= {"ngram_counts": [0], "ngram_indexes": [0]}
    table = {"keys_tensor": np.array([1, 2]), "values_tensor": np.float32([2, 1]), "default_tensor": np.float32([0])}
    table = {name: numpy_helper.from_array(array) for name, array in table.items()}
    weights = {"coefficients": [1.0, -2.0]}
    split = {"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0] * 3}
    split |= {"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [1.5, 0.0, 0.0]}
    split |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]}

    def tree(role):
        leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 1], "weights": [1.0, 2.0]}
        return split | {f"{role}_{name}": values for name, values in leaves.items()}

    def body(inputs, outputs):
        nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in outputs]
        ports = ([*map(helper.make_empty_tensor_value_info, names)] for names in (inputs, (n.output[0] for n in nodes)))
        return helper.make_graph(nodes, "body", *ports)

    return [
        ("ConcatFromSequence", Example([[x, x]], {"axis": 0})),
        ("DFT", Example([randn(1, 4, 1), np.array(4)], {})),
        ("DequantizeLinear", Example([np.uint8([1, 2]), np.array(2, np.float32)], {"output_dtype": 1})),
        ("GroupNormalization", Example([randn(1, 2, 3), x[0], x[1]], {"num_groups": 2})),
        ("Loop", Example([np.array(2), np.array(True), x], {"body": body(["trip", "go", "x"], ["go", "x"])})),
        ("MaxRoiPool", Example([randn(1, 2, 6, 6), np.float32([[0, 1, 1, 4, 4]])], {"pooled_shape": [2, 2]})),
        ("Multinomial", Example([x], {"seed": 1.0})),
        ("Optional", Example([x], {})),
        ("RandomNormal", Example([], {"shape": [2]})),
        ("RandomNormalLike", Example([x], {"dtype": 1})),
        ("RandomUniform", Example([], {"shape": [2]})),
        ("RandomUniformLike", Example([x], {"dtype": 1})),
        ("Resize", Example([x, np.float32([1, 2])], {})),
        ("Resize", Example([x, np.float32([]), np.float32([1, 2])], {})),
        ("Scan", Example([x, x], {"body": body(["state", "x"], ["state", "x"]), "num_scan_inputs": 1}, 2)),
        ("SequenceAt", Example([[x], place], {})),
        ("SequenceConstruct", Example([x, x], {})),
        ("SequenceEmpty", Example([], {})),
        ("SequenceErase", Example([[x, x], place], {})),
        ("SequenceLength", Example([[x]], {})),
        ("SequenceMap", Example([[x], x], {"body": body(["x", "other"], ["x"])})),
        ("TfIdfVectorizer", Example([words], {**single_words, "pool_strings": ["1"]})),
        ("ai.onnx.ml:CategoryMapper", Example([np.array([1, 2])], {"cats_int64s": [1], "cats_strings": ["1"]})),
        ("ai.onnx.ml:FeatureVectorizer", Example([x], {"inputdimensions": [2]})),
        ("ai.onnx.ml:Imputer", Example([x], {"imputed_value_floats": [1.0]})),
        ("ai.onnx.ml:Imputer", Example([x], {"imputed_value_int64s": [1]})),
        ("ai.onnx.ml:LabelEncoder", Example([np.array([1, 2])], table)),
        ("ai.onnx.ml:LabelEncoder", Example([words], {"classes_strings": ["1"], "default_int64": -1})),
        ("ai.onnx.ml:LinearClassifier", Example([x], {**weights, "intercepts": [0.5], "classlabels_ints": [0, 1]}, 2)),
        ("ai.onnx.ml:LinearRegressor", Example([x], weights)),
        ("ai.onnx.ml:Normalizer", Example([x], {"norm": "L1"})),
        ("ai.onnx.ml:OneHotEncoder", Example([words], {"cats_strings": ["1", "2"]})),
        ("ai.onnx.ml:OneHotEncoder", Example([x], {"cats_int64s": [1, 2]})),
        (
            "ai.onnx.ml:SVMClassifier",
            Example([x], {"coefficients": [1.0, 2, 3, 5], "rho": [0.5], "classlabels_ints": [0, 1]}, 2),
        ),
        ("ai.onnx.ml:SVMRegressor", Example([x], {**weights, "rho": [0.5]})),
        ("ai.onnx.ml:Scaler", Example([x], {"offset": [1.0], "scale": [2.0]})),
        ("ai.onnx.ml:TreeEnsembleClassifier", Example([x], {**tree("class"), "classlabels_int64s": [0, 1]}, 2)),
        ("ai.onnx.ml:TreeEnsembleRegressor", Example([x], {**tree("target"), "n_targets": 2})),
        ("ai.onnx.ml:ZipMap", Example([x], {"classlabels_int64s": [0, 1]})),
    ]


@cache
def examples():
    """By operator."""
    found = defaultdict(list)
    for op, example in own_examples():
        found[op].append(example)
    for case in standard_cases("node"):
        node, *others = case.model.graph.node
        if others or "_expanded" in case.name:
            continue
        given = dict(zip((port.name for port in case.model.graph.input), as_python(case.data_sets[0][0]), strict=False))
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        example = Example([given.get(name) for name in node.input], attributes, len(node.output))
        found[full_name(node.domain, node.op_type)].append(example)
    return dict(found)
