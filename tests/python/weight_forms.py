"""Single nodes with large weights."""

import numpy as np
from onnx import numpy_helper

from support import Const, randn, single_node


def node_of(op, layer=None):
    """The model and the feeds of a layer, by default from LAYERS. Lists are filled at once: onnx's helper is slow."""
    inputs, attributes = layer or LAYERS[op]()
    long = {name: value for name, value in attributes.items() if isinstance(value, list) and len(value) > 100}
    starts = {name: value[:1] for name, value in long.items()}
    outputs, opsets = (2 if op.endswith("Classifier") else 1), {"ai.onnx.ml": 5 if op.endswith("Ensemble") else 3}
    model, feeds = single_node(op, inputs, outputs=outputs, opset=21, opsets=opsets, **attributes | starts)
    for attribute in model.graph.node[0].attribute:
        rest = long.get(attribute.name, [])[1:]
        (attribute.floats or attribute.ints or attribute.strings).extend(rest)
    return model, feeds


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8).view(dtype)


def forest(votes, trees=110, nodes=2047):
    """Complete trees, in the attributes of the older operators."""
    rng = np.random.default_rng(0)
    tree, node = np.divmod(np.arange(trees * nodes), nodes)
    leaf = node >= nodes // 2
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_featureids": rng.integers(0, 8, node.size),
        "nodes_values": rng.normal(size=node.size),
        "nodes_truenodeids": np.where(leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * node + 2),
        f"{votes}_treeids": tree[leaf],
        f"{votes}_nodeids": node[leaf],
        f"{votes}_ids": 0 * node[leaf],
        f"{votes}_weights": rng.normal(size=leaf.sum()),
    }
    return {name: values.tolist() for name, values in lists.items()}


def reordered(trees, prefix, key):
    order = np.argsort(key, kind="stable")
    return trees | {name: np.array(items)[order].tolist() for name, items in trees.items() if name.startswith(prefix)}


def indexed_forest(trees=110, splits=1023, sets=False):
    """Complete trees, in the attributes of TreeEnsemble. With `sets`, every seventh split asks for a member of one."""
    rng = np.random.default_rng(0)
    tree, node = np.divmod(np.arange(trees * splits), splits)
    leaves, is_set = trees * (splits + 1), sets & (np.arange(node.size) % 7 == 3)
    lists = {
        "tree_roots": np.arange(trees) * splits,
        "nodes_featureids": rng.integers(0, 8, node.size),
        "leaf_targetids": np.zeros(leaves, int),
    }
    for side, child in (("true", 2 * node + 1), ("false", 2 * node + 2)):
        lists[f"nodes_{side}leafs"] = (child >= splits).astype(int)
        lists[f"nodes_{side}nodeids"] = tree * splits + child + (child >= splits) * (tree - splits)
    tensors = {
        "nodes_modes": np.where(is_set, 6, 0).astype(np.uint8),
        "nodes_splits": rng.normal(size=node.size).astype(np.float32),
        "leaf_weights": rng.normal(size=leaves).astype(np.float32),
    }
    if sets:
        members = rng.integers(-2, 0, (is_set.sum(), 3)) + np.array([0, 2, np.nan])
        tensors["membership_values"] = members.astype(np.float32).ravel()
    attributes = {name: numpy_helper.from_array(values) for name, values in tensors.items()}
    return {"n_targets": 1} | attributes | {name: values.tolist() for name, values in lists.items()}


# A node for each form of weights, which take 8 MiB.
LAYERS = {
    "Gather": lambda: ([Const(randn(2048, 1024)), np.array([3])], {}),
    "MatMul": lambda: ([randn(1, 2048), Const(randn(2048, 1024))], {}),
    "Conv": lambda: ([randn(1, 2048, 2, 2), Const(randn(1024, 2048, 1, 1))], {}),
    "ai.onnx:Conv": lambda: ([randn(1, 256, 2, 2), Const(randn(8192, 256, 1, 1))], {}),  # A shallow one.
    "ConvTranspose": lambda: ([randn(1, 1024, 2, 2), Const(randn(1024, 512, 2, 2))], {}),
    "LSTM": lambda: ([randn(2, 1, 512), Const(randn(1, 2048, 512)), Const(randn(1, 2048, 512, seed=1))], {}),
    "GRU": lambda: (
        [randn(2, 1, 64), Const(randn(2, 1728, 64)), Const(randn(2, 1728, 576))],
        {"direction": "bidirectional"},
    ),
    "MatMulInteger": lambda: ([codes(1, 4096), Const(codes(4096, 2048, dtype=np.int8))], {}),
    "com.microsoft:MatMulNBits": lambda: (
        [randn(1, 4096), Const(codes(4096, 32, 64)), Const(randn(4096, 32))],
        {"K": 4096, "N": 4096, "bits": 4, "block_size": 128},
    ),
    "ai.onnx.ml:TreeEnsembleRegressor": lambda: ([randn(40, 8)], {"n_targets": 1, **forest("target")}),
    "ai.onnx.ml:TreeEnsembleClassifier": lambda: ([randn(40, 8)], {"classlabels_int64s": [4, 7], **forest("class")}),
    "ai.onnx.ml:TreeEnsemble": lambda: ([randn(40, 8)], indexed_forest()),
    "ai.onnx.ml:LinearClassifier": lambda: (
        [randn(2, 1 << 16)],
        {"coefficients": randn(32 << 16).tolist(), "intercepts": [0.0] * 32, "classlabels_ints": list(range(32))},
    ),
    "ai.onnx.ml:SVMRegressor": lambda: (
        [randn(2, 256)],
        {"support_vectors": randn(8192 * 256).tolist(), "coefficients": randn(8192).tolist(), "n_supports": 8192}
        | {"rho": [0.5], "kernel_type": "RBF", "kernel_params": [0.001, 0.0, 3.0]},
    ),
}
