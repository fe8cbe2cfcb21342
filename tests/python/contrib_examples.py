"""A small valid use of each operator that the standard lacks, and that onnxruntime has for more than one type."""

import numpy as np

from examples import Example
from quantized_support import levels, scales
from support import randn


def use(*inputs, outputs=1, **attributes):
    return Example([None if each is None else np.asarray(each) for each in inputs], attributes, outputs)


def small(*shape, dtype=np.uint8):
    """Whole numbers that every type can hold."""
    return levels(*shape, dtype=dtype, low=1, high=4)


def experts(outputs, inputs):
    return levels(2, outputs, inputs // 2), scales(2, outputs)


MATRIX, TOKENS, STREAMS = small(4, 4).astype(np.float32), randn(1, 3, 16), randn(2, 3, 4)
SCALE, ZERO = np.float32(0.5), np.uint8(1)
BYTES, IMAGE, GRID = [small(4, 4), SCALE, ZERO], [small(1, 2, 4, 4), SCALE, ZERO], [np.float32(0.37), ZERO]
HASHES, NGRAMS = [np.int32([3, 5]), np.int32([7])], {"max_ngram_size": 2, "n_head_per_ngram": 1, "pad_id": 0}
STEPS, ROTATION = randn(2, 1, 1), [randn(4, 4), randn(4, 4, seed=1)]

DEFAULT_DOMAIN = {
    "DynamicSlice": use(MATRIX, [1], [3]),
    "MemcpyFromHost": use(MATRIX),
    "MemcpyToHost": use(MATRIX),
    "SimplifiedLayerNormalization": use(MATRIX, randn(4)),
}

MICROSOFT = {
    "AttnLSTM": use(
        STEPS, randn(1, 4, 2), randn(1, 4, 1), *[None] * 5, *[STEPS[:1]] * 2, STEPS[0], randn(1, 2, 1), hidden_size=1
    ),
    "BranchwiseRMSNorm": use(STREAMS, randn(4)),
    "CDist": use(MATRIX, randn(3, 4)),
    "DequantizeLinear": use(*BYTES),
    "DynamicQuantizeLSTM": use(
        STEPS, small(1, 1, 4), small(1, 1, 4), *[None] * 5, *[[SCALE], [ZERO]] * 2, hidden_size=1
    ),
    "DynamicQuantizeMatMul": use(MATRIX, *BYTES),
    "EngramGate": use(STREAMS[None], STREAMS[None] + 1, randn(1, 2, 4), randn(3, 4), randn(3, 4, seed=1)),
    "ExpandDims": use(MATRIX, np.int32(1)),
    "FusedMatMul": use(MATRIX, MATRIX, transB=1, alpha=0.5),
    "GatedAdd": use(MATRIX, MATRIX, randn(4, 1)),
    "GatedDeltaNet": use(*[randn(3, 2, 4) / 2] * 3, np.int32([0, 3]), -abs(randn(3, 2)), abs(randn(3, 2))),
    "GatedRMSNorm": use(TOKENS, randn(8), TOKENS + 1),
    "GatherBlockQuantized": use(small(2, 16), [1, 0], randn(2, 1), block_size=32),
    "GatherND": use(MATRIX, [[1, 2]]),
    "GatherPacked": use(small(2, 34) * 15, [1, 0], packed_type=8, K=32, output_dtype=1),
    "GroupQueryAttention": use(
        *[TOKENS] * 3, None, None, np.int32([2]), np.int32(3), outputs=3, num_heads=2, kv_num_heads=2
    ),
    "HyperConnectionPostMix": use(STREAMS, randn(2, 4), randn(2, 3), randn(2, 3, 3)),
    "HyperConnectionPreMix": use(STREAMS, randn(2, 3)),
    "Inverse": use(MATRIX + 8 * np.eye(4, dtype=np.float32)),
    "LinearAttentionGate": use(TOKENS, randn(16), randn(16, seed=1)),
    "MatMulIntegerToFloat": use(small(4, 4), small(4, 3), SCALE, SCALE, ZERO, ZERO),
    "MatMulNBits": use(TOKENS, small(2, 1, 8), randn(2), np.uint8([3, 4]), K=16, N=2, block_size=16),
    "MoEGroupRouter": use(randn(3, 4), randn(4), top_k=2),
    "MRotaryEmbedding": use(
        TOKENS, [[[0, 1, 2]], [[1, 1, 3]], [[2, 0, 0]]], *ROTATION, mrope_section=[2, 1, 1], num_heads=2
    ),
    "MurmurHash3": use(np.int32([1, 2])),
    "NGramHashMapping": use(np.int32([[1, 0, 2]]), *HASHES, **NGRAMS),
    "NhwcMaxPool": use(IMAGE[0], kernel_shape=[2, 2]),
    "QAttention": use(small(1, 3, 4), small(4, 12), randn(12), SCALE, SCALE, None, ZERO, ZERO, num_heads=2),
    "QGemm": use(*BYTES, *BYTES, None, *GRID),
    "QLinearAdd": use(*BYTES, *BYTES, *GRID),
    "QLinearAveragePool": use(*IMAGE, *GRID, kernel_shape=[2, 2]),
    "QLinearConcat": use(*GRID, *BYTES, *BYTES, axis=0),
    "QLinearConv": use(*IMAGE, small(2, 2, 1, 1), SCALE, ZERO, *GRID),
    "QLinearGlobalAveragePool": use(*IMAGE, *GRID),
    "QLinearLeakyRelu": use(*BYTES, *GRID),
    "QLinearMul": use(*BYTES, *BYTES, *GRID),
    "QLinearSigmoid": use(*BYTES, *GRID),
    "QLinearSoftmax": use(*BYTES, np.float32(1 / 256), ZERO, opset=13),
    "QLinearWhere": use(MATRIX > 2, *BYTES, *BYTES, *GRID),
    "QMoE": use(
        TOKENS[0], randn(3, 2), *experts(32, 16), None, *experts(16, 16), k=1, activation_type="swiglu", swiglu_fusion=1
    ),
    "QuantizeLinear": use(MATRIX, SCALE, ZERO),
    "Range": use(1, 7, 2),
    "RotaryEmbedding": use(TOKENS, [[0, 1, 2]], *ROTATION),
    "ScaledSiLU": use(MATRIX, SCALE),
    "SkipLayerNormalization": use(TOKENS, TOKENS, randn(16), randn(16, seed=1)),
    "SkipSimplifiedLayerNormalization": use(TOKENS, TOKENS, randn(16)),
    "Trilu": use(MATRIX),
    "UnfoldTensor": use(MATRIX, size=2),
    "VarlenCausalConvWithState": use(MATRIX, randn(4, 1, 3), np.int32([0, 4]), None, randn(1, 4, 2), outputs=2),
    "VarlenNGramHashMapping": use(np.int32([1, 0, 2]), *HASHES, np.int32([0, 3]), **NGRAMS),
}

EXAMPLES = DEFAULT_DOMAIN | {f"com.microsoft:{name}": example for name, example in MICROSOFT.items()}
