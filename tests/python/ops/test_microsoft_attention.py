"""The attention operators of com.microsoft, against onnxruntime."""

import numpy as np
import pytest

import ortolan
from support import Const, assert_same, check_node, load, peer, randn, run_node, single_node


def check(op, inputs, **options):
    check_node(f"com.microsoft:{op}", inputs, against=peer, opset=21, **options)


def int32(*values):
    return np.array(values, np.int32)


def flags(*shape):
    mask = (randn(*shape) > -0.5).astype(np.int32)
    mask[..., 0] = 1
    return mask


MASKS = [None, int32(7, 3), flags(2, 7), flags(2, 4, 7)]


@pytest.mark.parametrize("mask", [*MASKS, int32(7, 6, 0, 2), int32(0, 0)[:, None]])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(mask, causal):
    weights, bias = Const(randn(10, 36) / 3), Const(randn(36))
    inputs = [randn(2, 4, 10), weights, bias, mask, randn(2, 2, 3, 3, 4)]
    check("Attention", inputs, outputs=2, num_heads=3, unidirectional=causal)


def test_attention_with_narrow_values_and_a_bias_on_the_scores():
    inputs = [randn(2, 4, 10), randn(10, 30) / 3, randn(30), flags(2, 4), None, randn(1, 3, 4, 4)]
    check("Attention", inputs, num_heads=3, qkv_hidden_sizes=[12, 12, 6], scale=0.3, mask_filter_value=-2.0)


@pytest.mark.parametrize("columns", [(), (36,)])
def test_quantized_attention(columns):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 256, (2, 4, 10), np.uint8), rng.integers(-60, 60, (10, 36), np.int8)
    scales = [np.float32(0.01), Const(rng.uniform(0.005, 0.01, columns), np.float32)]
    inputs = [
        x,
        Const(weights),
        Const(randn(36)),
        *scales,
        int32(4, 2),
        np.uint8(120),
        Const(np.ones(columns, np.int8)),
    ]
    check("QAttention", inputs, num_heads=3)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("biased", [False, True])
def test_multi_head_attention(mask, causal, biased):
    biases = [randn(36), randn(2, 1, 4, 7)] if biased else [None, None]
    inputs = [*(randn(2, 4, 12, seed=i) for i in range(3)), biases[0], mask, biases[1]]
    cache = [randn(2, 3, 3, 4), randn(2, 3, 3, 4, seed=1)]
    check("MultiHeadAttention", inputs + cache, outputs=3, num_heads=3, unidirectional=causal)


def test_multi_head_attention_across_sequences():
    query, bias = randn(2, 4, 12), np.concatenate([randn(12), np.zeros(24, np.float32)])
    check("MultiHeadAttention", [query, randn(2, 9, 12), randn(2, 9, 6), randn(30)], num_heads=3)
    check("MultiHeadAttention", [query, randn(2, 3, 9, 4), randn(2, 3, 9, 4, seed=1), bias], num_heads=3)


def test_multi_head_attention_shows_its_scores():
    inputs = [randn(2, 4, 12), randn(2, 7, 12), randn(2, 7, 12, seed=1), None, flags(2, 7)]
    model, feeds = single_node("com.microsoft:MultiHeadAttention", inputs, outputs=4, opset=21, num_heads=3)
    model.graph.output[3].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    assert_same(load(model).run(None, feeds), peer(model, feeds))


def test_multi_head_attention_unpacks():
    packed = randn(2, 4, 3, 3, 5)
    parts = [packed[:, :, :, i].reshape(2, 4, 15) for i in range(3)]
    expected = peer(*single_node("com.microsoft:MultiHeadAttention", parts, opset=21, num_heads=3))
    for inputs in ([packed], [parts[0], packed[:, :, :, 1:]]):
        assert_same(run_node("com.microsoft:MultiHeadAttention", inputs, num_heads=3), expected)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.array([2]), np.array([[0, 5, 1], [3, 3, 8]])], ids=["first", "each"])
def test_rotary_embedding(interleaved, positions):
    tables = [randn(9, 4), randn(9, 4, seed=1)]
    check("RotaryEmbedding", [randn(2, 3, 16), positions, *tables], interleaved=interleaved)
    check("RotaryEmbedding", [randn(2, 4, 3, 8), positions, *tables], interleaved=interleaved)
    check("RotaryEmbedding", [randn(2, 3, 24), positions, *tables], num_heads=2, rotary_embedding_dim=8)
    check("RotaryEmbedding", [randn(2, 3, 16), positions, *tables], num_heads=2, rotary_embedding_dim=6)


@pytest.mark.parametrize("sections", [[2, 3, 3], [8, 0, 0], [1, 5, 2], [0, 0, 8]])
@pytest.mark.parametrize(("layout", "interleaved"), [(0, 0), (1, 0), (1, 1)])
def test_multimodal_rotary_embedding(sections, layout, interleaved):
    rest = [np.random.default_rng(0).integers(0, 9, (3, 2, 5)), randn(9, 8), randn(9, 8, seed=1)]
    settings = {"mrope_section": sections, "mrope_layout": layout, "interleaved": interleaved}
    check("MRotaryEmbedding", [randn(2, 3, 5, 16), *rest], **settings)
    check("MRotaryEmbedding", [randn(2, 5, 40), *rest], num_heads=2, rotary_embedding_dim=16, scale=1.5, **settings)


