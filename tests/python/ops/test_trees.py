import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from onnx import ModelProto, numpy_helper

import ortolan
from ml_support import check_ml, run_ml
from support import assert_same, load, peer, randn, single_node
from weight_forms import forest, indexed_forest, node_of, reordered

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Few enough that features often equal thresholds.
VALUES = np.float32([-np.inf, -2, -0.5, -0.0, 0, 1e-40, 0.1, 1, 3, np.inf])


def features(rows, dtype=np.float32, seed=0):
    pool = np.append(VALUES, np.nan) if np.issubdtype(dtype, np.floating) else np.arange(-3, 4)
    return np.random.default_rng(seed).choice(pool, (rows, 6)).astype(dtype)


def random_trees(prefix, targets_of, *, trees=9, depth=6, modes=MODES, positive=False, seed=0):
    """Attributes of the older operators. `targets_of(tree)` lists what each leaf of that tree votes for."""
    rng = np.random.default_rng(seed)
    nodes, votes = [], []
    for tree in range(trees):
        levels = [0]
        for node, level in enumerate(levels):
            if level < depth and rng.random() < 0.85:
                split = rng.choice(modes), rng.integers(6), float(rng.choice(VALUES)), rng.integers(2)
                nodes.append((tree, node, *split, len(levels), len(levels) + 1))
                levels.extend([level + 1] * 2)
            else:
                nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                votes += [(tree, node, t, rng.uniform(0 if positive else -1, 1) / trees) for t in targets_of(tree)]
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    attributes = {f"nodes_{name}": [node[i] for node in nodes] for i, name in enumerate(names.split())}
    for i, name in enumerate(["treeids", "nodeids", "ids", "weights"]):
        attributes[f"{prefix}_{name}"] = [vote[i] for vote in votes]
    return attributes


def stump(**changes):
    return {
        "n_targets": 1,
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [10.0, 20.0],
        **changes,
    }


@pytest.mark.parametrize("rows", [1, 13, 700])
@pytest.mark.parametrize("modes", [MODES, *([mode] for mode in MODES)])
def test_branch_modes_with_missing_values(modes, rows):
    check_ml(
        "TreeEnsembleRegressor", [features(rows)], n_targets=1, **random_trees("target", lambda _: [0], modes=modes)
    )


def test_lists_so_long_that_they_are_parsed_late():
    check_ml("TreeEnsembleRegressor", [randn(50, 8)], n_targets=1, **forest("target", trees=9))
    check_ml("TreeEnsembleClassifier", [randn(50, 8)], outputs=2, classlabels_int64s=[0, 1], **forest("class", trees=9))


def scores_of(trees, encode=ModelProto.SerializeToString):
    """Of a forest whose lists are read in several runs."""
    model, feeds = node_of("ai.onnx.ml:TreeEnsembleRegressor", ([randn(70, 8)], {"n_targets": 2, **trees}))
    return ortolan.InferenceSession(encode(model)).run(None, feeds)[0]


@pytest.mark.parametrize("second_vote", [None, 0, -1])
def test_lists_in_any_order_give_the_same_bits(second_vote):
    trees = forest("target", 150, 63)
    if second_vote is not None:
        trees["target_ids"][second_vote] = 1
    expected = scores_of(trees)
    np.testing.assert_allclose(
        expected,
        peer(*node_of("ai.onnx.ml:TreeEnsembleRegressor", ([randn(70, 8)], {"n_targets": 2, **trees})))[0],
        atol=1e-4,
    )
    tree, node = np.array(trees["nodes_treeids"]), np.array(trees["nodes_nodeids"])
    for key in (-tree, node, (tree == 0) & (node == 62), tree == 0):
        np.testing.assert_array_equal(scores_of(reordered(trees, "nodes_", key)), expected)
    tree = np.array(trees["target_treeids"])
    for key in (-tree, tree == 0):
        np.testing.assert_array_equal(scores_of(reordered(trees, "target_", key)), expected)


