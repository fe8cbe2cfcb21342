"""A row's bits depend neither on the rows beside it nor on the number of threads."""

import numpy as np
import pytest

import ortolan
from formulas import Formula
from ml_support import OPSET
from support import Const, randn, single_node

LEVELS = ortolan.GraphOptimizationLevel
each_level = pytest.mark.parametrize("level", [LEVELS.ORT_ENABLE_ALL, LEVELS.ORT_DISABLE_ALL], ids=["all", "none"])


def check(model, feeds, level=LEVELS.ORT_ENABLE_ALL, axes=None, output_axis=0):
    """`axes` has the axis of the rows in each input that has them. By default that is the first of the first."""
    axes = axes or {next(iter(feeds)): 0}
    count = next(feeds[name].shape[axis] for name, axis in axes.items())
    whole = None
    for threads in (1, 2, 7):
        options = ortolan.SessionOptions(intra_op_num_threads=threads, graph_optimization_level=level)
        session = ortolan.InferenceSession(model.SerializeToString(), options)
        for size in sorted({count, *(size for size in (1, 2, 3, 7, 13, 33) if size < count)}, reverse=True):
            rows = np.arange(count - size, count)
            part = feeds | {name: feeds[name].take(rows, axis) for name, axis in axes.items()}
            y = session.run(None, part)[-1]
            whole = y if whole is None else whole
            np.testing.assert_array_equal(y, whole.take(rows, output_axis), f"{size} rows on {threads} threads")
    assert np.isfinite(whole).all()


def check_formula(formula, x, *others, level=LEVELS.ORT_ENABLE_ALL, axis=0, output_axis=0):
    graph = Formula(x.dtype)
    shape = [None if index == axis else size for index, size in enumerate(x.shape)]
    y = formula(graph.input(x, shape), *map(graph.input, others))
    check(graph.model(y), graph.feeds, level, {"x0": axis}, output_axis)


@each_level
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("depth", "columns"), [(40, 48), (200, 1), (1100, 2), (1100, 5), (1100, 150), (256, 256)])
def test_products(level, dtype, constant, depth, columns):
    x, bias = randn(200, depth, dtype=dtype), randn(columns, dtype=dtype)
    for transposed in (0, 1):
        weights = randn(*((columns, depth) if transposed else (depth, columns)), dtype=dtype)
        given = [] if constant else [weights]
        check_formula(lambda x, w=weights, t=transposed: x.Gemm(w, bias, transB=t).Relu(), x, *given, level=level)
    check_formula(lambda x, w=weights: x.Gemm(w, transA=1, transB=1), x.T.copy(), *given, level=level, axis=1)


@pytest.mark.parametrize("accuracy", [0, 4])
@each_level
def test_low_bit_products(level, accuracy):
    codes = np.random.default_rng(0).integers(0, 256, (72, 36, 16), np.uint8)
    inputs = [randn(50, 1152), Const(codes), Const(randn(72 * 36))]
    sizes = {"K": 1152, "N": 72, "bits": 4, "block_size": 32, "accuracy_level": accuracy}
    check(*single_node("com.microsoft:MatMulNBits", inputs, free=True, **sizes), level)


def test_experts_that_get_more_or_fewer_tokens():
    choices = np.random.default_rng(0).integers(0, 4, (40, 2))
    inputs = [randn(40, 160), Const(randn(4, 160, 96)), choices]
    check(*single_node("GroupedMatMul", inputs, free=True), axes={"in0": 0, "in2": 0})


