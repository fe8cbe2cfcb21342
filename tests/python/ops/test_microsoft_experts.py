"""MoE, QMoE and MoEGroupRouter, against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest

from formulas import steps_of
from support import Const, assert_same, check_node, load, peer, randn, run_node, single_node

EXPERTS, WIDTH, INNER = 5, 64, 96
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
ACTIVATIONS = [{}, *({"activation_type": name} for name in ("gelu", "silu", "identity")), SWIGLU, GPT_OSS]
each_kind_of_weights = pytest.mark.parametrize("constant", [False, True])


def check(op, inputs, **options):
    check_node(f"com.microsoft:{op}", inputs, against=peer, opset=21, **options)


def with_constants(inputs, constant=True):
    return inputs[:2] + [Const(x) if constant and x is not None else x for x in inputs[2:]]


def moe_inputs(tokens=(2, 7), gated=True, bias=True):
    first = INNER * (1 + gated)
    biases = [randn(EXPERTS, size) if bias else None for size in (first, WIDTH)]
    weights = randn(EXPERTS, first, WIDTH) / 8, randn(EXPERTS, WIDTH, INNER) / 8
    return [randn(*tokens, WIDTH), randn(int(np.prod(tokens)), EXPERTS), weights[0], biases[0], weights[1], biases[1]]


def qmoe_inputs(bits=4, block=32, zeros=False, gated=True, dtype=np.float32, width=WIDTH, inner=INNER):
    rng, points = np.random.default_rng(0), []
    inputs = [randn(2, 7, width, dtype=dtype), randn(14, EXPERTS, dtype=dtype)]
    for columns, depth in [(inner * (1 + gated), width), (width, inner)]:
        shape = (EXPERTS, columns, depth // block) if block else (EXPERTS, columns)
        inputs.append(rng.integers(0, 256, (EXPERTS, columns, depth * bits // 8), np.uint8))
        inputs += [randn(*shape, dtype=dtype) / 2 ** (bits + 2), randn(EXPERTS, columns, dtype=dtype)]
        points.append(rng.integers(0, 256, (*shape[:-1], -(-shape[-1] * bits // 8)), np.uint8))
    return inputs + [None, None, None, *points] * zeros


@each_kind_of_weights
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("tokens", "k", "normalize", "bias"), [((2, 7), 2, 1, True), ((1,), 3, 0, False)])
def test_moe(constant, activation, tokens, k, normalize, bias):
    inputs = with_constants(moe_inputs(tokens, "swiglu_fusion" in activation, bias), constant)
    check("MoE", inputs, k=k, normalize_routing_weights=normalize, **activation)


def test_moe_with_the_older_order_of_sizes():
    inputs = moe_inputs()
    inputs[2], inputs[4] = inputs[2].reshape(EXPERTS, WIDTH, -1), inputs[4].reshape(EXPERTS, -1, WIDTH)
    model, feeds = single_node("com.microsoft:MoE", with_constants(inputs), opset=21, k=2, **SWIGLU)
    assert_same(load(model).run(None, feeds), peer(model, feeds))


@pytest.mark.parametrize("op", ["MoE", "QMoE"])
@pytest.mark.parametrize("normalize", [0, 1])
def test_ties_and_logits_that_are_not_finite(op, normalize):
    inputs = moe_inputs() if op == "MoE" else qmoe_inputs()
    inputs[1][:4] = [[0] * 5, [1, 3, 1, 1, 0], [-np.inf, 1, *[-np.inf] * 3], [np.nan] * 5]
    blocks = {"block_size": 32} if op == "QMoE" else {}
    check(op, inputs, k=2, normalize_routing_weights=normalize, **SWIGLU, **blocks)


@each_kind_of_weights
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("block", [0, 16, 32])
@pytest.mark.parametrize(("zeros", "activation"), [(False, GPT_OSS), (True, {"activation_type": "silu"})])
def test_qmoe(constant, bits, block, zeros, activation):
    inputs = with_constants(qmoe_inputs(bits, block, zeros, "swiglu_fusion" in activation), constant)
    # Both round the activations to int8 in the first case, and onnxruntime uses a table of int8 in the second.
    rounded = (constant and block and bits == 8) or (bits, block) == (2, 32)
    blocks = {"block_size": block} if block else {}
    check("QMoE", inputs, k=2, expert_weight_bits=bits, atol=3e-2 if rounded else 1e-5, **activation, **blocks)


@pytest.mark.parametrize("normalize", [0, 1])
def test_qmoe_with_weights_apart_from_the_logits(normalize):
    inputs = [*with_constants(qmoe_inputs()), *[None] * 6, randn(14, EXPERTS, seed=1) + 1]
    check("QMoE", inputs, k=3, block_size=32, normalize_routing_weights=normalize, atol=1e-4, **SWIGLU)


@each_kind_of_weights
def test_qmoe_in_float16(constant):
    inputs = with_constants(qmoe_inputs(dtype=np.float16), constant)
    check("QMoE", inputs, k=2, block_size=32, rtol=4e-3, atol=4e-3, **GPT_OSS)


@each_kind_of_weights
def test_qmoe_of_three_bits(constant):
    inputs = qmoe_inputs(bits=3, dtype=np.float16)
    inputs[3], inputs[6] = abs(inputs[3]), abs(inputs[6])
    settings = {"expert_weight_bits": 3, "block_size": 32, "weights_prepacked": 0, "k": 2}
    check("QMoE", with_constants(inputs, constant), rtol=4e-3, atol=4e-3, **settings, **GPT_OSS)


@pytest.mark.parametrize(
    ("kind", "block", "dtype"), [("fp4", 32, ml_dtypes.float8_e8m0fnu), ("nvfp4", 16, ml_dtypes.float8_e4m3fn)]
)
def test_qmoe_of_four_bit_floats(kind, block, dtype):
    inputs = [*qmoe_inputs(block=block), *[None] * 7, randn(EXPERTS) / 64, randn(EXPERTS, seed=1) / 64]
    inputs[3], inputs[6] = ((abs(inputs[i]) * 64 + 0.1).astype(dtype) for i in (3, 6))
    settings = {"quant_type": kind, "block_size": block, "weights_prepacked": 1, "k": 2}
    given = with_constants(inputs)
    # For these formats onnxruntime rounds the activations to float16.
    check("QMoE", given, rtol=2e-3, atol=2e-3, **settings, **GPT_OSS)
    unpacked = run_node("com.microsoft:QMoE", inputs, **settings, **GPT_OSS)
    assert_same(unpacked, run_node("com.microsoft:QMoE", given, **settings, **GPT_OSS))


def in_packers_shape(inputs):
    return [x.reshape(EXPERTS, inputs[i + 1].shape[2] * 32, -1) if i in (2, 5) else x for i, x in enumerate(inputs)]


@each_kind_of_weights
@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize(("block", "normalize", "accuracy"), [(32, 0, 0), (32, 1, 4), (64, 1, 0), (128, 0, 0)])
def test_qmoe_prepacked_for_cuda(constant, bits, block, normalize, accuracy):
    inputs = qmoe_inputs(bits, block, width=128, inner=256)
    inputs = with_constants(in_packers_shape(inputs) if block == 32 else inputs, constant)
    settings = {"expert_weight_bits": bits, "block_size": block, "normalize_routing_weights": normalize}
    check("QMoE", inputs, k=2, weights_prepacked=1, accuracy_level=accuracy, atol=1e-4, **settings, **GPT_OSS)


@each_kind_of_weights
def test_qmoe_of_eight_bits_is_in_rows_unless_it_has_the_packers_shape(constant):
    settings = {"expert_weight_bits": 8, "block_size": 32, "k": 2, "normalize_routing_weights": 1, **GPT_OSS}
    rows = qmoe_inputs(8, width=128, inner=192)
    check("QMoE", with_constants(rows, constant), weights_prepacked=1, atol=5e-2 if constant else 1e-4, **settings)

    def interleaved(codes):
        # The axes are: pair of columns, column, tile, run of 16, half of the run, word, neighbour.
        return codes.reshape(-1, 2, codes.shape[2] // 64, 4, 2, 4, 2).transpose(0, 2, 1, 3, 5, 6, 4).copy()

    packed = in_packers_shape([interleaved(x) if i in (2, 5) else x for i, x in enumerate(rows)])
    actual = run_node("com.microsoft:QMoE", with_constants(packed, constant), weights_prepacked=1, **settings)
    assert_same(actual, peer(*single_node("com.microsoft:QMoE", rows, opset=21, **settings)), atol=1e-4)


def test_qmoe_rounds_activations_only_on_request():
    inputs = with_constants(qmoe_inputs())
    exact, rounded = (run_node("com.microsoft:QMoE", inputs, block_size=32, accuracy_level=n, **SWIGLU) for n in (0, 4))
    assert 1e-4 < np.abs(exact[0] - rounded[0]).max() < 5e-2
    check("QMoE", inputs, block_size=32, accuracy_level=4, atol=3e-2, **SWIGLU)


@pytest.mark.parametrize(("op", "step"), [("MoE", "cpu:Experts"), ("QMoE", "cpu:LowBitExperts")])
def test_constant_experts_are_packed(op, step):
    inputs = with_constants(moe_inputs() if op == "MoE" else qmoe_inputs(block=0))
    assert steps_of(single_node(f"com.microsoft:{op}", inputs, **SWIGLU)[0]).count(step) == 2


@pytest.mark.parametrize(
    ("op", "changes", "attributes", "reason"),
    [
        ("MoE", {}, {"k": 6}, "cannot choose 6 of 5 experts"),
        ("MoE", {}, {"k": 0}, "k must be at least 1"),
        ("MoE", {}, {"swiglu_fusion": 2}, "swiglu_fusion = 1"),
        ("MoE", {1: randn(1, EXPERTS)}, {}, "router_probs"),
        ("MoE", {1: randn(14, 4)}, {}, "router_probs"),
        ("MoE", {0: randn(14, 32)}, {}, "cannot multiply"),
        ("MoE", {3: randn(EXPERTS, 7)}, {}, "the bias"),
        ("MoE", {4: randn(1, WIDTH, INNER), 5: None}, {}, "outside 0..0"),
        ("QMoE", {3: randn(EXPERTS, 2 * INNER, 3)}, {}, "do not fit the weights"),
        ("QMoE", {3: None}, {}, "input 3 is missing"),
        ("QMoE", {11: np.zeros((EXPERTS, 3), np.uint8)}, {}, "zero points"),
        ("QMoE", {}, {"block_size": 24}, "power of two"),
        ("QMoE", {}, {"expert_weight_bits": 5}, "but have 5"),
        ("QMoE", {}, {"weights_prepacked": 1}, "need a multiple of 64 inputs"),
        ("QMoE", {}, {"weights_prepacked": 1, "expert_weight_bits": 3}, "cannot be prepacked"),
        ("QMoE", {}, {"weights_prepacked": 2}, "must be -1, 0 or 1"),
    ],
)
@each_kind_of_weights
def test_refusals(op, changes, attributes, reason, constant):
    inputs = [changes.get(i, x) for i, x in enumerate(moe_inputs() if op == "MoE" else qmoe_inputs(zeros=True))]
    with pytest.raises(Exception, match=reason):
        run_node(f"com.microsoft:{op}", with_constants(inputs, constant), **SWIGLU | {"block_size": 32} | attributes)


@pytest.mark.parametrize(("groups", "chosen", "scored", "k"), [(1, 1, 2, 3), (4, 2, 2, 3), (4, 1, 9, 5), (2, 1, 1, 2)])
def test_group_router(groups, chosen, scored, k):
    logits = randn(2, 5, 12) * 3
    logits[0, :2] = [[0], [-200]]
    settings = {"top_k": k, "n_group": groups, "topk_group": chosen, "group_topk": scored, "router_sentinel": -99.0}
    for bias in (randn(12) / 4, np.zeros(12, np.float32)):
        check("MoEGroupRouter", [logits, bias], **settings)


@pytest.mark.parametrize("inputs", [[randn(3, 12), randn(12)], [randn(3, 256), randn(12), randn(12, 256) / 16]])
def test_group_router_gives_all_scores(inputs):
    model, feeds = single_node("com.microsoft:MoEGroupRouter", inputs, outputs=3, opset=21, top_k=2)
    model.graph.node[0].output[0] = ""
    del model.graph.output[0]
    assert_same(load(model).run(None, feeds), peer(model, feeds))
