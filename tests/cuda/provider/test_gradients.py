"""The training operators, against the CPU provider."""

import numpy as np
import pytest

import cuda_support
from support import Const, randn


def check_op(op, *inputs, **attributes):
    cuda_support.check_op(f"ortolan:{op}", *inputs, opsets={"ortolan": 1}, **attributes)


@pytest.mark.parametrize("length", [1, 33, 700])
def test_rows(length):
    dy, x, scale = randn(2, 3, length), randn(2, 3, length, seed=1), randn(length)
    check_op("SoftmaxGrad", dy, abs(x) / length)
    check_op("LogSoftmaxGrad", dy, -abs(x) - np.float32(np.log(length)))
    statistics = abs(randn(2, 3, 1)), randn(2, 3, 1, seed=1)
    check_op("RowNormGrad", dy, x, scale, *statistics, outputs=3)
    check_op("RowNormGrad", dy, x, scale, statistics[0], outputs=3)


@pytest.mark.parametrize("each_image", [0, 1])
@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4, 5)])
def test_channels(shape, each_image):
    center = randn(shape[0] if each_image else 1, 3, *[1] * (len(shape) - 2))
    check_op("ChannelMoments", randn(*shape) + 9, outputs=2, each_image=each_image)
    check_op("ChannelSums", randn(*shape), randn(*shape, seed=1), center, outputs=2, each_image=each_image)


@pytest.mark.parametrize("padding", [-1, 2])
def test_embedding(padding):
    indices = np.random.default_rng(0).integers(0, 6, (3, 50))
    check_op("EmbeddingGrad", randn(3, 50, 5), indices, Const([9]), padding_index=padding)


@pytest.mark.parametrize("ratio", [0.0, 0.3, 1.0])
def test_dropout_draws_the_cpus_mask(ratio):
    check_op("DropoutMask", randn(3, 700), np.array(2**61 + 12345), ratio=ratio)


@pytest.mark.parametrize("ratio", [0.0, 0.25])
@pytest.mark.parametrize(("key_heads", "causal", "masked"), [(4, 0, True), (2, 1, False)])
def test_attention(key_heads, causal, masked, ratio):
    mask = np.where(randn(2, 1, 5, 37) > 1, -np.inf, randn(37)).astype(np.float32) if masked else None
    inputs = randn(2, 4, 5, 8), randn(2, key_heads, 37, 8), randn(2, key_heads, 37, 6), mask, np.array(77)
    settings = {"scale": 0.4, "ratio": ratio, "is_causal": causal}
    check_op("TrainingAttention", *inputs, **settings)
    check_op("TrainingAttentionGrad", *inputs, randn(2, 4, 5, 6), outputs=4, **settings)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("shape", [(6, 4), (2, 4, 3, 5)])
def test_loss(shape, reduction):
    targets = np.random.default_rng(0).integers(-1, 4, (shape[0], *shape[2:]))
    for weights in ([], [abs(randn(4))]):
        inputs = randn(*shape), targets, *weights
        cuda_support.check_op("NegativeLogLikelihoodLoss", *inputs, reduction=reduction, ignore_index=-1)