def test_long_lists_may_be_packed_or_tensors():
    schema = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    for field in next(message for message in schema.message_type if message.name == "AttributeProto").field:
        if field.name in ("ints", "floats"):
            field.options.packed = True
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    packing = message_factory.GetMessageClass(pool.FindMessageTypeByName(ModelProto.DESCRIPTOR.full_name))
    trees = forest("target", 300, 63)
    expected = scores_of(trees)
    packed = scores_of(trees, lambda model: packing.FromString(model.SerializeToString()).SerializeToString())
    np.testing.assert_array_equal(packed, expected)
    for name in ("nodes_values", "target_weights"):
        trees[f"{name}_as_tensor"] = numpy_helper.from_array(np.float32(trees.pop(name)))
    np.testing.assert_array_equal(scores_of(trees), expected)


@pytest.mark.parametrize("size", [2048, 33 * 63, 9449, 9451, 20_000])
@pytest.mark.parametrize("name", ["nodes_modes", "nodes_values", "nodes_missing_value_tracks_true", "target_nodeids"])
def test_long_lists_of_the_wrong_length(name, size):
    trees = forest("target", 150, 63)
    with pytest.raises(Exception, match=f'"{name}" has {size} elements, but needs'):
        scores_of(trees | {name: np.resize(trees.get(name, 0), size).tolist()})


@pytest.mark.parametrize("changed", [{"class_ids": 1}, {"class_weights": -0.001}])
@pytest.mark.parametrize("place", [0, -1])
def test_every_vote_counts_in_a_binary_classifier(changed, place):
    trees = forest("class", 150, 63) | {"classlabels_int64s": [0, 1]}
    trees["class_weights"] = (np.abs(trees["class_weights"]) / 300).tolist()
    for name, value in changed.items():
        trees[name][place] = value
    backwards = reordered(trees, "nodes_", -np.array(trees["nodes_treeids"]))
    models = [node_of("ai.onnx.ml:TreeEnsembleClassifier", ([randn(9, 8)], each)) for each in (trees, backwards)]
    assert_same(*(load(model).run(None, feeds) for model, feeds in models), 0, 0)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets_of", [lambda tree: [tree % 4], lambda tree: [0, 1 + tree % 2, 3]])
@pytest.mark.parametrize("rows", [2, 200])
def test_aggregates(aggregate, targets_of, rows):
    trees = random_trees("target", targets_of) | {"base_values": [1.0, 2.0, 3.0, 4.0]}
    check_ml("TreeEnsembleRegressor", [features(rows)], n_targets=4, aggregate_function=aggregate, **trees)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_many_classes(dtype, transform):
    trees = random_trees("class", lambda _: [0, 1, 2], positive=True) | {"classlabels_strings": ["c", "a", "b", "none"]}
    check_ml("TreeEnsembleClassifier", [features(70, dtype)], 1, outputs=2, post_transform=transform, **trees)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(
    ("voted", "base"), [(0, {}), (0, {"base_values": [0.02]}), (0, {"base_values": [0.02, 0.3]}), (1, {})]
)
def test_binary_classifier_with_votes_for_one_class(transform, positive, voted, base):
    trees = random_trees("class", lambda _: [voted], positive=positive, depth=3) | base

    def with_the_likelier_label(model, feeds):
        """onnxruntime takes votes that are all positive for a probability, even where it transforms them."""
        labels, scores = peer(model, feeds)
        return [labels if voted == 1 and transform == "NONE" else np.array([5, 7])[scores.argmax(1)], scores]

    attributes = {"classlabels_int64s": [5, 7], "post_transform": transform, **trees}
    check_ml("TreeEnsembleClassifier", [features(40)], outputs=2, against=with_the_likelier_label, **attributes)


