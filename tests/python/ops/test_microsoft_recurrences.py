"""The linear attention and the causal convolutions of com.microsoft, against onnxruntime."""

import numpy as np
import pytest

from support import Const, assert_same, check_node, peer, randn, run_node

RULES = ["linear", "gated", "delta", "gated_delta"]


def check(op, inputs, **options):
    check_node(f"com.microsoft:{op}", inputs, against=peer, opset=21, **options)


def halves(inputs, count):
    """The inputs, with the first few in float16."""
    return [x.astype(np.float16) if i < count and x is not None else x for i, x in enumerate(inputs)]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("query_heads", "key_heads", "heads"), [(2, 2, 4), (4, 2, 2), (2, 4, 4), (4, 1, 2), (3, 3, 3)])
@pytest.mark.parametrize(("size", "value_size", "fine"), [(3, 5, False), (8, 179, True)])
def test_linear_attention(rule, query_heads, key_heads, heads, size, value_size, fine):
    inputs = [
        randn(2, 5, query_heads * size),
        randn(2, 5, key_heads * size, seed=1) / 3,
        randn(2, 5, heads * value_size, seed=2),
        randn(2, heads, size, value_size) if fine else None,
        -abs(randn(2, 5, heads * (size if fine else 1))),
        abs(randn(2, 5, heads if fine else 1)) / 3,
    ]
    counts = {"q_num_heads": query_heads, "kv_num_heads": heads}
    check("LinearAttention", inputs, outputs=2, update_rule=rule, scale=0.5 * fine, **counts)


@pytest.mark.parametrize("with_beta", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 2e-3)])
def test_linear_attention_gate(with_beta, dtype, tolerance):
    beta = randn(2, 3, 4, dtype=dtype, seed=1) if with_beta else None
    inputs = [randn(2, 3, 4, dtype=dtype) * 9, Const(randn(4)), Const(-abs(randn(4, seed=1))), beta]
    check("LinearAttentionGate", inputs, outputs=1 + with_beta, rtol=tolerance)


@pytest.mark.parametrize("activation", ["silu", "swish", "sigmoid"])
@pytest.mark.parametrize("shape", [(2, 3, 24), (5, 8), (2, 0, 16)])
def test_gated_rms_norm(activation, shape):
    check("GatedRMSNorm", [randn(*shape), Const(randn(8)), randn(*shape, seed=1)], activation=activation, epsilon=0.1)


def delta_net_inputs(tokens, sequences, rule="gated_delta", fine=False):
    return [
        randn(*tokens, 2, 3),
        randn(*tokens, 2, 3, seed=1) / 2,
        randn(*tokens, 4, 5),
        None,
        -abs(randn(*tokens, 4, *[3] * fine)) if "gated" in rule else None,
        abs(randn(*tokens, 4, seed=1)) / 3 if "delta" in rule else None,
        randn(sequences, 4, 5, 3),
    ]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("form", ["batch", "uniform", "ragged", "ragged without a state", "packed"])
@pytest.mark.parametrize("fine", [False, True])
def test_gated_delta_net(rule, form, fine):
    inputs = delta_net_inputs((3, 2) if form == "batch" else (6,), 3, rule, fine)
    if "ragged" in form:
        inputs[3] = np.int32([0, 1, 1, 6])
    if "without" in form:
        inputs.pop()
    if form == "packed":
        inputs[:3] = np.concatenate([x.reshape(6, -1) for x in inputs[:3]], 1), None, None
    check("GatedDeltaNet", inputs, outputs=2, update_rule=rule, qk_l2_norm=fine, scale=0.5 * fine)


@pytest.mark.parametrize("activation", ["softplus", "qwen", "sigmoid", "kda"])
@pytest.mark.parametrize(("fine", "bias"), [(False, (4,)), (True, (4,)), (True, (4, 3)), (True, (12,))])
def test_gated_delta_net_activates_its_gates(activation, fine, bias):
    inputs = [*delta_net_inputs((2, 3), 2, fine=fine), randn(4), randn(*bias, seed=1)]
    settings = {"gate_activation": activation, "beta_activation": "sigmoid", "gate_lower_bound": -3.0}
    check("GatedDeltaNet", inputs, outputs=2, **settings)
    check("GatedDeltaNet", halves(inputs, 3), outputs=2, rtol=2e-3, atol=1e-3, **settings)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("fine", [False, True])
@pytest.mark.parametrize("active", [None, np.int32([0]), np.int32([1])])
def test_gated_delta_net_captures_updates(rule, fine, active):
    inputs = [*delta_net_inputs((9,), 3, rule, fine), None, None, np.int32([7, -1, 2]), active]
    inputs[3] = np.int32([0, 2, 4, 9])
    check("GatedDeltaNet", inputs, outputs=3, update_rule=rule, state_update_capacity=3)


