"""The fused layers and norms of com.microsoft, against onnxruntime."""

import numpy as np
import pytest

import ortolan
from support import Const, assert_same, check_node, peer, randn, reference, run_node, single_node


def check(op, inputs, **options):
    check_node(f"com.microsoft:{op}", inputs, against=peer, opset=21, **options)


def test_activations():
    x = randn(2, 3, 20) * 2
    for op, inputs in [("Gelu", [x]), ("FastGelu", [x]), ("FastGelu", [x, randn(20)]), ("BiasGelu", [x, randn(20)])]:
        check(op, inputs)
    check("QuickGelu", [x])
    check("QuickGelu", [x], alpha=1.0)


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags):
    names = ["transA", "transB", "transBatchA", "transBatchB"]
    settings = {name: flags >> bit & 1 for bit, name in enumerate(names)}

    def operand(side, rows, columns):
        rows, columns = (columns, rows) if settings[f"trans{side}"] else (rows, columns)
        return randn(*((rows, 2, 3, columns) if settings[f"transBatch{side}"] else (2, 3, rows, columns)))

    check("FusedMatMul", [operand("A", 4, 5), operand("B", 5, 6)], alpha=0.5, **settings)


@pytest.mark.parametrize(
    "activation",
    [
        {"activation": "Relu"},
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        {"activation": "ScaledTanh", "activation_alpha": 0.3, "activation_beta": 0.4},
        {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 2.0},
    ],
    ids=str,
)
def test_fused_gemm(activation):
    check("FusedGemm", [randn(3, 4), Const(randn(5, 4)), randn(5)], transB=1, alpha=2.0, beta=0.5, **activation)


@pytest.mark.parametrize(
    ("activation", "parameters"), [("Relu", []), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4]), ("Tanh", [])]
)
@pytest.mark.parametrize("residual", [None, randn(1, 4, 5, 5)])
def test_fused_conv(activation, parameters, residual):
    inputs = [randn(1, 3, 5, 5), Const(randn(4, 3, 3, 3)), Const(randn(4)), residual]
    given = {"activation_params": parameters} if parameters else {}
    check("FusedConv", inputs, pads=[1] * 4, activation=activation, **given)


def test_an_activation_cannot_be_any_operator():
    with pytest.raises(ortolan.Error, match='the activation "Loop" is unknown'):
        run_node("com.microsoft:FusedGemm", [randn(2, 2), randn(2, 2)], activation="Loop")


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_norm(axis):
    inputs = [randn(2, 3, 8), randn(*(2, 3, 8)[axis:])]
    check_node("SimplifiedLayerNormalization", inputs, against=peer, opset=14, outputs=2, axis=axis, epsilon=0.1)


@pytest.mark.parametrize(("op", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)])
@pytest.mark.parametrize("skip", [(2, 3, 8), (3, 8)])
def test_skip_norms(op, vectors, skip):
    inputs = [randn(2, 3, 8), randn(*skip, seed=1), *(randn(8, seed=i) for i in range(vectors))]
    check(op, inputs[:3])
    model, feeds = single_node(f"com.microsoft:{op}", inputs, outputs=4, opset=21, epsilon=0.1)
    actual, expected = run_node(f"com.microsoft:{op}", inputs, outputs=4, epsilon=0.1), peer(model, feeds)
    assert_same(actual[::3], expected[::3])
    total = actual[3]
    mean = total.mean(-1, keepdims=True) * (vectors == 3)
    assert_same(actual[1:3], [mean, (((total - mean) ** 2).mean(-1, keepdims=True) + 0.1) ** -0.5])


@pytest.mark.parametrize("complete", [False, True])
def test_embed_layer_norm(complete):
    ids = np.random.default_rng(0).integers(0, 2, (4, 2, 5), np.int32)
    inputs = [ids[0] * 6, ids[1], randn(7, 8), randn(6, 8), randn(2, 8), randn(8), randn(8, seed=1), ids[2], ids[3]]
    if not complete:
        inputs = [None if i in (1, 4) else each for i, each in enumerate(inputs[:7])]
    check("EmbedLayerNormalization", inputs, outputs=3)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm(channels_last):
    """onnxruntime has it for GPUs only."""
    x, scale, bias = randn(2, 6, 3, 4), randn(6), randn(6, seed=1)
    (y,) = reference(*single_node("GroupNormalization", [x, scale, bias], opset=21, num_groups=2))
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    expected = [(y / (1 + np.exp(-y))).transpose(order)]
    settings = {"groups": 2, "activation": 1, "channels_last": channels_last}
    check_node("com.microsoft:GroupNorm", [x.transpose(order), scale, bias], against=expected, **settings)
