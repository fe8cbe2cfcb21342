"""The micro-kernels that only WebAssembly has, at sizes and values that reach each of their methods."""

import numpy as np
import pytest

from support import Const, assert_same, peer, single_node

# Each gives integers from -128 to 127 around 0.
SPREADS = {
    "narrow": lambda rng, shape: rng.normal(0, 12, shape),
    "outliers": lambda rng, shape: rng.normal(0, 28, shape) * rng.choice([1, 9], shape, p=[0.998, 0.002]),
    "uniform": lambda rng, shape: rng.integers(-128, 128, shape),
    "highest": lambda rng, shape: np.full(shape, 127),
    "lowest": lambda rng, shape: np.full(shape, -128),
    "window's edge": lambda rng, shape: rng.integers(62, 64, shape),
    "int16's edge": lambda rng, shape: rng.integers(64, 66, shape) * rng.choice([-1, 1], shape[1:]),
}


def draw(rng, spread, shape, zero=0):
    return np.clip(SPREADS[spread](rng, shape), -128, 127).astype(np.int64) + zero


@pytest.mark.parametrize("weights", SPREADS)
@pytest.mark.parametrize("inputs", SPREADS)
def test_int8_products_are_exact(run_on_web, inputs, weights):
    rng = np.random.default_rng(0)
    for rows, depth, columns, zero in [(1, 384, 64, 128), (2, 7, 3, 0), (9, 404, 76, 255), (69, 776, 132, 90)]:
        x = np.clip(draw(rng, inputs, (rows, depth), zero), 0, 255)
        w = draw(rng, weights, (depth, columns))
        model, feeds = single_node(
            "MatMulInteger", [x.astype(np.uint8), Const(w.astype(np.int8)), np.array(zero, np.uint8)]
        )
        assert_same(run_on_web(model, [*feeds.values()]), [((x - zero) @ w).astype(np.int32)])


@pytest.mark.parametrize(("channels", "group"), [(3, 1), (40, 1), (40, 2), (20, 20)])
def test_int8_convolutions_are_exact(run_on_web, channels, group):
    rng = np.random.default_rng(0)
    x = draw(rng, "outliers", (2, channels, 9, 11), 128).astype(np.uint8)
    w = draw(rng, "outliers", (20, channels // group, 3, 3), 128).astype(np.uint8)
    zeros = [np.array(zero, np.uint8) for zero in (120, 131)]
    model, feeds = single_node("ConvInteger", [x, *map(Const, [w, *zeros])], opset=21, group=group, pads=[1] * 4)
    assert_same(run_on_web(model, [*feeds.values()]), peer(model, feeds))


@pytest.mark.parametrize("rows", [1, 5, 31])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("level", [0, 4])
def test_low_bit_products(run_on_web, rows, bits, level):
    rng = np.random.default_rng(0)
    # Whole numbers with 127 in each block lose nothing when they are rounded to int8.
    x = rng.integers(-127, 128, (rows, 96)).astype(np.float32)
    x[:, ::32] = 127
    codes, scales = rng.integers(0, 2**bits, (21, 3, 32)), rng.random((21, 3), np.float32)
    packed = (codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4).astype(np.uint8)
    sizes = {"K": 96, "N": 21, "bits": bits, "block_size": 32, "accuracy_level": level}
    model, feeds = single_node("com.microsoft:MatMulNBits", [x, Const(packed), Const(scales)], **sizes)
    expected = (x @ ((codes - 2 ** (bits - 1)) * scales[..., None]).reshape(21, 96).T).astype(np.float32)
    assert_same(run_on_web(model, [*feeds.values()]), [expected], atol=1e-6 * abs(expected).max())