@each_level
@pytest.mark.parametrize("accuracy", [None, 0, 4])
def test_mixtures_of_experts(level, accuracy):
    inputs, settings = [randn(40, 160), randn(40, 4)], {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1}
    for columns, depth in [(192, 160), (160, 96)]:
        codes = np.random.default_rng(0).integers(0, 256, (4, columns, depth // 2), np.uint8)
        weights = [randn(4, columns, depth)] if accuracy is None else [codes, randn(4, columns, depth // 32)]
        inputs += map(Const, [*weights, randn(4, columns)])
    if accuracy is not None:
        settings |= {"block_size": 32, "accuracy_level": accuracy}
    op = "com.microsoft:MoE" if accuracy is None else "com.microsoft:QMoE"
    check(*single_node(op, inputs, free=True, **settings), level, axes={"in0": 0, "in1": 0})


@each_level
def test_bnb4_products(level):
    inputs = [randn(50, 1152), Const(np.random.default_rng(0).integers(0, 256, 72 * 576, np.uint8)), Const(randn(1296))]
    check(*single_node("com.microsoft:MatMulBnb4", inputs, free=True, K=1152, N=72, block_size=64, quant_type=1), level)


@pytest.mark.parametrize(("heads", "key_heads", "queries"), [(2, 2, 1), (6, 2, 1), (1, 1, 40)])
@pytest.mark.parametrize("keys", [50, 900])
def test_attention_in_any_batch(heads, key_heads, queries, keys):
    inputs = [randn(4, heads, queries, 64), randn(4, key_heads, keys, 64), randn(4, key_heads, keys, 64, seed=1)]
    check(*single_node("Attention", inputs, free=True), axes={"in0": 0, "in1": 0, "in2": 0})


@each_level
def test_attention_beside_any_number_of_queries(level):
    def attention(query, key, value, mask):
        return (query @ key.Transpose(perm=[0, 1, 3, 2]) * 0.2 + mask).Softmax() @ value

    inputs = randn(1, 2, 70, 40), randn(1, 2, 300, 40), randn(1, 2, 300, 24), randn(300)
    check_formula(attention, *inputs, level=level, axis=2, output_axis=2)


@pytest.mark.parametrize("length", [5, 100, 700, 20_000])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.Softmax(),
        lambda x: x.LogSoftmax(axis=1),
        lambda x: x.LayerNormalization(np.ones(1, np.float32)),
        lambda x: x / ((x * x).ReduceMean([-1]) + 1e-5).Sqrt(),
        lambda x: x.InstanceNormalization(randn(3), randn(3)),
        lambda x: x.GroupNormalization(randn(3), randn(3), num_groups=1),
        lambda x: x.LpNormalization(),
        lambda x: x.ReduceSum([2]),
        lambda x: x.ReduceMean([1, 2]),
        lambda x: x.Transpose(perm=[0, 2, 1]).ReduceL2([1]),
        lambda x: x.ReduceLogSumExp([2]),
        lambda x: x.GlobalAveragePool(),
        lambda x: x.CumSum(np.array(2)),
        lambda x: x.Einsum(x, equation="bcd,bcd->bc"),
        lambda x: x.Unsqueeze([3]).DFT(None, np.array(2)),
    ],
)
def test_norms_and_reductions(formula, length):
    check_formula(formula, randn(9 if length > 1000 else 40, 3, length))


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceL2", "ReduceLogSumExp"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions_over_time_that_comes_before_the_batch(op, dtype):
    check_formula(lambda x: getattr(x, op)([0]), randn(700, 40, 4, dtype=dtype), axis=1, output_axis=1)


@each_level
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.Conv(randn(32, 32, 3, 3), pads=[1] * 4),
        lambda x: x.Conv(randn(40, 32, 5, 5), randn(40), strides=[2, 2]),
        lambda x: x.Conv(randn(2, 32, 1, 1)),
        lambda x: x.Conv(randn(32, 1, 3, 3), group=32, pads=[1] * 4),
        lambda x: x.Conv(randn(32, 4, 2, 3), group=8),
        lambda x: x.Conv(randn(96, 32, 1, 1)).Relu().Conv(randn(96, 1, 5, 5), group=96).Conv(randn(8, 96, 1, 1)),
        lambda x: x.ConvTranspose(randn(32, 20, 4, 4), randn(20), strides=[2, 2]),
        lambda x: x.ConvTranspose(randn(32, 1, 3, 3), group=32),
        lambda x: x.AveragePool(kernel_shape=[3, 3], pads=[1] * 4),
        lambda x: x.Conv(randn(8, 32, 1, 1)).GlobalAveragePool(),
    ],
)
def test_convolutions(level, formula):
    x = randn(8, 32, 30, 30)
    x[:, :, 10:20, 7:16] *= np.float32(1e-4)
    check_formula(formula, x, level=level)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_recurrent_layers(op, gates, dtype):
    weights = (Const(randn(2, gates * 80, size) / 8, dtype) for size in (24, 80))
    inputs = [randn(5, 35, 24, dtype=dtype), *weights]
    model, feeds = single_node(op, inputs, free=True, hidden_size=80, direction="bidirectional")
    check(model, feeds, axes={"in0": 1}, output_axis=2)


def floats(*shape):
    return randn(*shape).ravel().tolist()


def stumps(count):
    rng = np.random.default_rng(0)
    return {
        "nodes_treeids": np.arange(count).repeat(3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        "nodes_featureids": rng.integers(0, 300, 3 * count).tolist(),
        "nodes_values": floats(3 * count),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        "target_treeids": np.arange(count).repeat(2).tolist(),
        "target_nodeids": [1, 2] * count,
        "target_ids": [0] * 2 * count,
        "target_weights": floats(2 * count),
    }


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("TreeEnsembleRegressor", stumps(200) | {"n_targets": 1}),
        ("LinearRegressor", {"coefficients": floats(300)}),
        ("LinearRegressor", {"coefficients": floats(9, 300), "targets": 9}),
        *(
            (
                "SVMRegressor",
                {
                    "kernel_type": kernel,
                    "kernel_params": [0.003, 1.0, 2.0],
                    "n_supports": 50,
                    "support_vectors": floats(50, 300),
                    "coefficients": floats(50),
                    "rho": [0.5],
                },
            )
            for kernel in ("RBF", "POLY")
        ),
    ],
)
def test_classical_models(op, attributes):
    versions = {"opset": OPSET, "opsets": {"ai.onnx.ml": 3}}
    check(*single_node(f"ai.onnx.ml:{op}", [randn(600, 300)], free=True, **versions, **attributes))