@pytest.mark.parametrize("transform", ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(("classes", "voted"), [(2, [0]), (2, [1]), (2, [0, 1]), (3, [0, 2]), (3, [0, 1, 2])])
def test_the_label_has_the_highest_probability(transform, positive, classes, voted):
    trees = random_trees("class", lambda _: voted, positive=positive) | {"classlabels_int64s": range(classes)}
    labels, scores = run_ml("TreeEnsembleClassifier", [features(90)], outputs=2, post_transform=transform, **trees)
    np.testing.assert_array_equal(labels, scores.argmax(1))


def test_binary_classifier_with_votes_for_both_classes_names_the_better():
    trees = random_trees("class", lambda _: [0, 1], positive=True)
    labels, scores = run_ml("TreeEnsembleClassifier", [features(40)], outputs=2, classlabels_int64s=[5, 7], **trees)
    assert set(labels) == {5, 7}
    np.testing.assert_array_equal(labels, np.array([5, 7])[scores.argmax(1)])


def test_a_class_without_a_vote_in_a_row_scores_zero():
    trees = {name.replace("target_", "class_"): items for name, items in stump(target_ids=[0, 1]).items()}
    del trees["n_targets"]
    expected = [np.int64([5, 7]), np.float32([[10, 0], [0, 20]])]
    x = np.float32([[-1], [1]])
    check_ml("TreeEnsembleClassifier", [x], outputs=2, against=expected, classlabels_int64s=[5, 7], **trees)


@pytest.mark.parametrize("aggregate", ["SUM", "MIN"])
def test_a_target_without_votes_has_its_base_value(aggregate):
    trees = stump(n_targets=2, base_values=[1.0, 2.0], aggregate_function=aggregate)
    assert run_ml("TreeEnsembleRegressor", [np.float32([1])], **trees)[0].tolist() == [[21, 2]]


def test_probit():
    trees = random_trees("target", lambda _: [0], positive=True)
    check_ml("TreeEnsembleRegressor", [features(30)], n_targets=1, post_transform="PROBIT", atol=1e-3, **trees)


def test_a_row_gives_the_same_bits_in_any_batch():
    x = features(1500)
    trees = random_trees("target", lambda _: [0], trees=21, depth=9)
    session = load(single_node("ai.onnx.ml:TreeEnsembleRegressor", [x], free=True, n_targets=1, **trees)[0])
    [whole] = session.run(None, {"in0": x})
    for rows in (0, 1, 7, 8, 9, 33, 65, 513):
        np.testing.assert_array_equal(session.run(None, {"in0": x[:rows]})[0], whole[:rows], strict=True)


@pytest.mark.parametrize(("dtype", "expected"), [(np.float64, [10, 10, 20]), (np.float32, [20, 20, 20])])
def test_float64_thresholds_are_exact(dtype, expected):
    attributes = stump(nodes_values_as_tensor=numpy_helper.from_array(np.float64([0.1, 0, 0])))
    del attributes["nodes_values"]
    x = np.array([[0.1 - 1e-12], [0.1], [0.1 + 1e-12]], dtype)
    assert run_ml("TreeEnsembleRegressor", [x], **attributes)[0].ravel().tolist() == expected


def test_ids_may_be_any_numbers_in_any_order():
    ids = {"nodes_nodeids": [9, -4, 2], "nodes_truenodeids": [-4, 0, 0], "target_nodeids": [2, -4]}
    assert run_ml("TreeEnsembleRegressor", [np.float32([-1])], **stump(**ids))[0].tolist() == [[20]]


def test_nodes_that_no_root_leads_to_need_no_features():
    unused = {"nodes_treeids": 0, "nodes_nodeids": 3, "nodes_modes": "BRANCH_LT", "nodes_featureids": 9}
    unused |= {"nodes_values": 0.0, "nodes_truenodeids": 3, "nodes_falsenodeids": 1}
    trees = stump(**{name: [*stump()[name], item] for name, item in unused.items()})
    assert run_ml("TreeEnsembleRegressor", [np.float32([-1])], **trees)[0].tolist() == [[10]]


def test_long_lists_have_items_of_every_length():
    trees = forest("target", 150, 63)
    expected = scores_of(trees)
    ids = np.random.default_rng(0).integers(-(2**63), 2**63, 63) >> np.arange(63)
    ids[-7:] = range(1000, 1007)
    for name in ("nodes_nodeids", "nodes_truenodeids", "nodes_falsenodeids", "target_nodeids"):
        trees[name] = ids[trees[name]].tolist()
    np.testing.assert_array_equal(scores_of(trees), expected)
    for length in (15, 16, 200):
        trees["nodes_modes"][5000] = b"x" * length
        with pytest.raises(Exception, match=f'mode is "x{{{min(length, 16)}}}'):
            scores_of(trees)


def indexed(modes, splits, yes, no, weights, dtype=np.float32, **more):
    """Attributes of TreeEnsemble for one feature. A child below 0 is leaf ~child."""
    return {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_modes": numpy_helper.from_array(np.uint8(modes)),
        "nodes_splits": numpy_helper.from_array(np.array(splits, dtype)),
        "nodes_featureids": [0] * len(modes),
        "nodes_truenodeids": [max(child, ~child) for child in yes],
        "nodes_trueleafs": [int(child < 0) for child in yes],
        "nodes_falsenodeids": [max(child, ~child) for child in no],
        "nodes_falseleafs": [int(child < 0) for child in no],
        "leaf_targetids": [0] * len(weights),
        "leaf_weights": numpy_helper.from_array(np.array(weights, dtype)),
        **more,
    }


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("copies", [1, 30])
def test_membership(dtype, copies):
    sets = numpy_helper.from_array(np.array([7, 0, 3, 5, np.nan, 4, np.nan], dtype))
    trees = indexed([6, 6], [0, 0], [~0, ~1], [1, ~2], [1, 2, 3], dtype, membership_values=sets)
    x = np.array([0, 1, 3, 4, 5, 7, 8, np.nan] * copies, dtype)[:, None]
    expected = np.array([1, 3, 1, 2, 1, 1, 3, 2] * copies, dtype)[:, None]
    check_ml("TreeEnsemble", [x], 5, against=[expected], nodes_missing_value_tracks_true=[0, 1], **trees)


def indexed_scores(trees, run=lambda model, feeds: load(model).run(None, feeds)):
    return run(*node_of("ai.onnx.ml:TreeEnsemble", ([np.round(randn(70, 8))], trees)))[0]


def with_leaves_reversed(trees):
    last = len(trees["leaf_targetids"]) - 1
    changed = {
        "leaf_targetids": trees["leaf_targetids"][::-1],
        "leaf_weights": numpy_helper.from_array(numpy_helper.to_array(trees["leaf_weights"])[::-1]),
    }
    for side in ("true", "false"):
        children = np.array(trees[f"nodes_{side}nodeids"])
        changed[f"nodes_{side}nodeids"] = np.where(trees[f"nodes_{side}leafs"], last - children, children).tolist()
    return trees | changed


@pytest.mark.parametrize("sets", [False, True])
@pytest.mark.parametrize("second_target", [None, 0, -1])
def test_indexed_leaves_in_any_order_give_the_same_bits(sets, second_target):
    trees = indexed_forest(300, 31, sets) | {"n_targets": 2}
    if second_target is not None:
        trees["leaf_targetids"][second_target] = 1
    scores = indexed_scores(trees)
    np.testing.assert_allclose(scores, indexed_scores(trees, peer), atol=1e-4)
    np.testing.assert_array_equal(scores, indexed_scores(with_leaves_reversed(trees)))


@pytest.mark.parametrize(
    "change",
    [
        {"tree_roots": lambda roots: roots[::-1]},
        {"tree_roots": lambda roots: [*roots, 0]},
        {"tree_roots": lambda roots: roots[100:200]},
        {"nodes_truenodeids": lambda children: [9000, *children[1:]]},
        {"nodes_truenodeids": lambda children: [*children[:-1], 3]},
    ],
    ids=["roots backwards", "a tree twice", "unused trees", "a shared subtree", "a shared leaf"],
)
def test_indexed_trees_need_not_keep_to_themselves(change):
    trees = indexed_forest(300, 31)
    trees |= {name: changed(trees[name]) for name, changed in change.items()}
    np.testing.assert_allclose(indexed_scores(trees), indexed_scores(trees, peer), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("nodes_featureids", lambda items: items[:-1], "has 9299 elements, but needs 9300"),
        ("nodes_trueleafs", lambda items: items[:2077], "has 2077 elements, but needs 9300"),
        ("leaf_targetids", lambda items: [*items, 0], "has 9601 elements, but needs 9600"),
        ("tree_roots", lambda items: [*items, 2**62], "holds 4611686018427387904"),
        ("nodes_falsenodeids", lambda items: [*items[:-1], -(2**63)], "holds -9223372036854775808"),
        ("nodes_falsenodeids", lambda items: [*items[:30], 2**63 - 1, *items[31:]], "holds 9223372036854775807"),
    ],
)
def test_malformed_long_lists_of_indexed_trees(name, change, message):
    trees = indexed_forest(300, 31)
    with pytest.raises(Exception, match=f'"{name}" {message}'):
        indexed_scores(trees | {name: change(trees[name])})


