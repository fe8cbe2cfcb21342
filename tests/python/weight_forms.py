"""Single nodes with large weights."""

import numpy as np

from support import Const, randn


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8).view(dtype)


# A node for each form of weights, which take 8 MiB.
LAYERS = {
    "Gather": lambda: ([Const(randn(2048, 1024)), np.array([3])], {}),
    "MatMul": lambda: ([randn(1, 2048), Const(randn(2048, 1024))], {}),
    "Conv": lambda: ([randn(1, 2048, 2, 2), Const(randn(1024, 2048, 1, 1))], {}),
    "ConvTranspose": lambda: ([randn(1, 1024, 2, 2), Const(randn(1024, 512, 2, 2))], {}),
    "LSTM": lambda: ([randn(2, 1, 512), Const(randn(1, 2048, 512)), Const(randn(1, 2048, 512, seed=1))], {}),
    "MatMulInteger": lambda: ([codes(1, 4096), Const(codes(4096, 2048, dtype=np.int8))], {}),
    "com.microsoft:MatMulNBits": lambda: (
        [randn(1, 4096), Const(codes(4096, 32, 64)), Const(randn(4096, 32))],
        {"K": 4096, "N": 4096, "bits": 4, "block_size": 128},
    ),
}