@pytest.mark.parametrize(
    ("positions", "sections", "reason"),
    [
        (np.full((3, 1, 2), 9), [2, 1, 1], "position 9 is outside"),
        (np.full((2, 1, 2), 0), [2, 1, 1], "position_ids"),
        (np.full((3, 1, 2), 0), [2, 2, 1], "must add up"),
        (np.full((3, 1, 2), 0), [5, -1, 0], "three counts"),
    ],
)
def test_multimodal_rotary_embedding_refuses(positions, sections, reason):
    inputs = [randn(1, 1, 2, 8), positions, randn(9, 4), randn(9, 4)]
    with pytest.raises(Exception, match=reason):
        run_node("com.microsoft:MRotaryEmbedding", inputs, mrope_section=sections)


HEADS = {"num_heads": 4, "kv_num_heads": 2}


def grouped(tokens, room, lengths, packed=False, dtype=np.float32):
    """Inputs for sequences that have these lengths after the step, and a past with `room` rows."""
    batch = len(lengths)
    fresh = [randn(batch, tokens, 32 * n, seed=seed, dtype=dtype) for seed, n in enumerate([4, 2, 2])]
    past = [randn(batch, 2, room, 32, seed=seed, dtype=dtype) for seed in range(2)]
    for entry, length in enumerate(lengths):
        for each in past:
            each[entry, :, max(length - tokens, 0) :] = 0
    fresh = [np.concatenate(fresh, -1), None, None] if packed else fresh
    return [*fresh, *past, int32(*lengths) - 1, np.int32(max(lengths))]


STEPS = [(5, 0, [5, 5]), (1, 6, [7, 7]), (1, 6, [7, 3]), (1, 12, [7, 9]), (3, 4, [7]), (3, 12, [7]), (5, 12, [5])]


@pytest.mark.parametrize("step", STEPS, ids=str)
@pytest.mark.parametrize("settings", [{}, {"local_window_size": 3}, {"softcap": 2.0, "scale": 0.4}], ids=str)
def test_group_query_attention(step, settings):
    check("GroupQueryAttention", grouped(*step), outputs=3, **HEADS, **settings)


@pytest.mark.parametrize("step", STEPS, ids=str)
@pytest.mark.parametrize(("pairs", "interleaved"), [(16, 0), (8, 1)])
def test_group_query_attention_rotates(step, pairs, interleaved):
    inputs = [*grouped(*step, packed=bool(interleaved)), randn(12, pairs), randn(12, pairs, seed=1)]
    settings = {"outputs": 3, "do_rotary": 1, "rotary_interleaved": interleaved, **HEADS}
    check("GroupQueryAttention", inputs, **settings)
    positions = np.random.default_rng(0).integers(0, 7, (len(step[2]), step[0]))
    check("GroupQueryAttention", [*inputs, positions], **settings)


@pytest.mark.parametrize("step", [(5, 0, [5, 5]), (1, 12, [7, 7])], ids=str)
def test_group_query_attention_extras(step):
    inputs = [*grouped(*step), None, None, None]
    check("GroupQueryAttention", [*inputs, randn(1, 4, step[0], step[2][0])], outputs=3, **HEADS)
    check("GroupQueryAttention", [*inputs, None, randn(4)], outputs=3, **HEADS)
    check("GroupQueryAttention", inputs, outputs=3, smooth_softmax=1, **HEADS)
    check("GroupQueryAttention", inputs, outputs=3, causal=0, **HEADS)
    check("GroupQueryAttention", inputs, outputs=4, qk_output=2, **HEADS)
    check("GroupQueryAttention", grouped(*step, dtype=np.float16), outputs=3, rtol=1e-2, atol=1e-2, **HEADS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({5: int32(7)}, "seqlens_k holds 7, but total_sequence_length is 7"),
        ({5: int32(-1)}, "seqlens_k holds -1"),
        ({5: int32(1, 2)}, "a length for each of 1 sequences"),
        ({5: int32(8), 6: np.int32(9)}, "implies 8 earlier tokens, but the past holds 6"),
        ({6: np.int32(-2)}, "must be one length"),
        ({3: randn(1, 3, 6, 32)}, "past_key must have the shape"),
        ({1: None}, "must be given together"),
    ],
)
def test_group_query_attention_errors(changes, message):
    inputs = [changes.get(i, each) for i, each in enumerate(grouped(1, 6, [7]))]
    with pytest.raises(ortolan.Error, match=message):
        run_node("com.microsoft:GroupQueryAttention", inputs, outputs=3, **HEADS)


