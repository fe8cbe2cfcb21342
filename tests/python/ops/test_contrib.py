"""The small operators that onnxruntime adds to the standard's, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto

import ortolan
from formulas import steps_of
from quantized_support import levels, scales
from support import Const, assert_same, check_node, peer, randn, run_node, single_node


def check(op, inputs, **options):
    check_node(f"com.microsoft:{op}", inputs, against=peer, opset=21, **options)


def int32(*values):
    return np.array(values, np.int32)


def some(values, kept):
    """All of them, none, or those at the places in `kept`."""
    return [value if kept == "all" or index in kept else None for index, value in enumerate(values)]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {}),
        ("Affine", {"alpha": 2.5, "beta": -1.0}),
        ("Scale", {"scale": 0.3}),
        ("ScaledTanh", {"alpha": 1.7, "beta": 0.6}),
        ("ParametricSoftplus", {"alpha": 0.4, "beta": 60.0}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [2, 1, 2, 1], "scale": [4, 3]}),
        ("MemcpyFromHost", {}),
        ("MemcpyToHost", {}),
    ],
)
def test_experimental(op, attributes):
    check_node(op, [randn(2, 3, 5, 6)], against=peer, opset=9, **attributes)


@pytest.mark.parametrize("axes", [None, int32(2, 0)])
def test_dynamic_slice(axes):
    check_node("DynamicSlice", [randn(4, 5, 6), int32(1, -3), int32(100, -1), axes], against=peer, opset=9)


@pytest.mark.parametrize("axis", [0, 2, -1, -3])
def test_expand_dims(axis):
    check("ExpandDims", [randn(2, 3), np.int32(axis)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_gather_nd(dtype):
    check("GatherND", [randn(3, 4, 2), np.array([[[2, 0]], [[-1, 3]]], dtype)])


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize(("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0)])
def test_grid_sample(mode, padding, corners):
    check("GridSample", [randn(2, 3, 5, 4), randn(2, 3, 6, 2)], mode=mode, padding_mode=padding, align_corners=corners)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("rest", [[np.int64([1, 2, 0, -1])], [np.int64([[0, 1, 2, 1]]), np.float32([7])]])
def test_pad(mode, rest):
    check("Pad", [randn(3, 5), *rest], mode=mode)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize("bounds", [(2, 7), (9, -4, -3), ([1], [6], [2]), (5, 2)])
def test_range(dtype, bounds):
    check("Range", [np.array(each, dtype) for each in bounds])


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("diagonal", [None, np.int64(1), np.int64([-2])])
def test_trilu(upper, diagonal):
    check("Trilu", [randn(2, 4, 5), diagonal], upper=upper)


def test_unique():
    check("Unique", [np.float32([2, 1, 1, 3, 4, 3, 2, 2])], outputs=3)


@pytest.mark.parametrize("kind", [np.asarray, Const])
@pytest.mark.parametrize(
    "attributes", [{}, {"strides": [2, 3], "output_padding": [1, 2]}, {"group": 2, "dilations": [2, 1]}]
)
def test_conv_transpose_with_dynamic_pads(kind, attributes):
    bias = randn(6) if "group" in attributes else None
    inputs = [randn(2, 4, 5, 4), randn(4, 3, 3, 3), kind(np.int64([1, 0, 2, 1])), bias]
    check("ConvTransposeWithDynamicPads", inputs, **attributes)


def test_matmul_integer_16():
    check("MatMulInteger16", [levels(2, 3, 5, dtype=np.int16), levels(5, 4, dtype=np.int16)])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "attributes",
    [{"pads": [1, 0, 1, 1]}, {"strides": [2, 2], "ceil_mode": 1}, {"dilations": [2, 1]}, {"auto_pad": "SAME_LOWER"}],
)
def test_nhwc_max_pool(dtype, attributes):
    check("NhwcMaxPool", [levels(2, 8, 7, 5, dtype=dtype)], kernel_shape=[3, 2], **attributes)


@pytest.mark.parametrize("image", [(7,), (4, 7)])
def test_max_pool_with_mask(image):
    mask = np.broadcast_to(np.arange(7) < 3, (1, 1, *image)).astype(np.int32)
    sizes = {"kernel_shape": [2] * len(image), "strides": [2] * len(image), "pads": [1, 0] * len(image)}
    check("MaxpoolWithMask", [randn(2, 3, *image), mask], **sizes)


def test_each_image_has_its_own_mask():
    x, mask = np.float32([[[1, 2, 3]], [[4, 5, 6]]]), int32([[1, 1, 0]], [[1, 0, 0]])
    check_node("com.microsoft:MaxpoolWithMask", [x, mask], against=[np.float32([[[2]], [[4]]])], kernel_shape=[3])


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(3, 4), (1, 1), (7, 1)])
def test_crop_and_resize(mode, size):
    boxes = np.float32([[0, 0, 1, 1], [0.1, 0.9, 0.7, 0.2], [-0.3, 0.4, 0.5, 1.4]])
    inputs = [randn(2, 3, 6, 8), boxes, int32(1, 0, 1), int32(*size)]
    check("CropAndResize", inputs, mode=mode, extrapolation_value=5.0)


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (2, 3, 5, 5)])
def test_inverse(shape):
    check("Inverse", [randn(*shape, dtype=np.float64)], rtol=1e-9, atol=1e-9)


def test_inverse_pivots():
    check("Inverse", [np.float32([[0, 2], [4, 0]])])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kept", ["all", (), (0, 1), (5,), (6,)])
@pytest.mark.parametrize("attributes", [{}, {"clip": 0.5, "input_forget": 1}])
def test_attention_lstm(direction, kept, attributes):
    ways, state = 1 + (direction == "bidirectional"), (3, 4)
    optional = [randn(ways, 32), int32(5, 1, 3), randn(ways, *state), randn(ways, *state, seed=1), randn(ways, 12)]
    *optional, remembered, layer = some([*optional, int32(6, 1, 4), randn(ways, 4 + 7, 5)], kept)
    attention = [randn(ways, 4, 3), randn(ways, 7, 3), randn(ways, 3), randn(3, 6, 7), remembered, layer]
    weights = [randn(ways, 16, 2 + (7 if layer is None else 5)) / 2, randn(ways, 16, 4) / 2]
    inputs = [randn(5, 3, 2), *weights, *optional, *attention]
    check("AttnLSTM", inputs, outputs=3, direction=direction, hidden_size=4, **attributes)


def test_word_conv_embedding():
    words = int32([1, 2, 3, 4, 1], [3, 0, 0, 0, 0], [2, 4, 1, 0, 0], [1, 0, 2, 0, 0])
    weights = [randn(6, 1, 2, 3), randn(6), randn(5, 3)]
    check("WordConvEmbedding", [words, *weights])
    check("WordConvEmbedding", [words, *weights], embedding_size=6, conv_window_size=2, char_embedding_size=3)
    assert not run_node("com.microsoft:WordConvEmbedding", [words * 0, *weights])[0].any()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("complete", [False, True])
def test_quantized_embed_layer_norm(dtype, complete):
    ids, segments, mask = int32([1, 5, 2], [0, 3, 3]), int32([0, 0, 1], [0, 1, 1]), int32([1, 1, 0], [1, 1, 1])
    tables = [levels(*shape, dtype=dtype, seed=i) for i, shape in enumerate([(6, 8), (4, 8), (2, 8), (8,), (8,)])]
    zeros = [levels(dtype=dtype, seed=i) for i in range(5)]
    inputs = [ids, segments, *map(Const, tables), mask, *(Const(scales(seed=i)) for i in range(5)), *map(Const, zeros)]
    inputs = some(inputs, "all" if complete else set(range(18)) - {1, 4, 7, 10, 15})
    check("QEmbedLayerNormalization", inputs, outputs=2, epsilon=0.01)


def decoded_q4(blocks, has_zeros):
    codes = np.concatenate([blocks[..., -16:] & 15, blocks[..., -16:] >> 4], -1).astype(np.float32)
    return (codes - (blocks[..., 4:5] if has_zeros else 8)) * blocks[..., :4].copy().view(np.float32)


@pytest.mark.parametrize("kind", [np.asarray, Const])
@pytest.mark.parametrize("has_zeros", [0, 1])
@pytest.mark.parametrize("depth", [64, 40])
def test_matmul_fp_q4(kind, has_zeros, depth):
    parts = [scales(5, 2, 1).view(np.uint8), levels(5, 2, has_zeros, high=15), levels(5, 2, 16)]
    blocks, x = np.concatenate(parts, -1), randn(2, 3, depth)
    inputs = [x, kind(blocks.ravel()), Const([depth, 5])]
    expected = [x @ decoded_q4(blocks, has_zeros).reshape(5, -1)[:, :depth].T]
    check_node("com.microsoft:MatMulFpQ4", inputs, against=expected, blk_quant_type=has_zeros)
    if kind is Const:
        assert len(steps_of(single_node("com.microsoft:MatMulFpQ4", inputs, blk_quant_type=has_zeros)[0])) == 1
    # onnxruntime has the operator only on processors with AVX-512.
    if np._core._multiarray_umath.__cpu_features__.get("AVX512_SKX"):
        check("MatMulFpQ4", inputs, blk_quant_type=has_zeros)


ROW_BYTES = {0: 1024, 1: 512, 2: 144, 6: 176, 8: 272, 13: 176, 14: 210, 16: 66, 17: 74, 18: 98, 20: 144, 22: 82}


@pytest.mark.parametrize(("number", "row_bytes"), (ROW_BYTES | {23: 136, 30: 512, 42: 72}).items())
def test_gather_packed(number, row_bytes):
    # No byte is above 63, so every number in them is finite.
    inputs = [Const(levels(4, row_bytes, high=63)), np.int64([[3, -1], [4, 1]])]
    check("GatherPacked", inputs, packed_type=number, K=256, output_dtype=1)


def test_gather_packed_gives_16_bits():
    inputs = [Const(levels(4, 34, high=63)), int32(2, 0)]
    check("GatherPacked", inputs, packed_type=8, K=32, output_dtype=TensorProto.FLOAT16)
    assert run_node("com.microsoft:GatherPacked", inputs, packed_type=8, K=32)[0].dtype.name == "bfloat16"


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("scale", [None, (4,), (3, 4), (12,)])
def test_branchwise_rms_norm(flat, scale):
    x = randn(2, 5, 12) if flat else randn(2, 5, 3, 4)
    check("BranchwiseRMSNorm", [x, scale and randn(*scale)], num_branches=3 * flat, epsilon=0.1)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("gates", [(3,), (3, 1), (3, 4)])
def test_hyper_connections(flat, gates):
    streams, branches = randn(2, 5, 12) if flat else randn(2, 5, 3, 4), {"num_branches": 3 * flat}
    check("HyperConnectionPreMix", [streams, randn(2, 5, *gates)], reduction_scale=0.4, **branches)
    for mix in (None, randn(2, 5, 3, 3)):
        check("HyperConnectionPostMix", [streams, randn(2, 5, 4), randn(2, 5, *gates), mix], **branches)


def test_pre_mix_with_flat_gates():
    check("HyperConnectionPreMix", [randn(5, 12), randn(5, 12, seed=1)], num_branches=3)


@pytest.mark.parametrize("scale", [None, np.float32(0.3)])
def test_scaled_silu(scale):
    check("ScaledSiLU", [randn(3, 4), scale], alpha=1.7)


def test_gated_add():
    check("GatedAdd", [randn(2, 3, 4), randn(2, 3, 4, seed=1), randn(2, 3, 1)])
    x, y, gate, weight = randn(3, 4), randn(3, 4, seed=1), randn(3, 5), randn(5, 1)
    check_node("com.microsoft:GatedAdd", [x, y, gate, weight], against=[x + y / (1 + np.exp(-gate @ weight))])


@pytest.mark.parametrize("outputs", [1, 2])
def test_engram_gate(outputs):
    inputs = [randn(2, 3, 2, 8), randn(2, 3, 2, 8, seed=1), randn(2, 3, 8)]
    check("EngramGate", inputs + [randn(2, 8, seed=i) for i in range(1 + outputs)], outputs=outputs, epsilon=0.01)


NGRAMS = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 9}


def hash_tables(dtype):
    return [levels(5, dtype=dtype), np.array([11, 13, 101, 7, 1009, 1], dtype)]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("kept", ["all", (), (0,), (1,), (2,), (3,), (0, 2), (0, 3), (2, 3)])
@pytest.mark.parametrize(("length", "resets"), [(9, 0), (9, 1), (2, 1)])
def test_ngram_hashes(dtype, kept, length, resets):
    ids, segments = levels(3, length, dtype=dtype, low=0, high=4), levels(3, length, dtype=np.int32, low=0, high=2) // 2
    optional = [
        levels(3, 3, dtype=dtype, low=0, high=4),
        levels(6, dtype=dtype, low=0, high=9999),
        np.array(2, dtype),
        segments,
    ]
    inputs = [ids, *hash_tables(dtype), *some(optional, kept)]
    check("NGramHashMapping", inputs, outputs=2, reset_on_eos=resets, **NGRAMS)


@pytest.mark.parametrize("kept", ["all", (), (0,), (2,), (3,), (0, 3), (0, 2, 3), (0, 3, 4), (5,), (2, 5), (2, 3, 5)])
@pytest.mark.parametrize("resets", [0, 1])
def test_packed_ngram_hashes(kept, resets):
    ids, segments = levels(14, dtype=np.int64, low=0, high=4), levels(14, dtype=np.int32, low=0, high=2) // 2
    optional = [levels(3, 3, dtype=np.int64, low=0, high=4), levels(6, dtype=np.int64), np.array(2), segments]
    optional = some([*optional, int32([0, 1, 0], [1, 0, 0], [1, 1, 1]), int32(2, 5, 9)], kept)
    inputs, capacity = [ids, *hash_tables(np.int64), int32(0, 7, 8, 14), *optional], 3 * (optional[5] is not None)
    settings = {"outputs": 4, "reset_on_eos": resets, "state_update_capacity": capacity, **NGRAMS}
    model, feeds = single_node("com.microsoft:VarlenNGramHashMapping", inputs, opset=21, **settings)
    for output, is_wanted in [(3, capacity), (2, optional[3] is not None)]:
        if not is_wanted:
            model.graph.node[0].output[output] = ""
            del model.graph.output[output]
    assert_same(ortolan.InferenceSession(model.SerializeToString()).run(None, feeds), peer(model, feeds))


IDS, BOXES = np.int64([[1, 2]]), [randn(1, 1, 2, 2), randn(1, 4)]
LSTM = [randn(1, 1, 1), randn(1, 4, 2), randn(1, 4, 1), *[None] * 5, *[randn(1, 1, 1)] * 2, randn(1, 1), randn(1, 2, 1)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Crop", [randn(1, 1, 4, 4)], {"border": [3, 0, 2, 0]}, "do not fit"),
        ("Crop", [randn(1, 1, 4, 4)], {"border": [1, 1, 0, 0], "scale": [4, 1]}, "do not fit"),
        ("Crop", [randn(1, 1, 4, 4)], {"border": [0, 0, -1, 0]}, "none negative"),
        ("ImageScaler", [randn(1, 3, 2, 2)], {"bias": [1.0]}, "1 biases"),
        (":Unique", [randn(2, 2)], {}, "must be a list"),
        (":Inverse", [randn(2, 3)], {}, "square"),
        (":MatMulInteger16", [randn(2, 2)] * 2, {}, "int16"),
        (":CropAndResize", [*BOXES, int32(1), int32(2, 2)], {}, "there are 1 images"),
        (":CropAndResize", [*BOXES, int32(0, 0), int32(2, 2)], {}, "batch_indices"),
        (":CropAndResize", [*BOXES, int32(0), int32(2, 0)], {}, "crop_size"),
        (":AttnLSTM", [*LSTM, int32(3)], {"hidden_size": 1}, "from 1 to 2, got 3"),
        (":AttnLSTM", LSTM, {"hidden_size": 2}, "W"),
        (":AttnLSTM", LSTM[:3], {"hidden_size": 1}, "input 11"),
        (":GatherPacked", [levels(2, 17), IDS], {"packed_type": 2, "K": 32}, "rows of 18 bytes"),
        (":GatherPacked", [levels(2, 18), IDS], {"packed_type": 2, "K": 33}, "multiple of 32"),
        (":GatherPacked", [levels(2, 18), IDS], {"packed_type": 4, "K": 32}, "known GGUF format"),
        (":MatMulFpQ4", [randn(1, 32), levels(20), Const([32, 1])], {}, "20"),
        (":NGramHashMapping", [IDS, np.ones(3, int), np.ones(6, int)], NGRAMS, "4 multipliers"),
        (":NGramHashMapping", [IDS, np.ones(4, int), np.arange(6)], NGRAMS, "must be positive"),
        (":NGramHashMapping", [IDS, *hash_tables(np.int64), IDS], NGRAMS, "past_ids"),
        (":VarlenNGramHashMapping", [IDS[0], *hash_tables(np.int64), int32(0, 5, 2)], NGRAMS, "must rise"),
        (":HyperConnectionPreMix", [randn(2, 7), randn(2, 3)], {"num_branches": 3}, "7"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    with pytest.raises(ortolan.Error, match=message):
        run_node(op.replace(":", "com.microsoft:"), inputs, **attributes)
