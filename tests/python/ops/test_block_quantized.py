import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

import ortolan
from formulas import steps_of
from quantized_support import levels, scales
from support import Const, assert_same, build_model, check_node, describe, load, peer, randn, run_node, single_node

MATMUL, GATHER = "com.microsoft:MatMulNBits", "com.microsoft:GatherBlockQuantized"


def unpacked(codes, bits):
    parts = [codes >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(len(codes), -1).astype(np.float32)


class Weights:
    def __init__(self, depth, columns, bits=4, block=32, zeros=None):
        blocks = -(-depth // block)
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "opset": 21}
        self.codes, self.scales = levels(columns, blocks, block * bits // 8), scales(columns, blocks)
        self.zeros, self.points = None, np.full((columns, blocks), 1 << bits - 1, np.float32)
        if zeros == "packed":
            self.zeros = levels(columns, -(-blocks * bits // 8))
            self.points = unpacked(self.zeros, bits)[:, :blocks]
        elif zeros == "float":
            self.zeros = self.points = self.points + randn(columns, blocks)
        self.levels, self.groups = unpacked(self.codes, bits)[:, :depth], np.arange(depth, dtype=np.int32) // block

    def inputs(self, given=Const):
        return [None if each is None else given(each) for each in (self.codes, self.scales, self.zeros)]

    def times(self, x):
        real = (self.levels - self.points[:, self.groups]) * self.scales[:, self.groups]
        return (x.astype(np.float64) @ real.T).astype(x.dtype)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("block", [16, 32, 128, 256])
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_matmul(bits, block, zeros):
    weights, x, bias = Weights(150, 37, bits, block, zeros), randn(2, 5, 150), randn(37)
    against = peer if zeros != "float" or bits == 4 else [weights.times(x) + bias]
    for given in (Const, np.asarray):
        inputs = [x, *weights.inputs(given), None, given(bias)]
        check_node(MATMUL, inputs, against=against, atol=1e-4, **weights.attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("rows", [(), (1,), (3,), (2, 65)])
def test_accuracy_level_4_rounds_only_the_input(bits, rows):
    weights = Weights(96, 40, bits, 32, "packed")
    x = levels(*rows, 96, dtype=np.int8, low=-127).astype(np.float32) / 64
    x[..., ::32] = 127 / 64  # So that 8 bits hold every block exactly.
    inputs = [x, *weights.inputs()]
    check_node(MATMUL, inputs, against=[weights.times(x)], atol=1e-4, accuracy_level=4, **weights.attributes)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("zeros", [None, "packed"])
def test_group_indices(shuffled, zeros):
    weights, x = Weights(64, 9, 4, 16, zeros), randn(3, 64)
    if shuffled:
        np.random.default_rng(0).shuffle(weights.groups)
    inputs = [x, *weights.inputs(), Const(weights.groups)]
    # With packed zero points, even a g_idx that changes nothing changes onnxruntime's answer.
    check_node(MATMUL, inputs, against=[weights.times(x)] if zeros else peer, **weights.attributes)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_matmul_of_narrow_floats(dtype):
    weights, x = Weights(64, 9), randn(3, 64, dtype=dtype)
    weights.scales = weights.scales.astype(dtype)
    check_node(MATMUL, [x, *weights.inputs()], against=[weights.times(x)], rtol=0.01, **weights.attributes)


def test_empty_weights_and_inputs():
    weights, bias = Weights(32, 5), randn(5)
    assert run_node(MATMUL, [randn(0, 32), *weights.inputs()], **weights.attributes)[0].shape == (0, 5)
    inputs = [randn(2, 32), Const(levels(0, 1, 16)), Const(scales(0)), None, None, Const(bias)]
    assert_same(run_node(MATMUL, inputs, **weights.attributes), [np.stack([bias, bias])])


@pytest.mark.parametrize(
    ("change", "groups", "message"),
    [
        ({"bits": 3}, None, "bits must be 2, 4 or 8"),
        ({"block_size": 24}, None, "power of two"),
        ({"N": 6}, None, "needs 96 elements of packed weights"),
        ({"N": 1 << 62}, None, "K and N must be from 0"),
        ({}, Const([1] * 32, np.int32), "g_idx names block 1, but there are 1"),
        ({}, Const([0], np.int32), "for each of 32 rows"),
    ],
)
def test_matmul_mistakes(change, groups, message):
    weights = Weights(32, 5)
    with pytest.raises(Exception, match=message):
        run_node(MATMUL, [randn(2, 32), *weights.inputs(), groups], **weights.attributes | change)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_gather_of_packed_rows(bits, with_zeros):
    zeros = Const(levels(11, -(-3 * bits // 8))) if with_zeros else None
    inputs = [Const(levels(11, 48 * bits // 8)), np.array([[3, -1], [0, 11]]), Const(scales(11, 3)), zeros]
    check_node(GATHER, inputs, against=peer, opset=21, bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("gather_axis", [0, 1, 2])
@pytest.mark.parametrize("quantize_axis", [0, 1, -1])
def test_gather_on_any_axes(dtype, gather_axis, quantize_axis):
    shape = [20, 18, 34]
    table = Const(levels(*shape, high=7).astype(dtype))
    shape[quantize_axis] = -(-shape[quantize_axis] // 16)
    parameters = [Const(scales(*shape).astype(np.float16)), Const(levels(*shape, high=7).astype(dtype))]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    inputs = [table, np.array([17, -3], np.int32), *parameters]
    check_node(GATHER, inputs, against=peer, rtol=1e-3, opset=21, block_size=16, **axes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("tied", [True, False])
def test_a_table_that_an_output_layer_shares_is_held_once(bits, zeros, dtype, tied):
    weights = Weights(96, 75, bits, 32, zeros)
    constants = {"codes": weights.codes, "scales": weights.scales.astype(dtype), "flat": np.array([75, -1])}
    constants["other_scales"] = constants["scales"] * (1 if tied else 2)
    points = [] if zeros is None else ["zeros"]
    constants |= dict.fromkeys(points, weights.zeros)
    shared = {"domain": "com.microsoft", "bits": bits, "block_size": 32}
    nodes = [
        make_node("Reshape", ["codes", "flat"], ["table"]),
        make_node("GatherBlockQuantized", ["table", "ids", "other_scales", *points], ["rows"], **shared),
        make_node("MatMulNBits", ["rows", "codes", "scales", *points], ["logits"], K=96, N=75, **shared),
    ]
    feeds = {"ids": np.arange(-75, 75).reshape(3, 50)}
    model = build_model(nodes, [describe("ids", feeds["ids"], free=True)], ["rows", "logits"], constants, opset=21)
    assert ("cpu:LowBitGather" in ortolan.describe_graph(model.SerializeToString())) == tied
    rows, logits = load(model).run(None, feeds)
    assert_same([rows], peer(model, feeds)[:1], rtol=1e-3)
    weights.scales = constants["scales"].astype(np.float32)
    assert_same([logits], [weights.times(rows)], rtol=2e-3, atol=1e-3)


def test_gather_of_8_bit_floats_with_one_scale():
    table = randn(5, 7).astype(ml_dtypes.float8_e4m3fn)
    inputs = [Const(table), np.array([4, 1]), Const([[0.5]], np.float32)]
    check_node(GATHER, inputs, against=[table[[4, 1]].astype(np.float32) / 2], opset=21, block_size=0)


def test_gather_with_too_few_scales_is_refused():
    with pytest.raises(Exception, match=r"must have the shape \[4, 2\]"):
        run_node(GATHER, [levels(4, 16), np.array([0]), scales(4, 1)], block_size=16)


BNB4 = "com.microsoft:MatMulBnb4"


def bnb4_weights(depth, columns, block):
    count = depth * columns
    return [levels(-(-count // 2)), scales(-(-count // block))], {"K": depth, "N": columns, "block_size": block}


@pytest.mark.parametrize("kind", [0, 1], ids=["FP4", "NF4"])
@pytest.mark.parametrize(
    ("depth", "columns", "block"), [(128, 70, 64), (96, 33, 64), (24, 5, 256), (13, 7, 16), (67, 130, 16)]
)
@pytest.mark.parametrize("rows", [(1,), (2, 9), (0,)])
def test_bnb4(kind, depth, columns, block, rows):
    weights, sizes = bnb4_weights(depth, columns, block)
    options = {"opset": 21, "quant_type": kind, **sizes}
    # With transB=0, onnxruntime misreads the matrix, so the reference is the one that it multiplies by otherwise.
    [matrix] = peer(*single_node(BNB4, [np.eye(depth, dtype=np.float32), *weights], **options))
    gradient = randn(*rows, columns)
    for given in (weights, list(map(Const, weights))):
        check_node(BNB4, [randn(*rows, depth), *given], against=peer, **options)
        check_node(BNB4, [gradient, *given], against=[gradient @ matrix.T], transB=0, **options)


@pytest.mark.parametrize("kind", [0, 1], ids=["FP4", "NF4"])
def test_bnb4_stays_packed_and_has_the_exact_levels(kind):
    weights, sizes = bnb4_weights(96, 40, 64)
    inputs = [np.eye(96, dtype=np.float32), Const(weights[0]), Const(np.ones_like(weights[1]))]
    check_node(BNB4, inputs, against=peer, opset=21, rtol=0, atol=0, quant_type=kind, **sizes)
    assert steps_of(single_node(BNB4, inputs, quant_type=kind, **sizes)[0]) == ["cpu:LowBitLinear"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"N": 9}, "bytes of packed weights"),
        ({"block_size": 16}, "absmax must hold 16 scales"),
        ({"block_size": 48}, "power of two"),
        ({"quant_type": 2}, "quant_type"),
        ({"K": 16}, "cannot multiply"),
    ],
)
def test_bnb4_refuses(changes, reason):
    weights, sizes = bnb4_weights(32, 8, 32)
    with pytest.raises(Exception, match=reason):
        run_node(BNB4, [randn(2, 32), *map(Const, weights)], **sizes | {"quant_type": 0} | changes)