@pytest.mark.parametrize("length", [1, 6])
@pytest.mark.parametrize(("taps", "dilation", "activation"), [(4, 1, "silu"), (3, 2, "none"), (1, 1, "swish")])
@pytest.mark.parametrize("channels", [None, (6,), (2, 3)])
@pytest.mark.parametrize("optional", [False, True])
def test_causal_conv_with_state(length, taps, dilation, activation, channels, optional):
    def sequence(tokens):
        return randn(2, tokens, *channels) if channels else randn(2, 6, tokens)

    inputs = [sequence(length), Const(randn(6, 1, taps)), *[randn(6), sequence((taps - 1) * dilation)] * optional]
    settings = {"dilation": dilation, "activation": activation, "channels_last": int(bool(channels))}
    check("CausalConvWithState", inputs, outputs=2, **settings)


@pytest.mark.parametrize(("taps", "dilation", "activation"), [(4, 1, "silu"), (3, 2, "none")])
@pytest.mark.parametrize("capacity", [0, 3])
def test_varlen_causal_conv_with_state(taps, dilation, activation, capacity):
    bias, counts = (randn(6), np.int32([5, -2, 2])) if capacity else (None, None)
    inputs = [randn(9, 6), randn(6, 1, taps), np.int32([0, 1, 3, 9]), bias, randn(3, 6, (taps - 1) * dilation), counts]
    settings = {"dilation": dilation, "activation": activation, "state_update_capacity": capacity}
    check("VarlenCausalConvWithState", inputs, outputs=3, **settings)


def test_a_sequence_gives_the_same_bits_at_once_and_token_by_token():
    inputs = delta_net_inputs((1, 5), 1)
    whole, final = run_node("com.microsoft:GatedDeltaNet", inputs, outputs=2)
    state = inputs.pop()
    for token in range(5):
        step = [x if x is None else x[:, token : token + 1] for x in inputs]
        y, state = run_node("com.microsoft:GatedDeltaNet", [*step, state], outputs=2)
        assert_same(y, whole[:, token : token + 1], 0, 0)
    assert_same(state, final, 0, 0)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({3: np.int32([0, 4, 2, 6])}, "must rise from 0"),
        ({3: np.int32([0, 2, 4, 7])}, "must rise from 0"),
        ({3: np.int32([])}, "start with 0"),
        ({3: np.int32([0, 6])}, "initial_state"),
        ({6: randn(4, 4, 5, 3)}, "do not divide into 4 sequences"),
        ({6: None}, "needs cu_seqlens or initial_state"),
        ({2: randn(6, 3, 5)}, "do not divide among"),
        ({1: randn(5, 2, 3)}, "the key"),
        ({4: randn(6, 4, 2)}, "decay"),
        ({6: randn(3, 4, 5, 3, dtype=np.float64)}, "float64"),
        ({6: np.zeros((3, 4, 5, 3), np.int64)}, "floating-point"),
        ({5: None}, "beta must be given"),
        ({0: randn(6, 33), 1: None, 2: None}, "packed query"),
    ],
)
def test_gated_delta_net_refuses(changes, reason):
    inputs = [changes.get(i, x) for i, x in enumerate(delta_net_inputs((6,), 3))]
    with pytest.raises(Exception, match=reason):
        run_node("com.microsoft:GatedDeltaNet", inputs, free=True)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("LinearAttention", [randn(1, 2, 8)] * 3, {"q_num_heads": 2, "kv_num_heads": 3}, "multiple or a divisor"),
        ("LinearAttention", [randn(1, 2, 8)] * 3, {"q_num_heads": 2, "kv_num_heads": 2}, "needs decay"),
        (
            "LinearAttention",
            [randn(1, 2, 8), randn(1, 2, 12), randn(1, 2, 8)],
            {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"},
            "the key",
        ),
        ("CausalConvWithState", [randn(1, 2, 3), randn(2, 1, 3)], {"state_window": 2}, "state_window"),
        ("CausalConvWithState", [randn(1, 2, 3), randn(2, 1, 3), None, randn(1, 2, 3)], {}, "past state"),
        (
            "VarlenCausalConvWithState",
            [randn(3, 2), randn(2, 1, 2), np.int32([0, 4]), None, randn(1, 2, 1)],
            {},
            "must rise from 0",
        ),
    ],
)
def test_refusals(op, inputs, attributes, reason):
    with pytest.raises(Exception, match=reason):
        run_node(f"com.microsoft:{op}", inputs, outputs=2, **attributes)