def quantized(inputs, mode, bits):
    scale = np.float32([0.3]) if mode == "PER_TENSOR" else abs(randn(1, 2, 1, 32)) / 4 + 0.1
    past = [(each * 3).astype(np.int8) for each in inputs[3:5]]
    past = past if bits == 8 else [each[..., :16].view(np.uint8) for each in past]
    settings = {"k_quant_type": mode, "v_quant_type": mode, "kv_cache_bit_width": bits}
    return [*inputs[:3], *past, *inputs[5:7], *[None] * 5, scale, scale * 2], settings


@pytest.mark.parametrize("step", STEPS, ids=str)
@pytest.mark.parametrize("mode", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize("bits", [4, 8])
def test_group_query_attention_quantises_its_cache(step, mode, bits):
    inputs, settings = quantized(grouped(*step), mode, bits)
    check("GroupQueryAttention", inputs, outputs=3, **HEADS, **settings)


@pytest.mark.parametrize("rows", [3, 5])
@pytest.mark.parametrize(("tokens", "lengths"), [(1, [2, 9]), (1, [6, 4]), (2, [2]), (8, [8]), (4, [13]), (7, [9])])
def test_group_query_attention_slides_its_cache(rows, tokens, lengths):
    inputs = [*grouped(tokens, rows, lengths), randn(13, 16), randn(13, 16, seed=1), None]
    inputs.append(randn(1, 4, tokens, max(lengths)))
    settings = {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1, **HEADS}
    model, feeds = single_node("com.microsoft:GroupQueryAttention", inputs, outputs=3, opset=21, **settings)
    (y, *caches), (expected, *expected_caches) = load(model).run(None, feeds), peer(model, feeds)
    assert_same(y, expected)
    for entry, length in enumerate(lengths):
        resident = length if length <= rows else length + (rows - length) // (rows - 2) * (rows - 2)
        assert_same([c[entry, :, :resident] for c in caches], [c[entry, :, :resident] for c in expected_caches])


@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention_normalises_heads(packed):
    def normalized(x, weight, epsilon):
        heads = x.reshape(*x.shape[:2], -1, 32)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(x.shape)

    inputs, weights = grouped(3, 4, [7]), [randn(32), randn(32, seed=1)]
    inputs[:2] = map(normalized, inputs[:2], weights, [0.5, 0.25])
    expected = peer(*single_node("com.microsoft:GroupQueryAttention", inputs, outputs=3, opset=21, **HEADS))
    inputs = [*grouped(3, 4, [7], packed), *[None] * 7, *weights]
    settings = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25, **HEADS}
    check_node("com.microsoft:GroupQueryAttention", inputs, outputs=3, against=expected, **settings)


@pytest.mark.parametrize("beams", [None, np.random.default_rng(0).integers(0, 2, (2, 2, 6), np.int32)])
def test_multi_head_attention_shares_a_buffer(beams):
    fresh, buffers = [randn(4, 1, 12, seed=i) for i in range(3)], [randn(4, 3, 6, 4, seed=i) for i in range(2)]
    entries = np.arange(4)[:, None] if beams is None else (beams + int32(0, 2)[:, None, None]).reshape(4, 6)[:, :3]
    pasts = [buffer[entries, :, np.arange(3)].swapaxes(1, 2) for buffer in buffers]
    op, gap = "com.microsoft:MultiHeadAttention", [None] * 3
    y, *presents = peer(*single_node(op, [*fresh, *gap, *pasts], outputs=3, opset=21, num_heads=3))
    updated = [
        np.concatenate([b[:, :, :3], p[:, :, 3:], b[:, :, 4:]], 2) for b, p in zip(buffers, presents, strict=True)
    ]
    check_node(op, [*fresh, *gap, *buffers, int32(3), beams], outputs=3, against=[y, *updated], num_heads=3)


@pytest.mark.parametrize("turned", [0, 4])
def test_attention_rotates_masks_and_shares_a_buffer(turned):
    """onnxruntime does these on a GPU alone, so the reference is put together from its other operators."""
    x, weights, buffer, mask = randn(2, 2, 10), randn(10, 72) / 3, randn(2, 2, 3, 7, 8), flags(2, 1, 7, 7)
    width = turned or 8
    angles = (np.arange(7)[:, None] * 10000 ** -(np.arange(0, width, 2) / width)).astype(np.float32)
    query, key, value = np.split(x @ weights, 3, -1)
    tables, settings = [np.array([3]), np.cos(angles), np.sin(angles)], {"opset": 21, "num_heads": 3}
    query, key = (
        peer(*single_node("com.microsoft:RotaryEmbedding", [each, *tables], rotary_embedding_dim=width, **settings))[0]
        for each in (query, key)
    )
    inputs = [query, key, value, None, mask[:, 0, 3:5, :5], None, *buffer[:, :, :, :3]]
    y, *presents = peer(*single_node("com.microsoft:MultiHeadAttention", inputs, outputs=3, **settings))
    expected = [y, np.concatenate([presents, buffer[:, :, :, 5:]], 3)]
    settings |= {"do_rotary": 1, "rotary_embedding_dim": turned, "past_present_share_buffer": 1}
    inputs = [x, weights, None, mask, buffer, None, int32(3)]
    check_node("com.microsoft:Attention", inputs, outputs=2, against=expected, **settings)