def test_a_long_chain_of_shared_nodes_is_not_unfolded():
    count = 50_000
    chain = [*range(1, count), ~0]
    trees = indexed([0] * count, np.arange(count), chain, [*chain[:-1], ~1], [1, 2])
    assert run_ml("TreeEnsemble", [np.float32([[0], [1e9]] * 40)], 5, **trees)[0].ravel().tolist() == [1, 2] * 40


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "form a cycle"),
        ({"nodes_truenodeids": [7, 0, 0]}, "tree 0 has no node 7"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has node 1 twice"),
        ({"target_nodeids": [1, 3]}, "tree 0 has no node 3"),
        ({"target_treeids": [0, 5]}, "tree 5 has no node 2"),
        ({"nodes_values": [0.0]}, '"nodes_values" has 1 elements, but needs 3'),
        ({"nodes_featureids": [-1, 0, 0]}, '"nodes_featureids" holds -1'),
        ({"nodes_featureids": [2, 0, 0]}, "needs at least 3 features"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, 'mode is "BRANCH"'),
        ({"target_ids": [0, 1]}, '"target_ids" holds 1, which is outside 0..0'),
        ({"base_values": [1.0, 2.0]}, "2 base values for 1 targets"),
        ({"n_targets": -1}, "number of targets is -1"),
    ],
)
def test_malformed_trees(changes, message):
    with pytest.raises(Exception, match=message):
        run_ml("TreeEnsembleRegressor", [np.zeros((1, 2), np.float32)], **stump(**changes))


@pytest.mark.parametrize(
    ("trees", "message"),
    [
        (indexed([0], [0], [~0], [~1], [1]), '"nodes_falsenodeids" holds 1'),
        (indexed([0], [0], [0], [~0], [1]), "form a cycle"),
        (indexed([7], [0], [~0], [~0], [1]), '"nodes_modes" holds 7'),
        (indexed([6], [0], [~0], [~0], [1]), "has no set for node 0"),
        (indexed([0], [0], [~0], [~0], [1], tree_roots=[1]), '"tree_roots" holds 1'),
    ],
)
def test_malformed_indexed_trees(trees, message):
    with pytest.raises(Exception, match=message):
        run_ml("TreeEnsemble", [np.zeros((1, 1), np.float32)], 5, **trees)
