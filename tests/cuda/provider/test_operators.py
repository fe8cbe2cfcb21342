"""Every kernel but attention's, against the CPU provider."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, int4, uint4
from onnx import TensorProto, helper

from cuda_support import CUDA, check_model, check_op, each_float, on_cuda
from formulas import Formula
from support import Const, randn, single_node

NUMBERS = [np.float32, np.float16, bfloat16, np.int32, np.int64]
each_number = pytest.mark.parametrize("dtype", NUMBERS)
each_type = pytest.mark.parametrize("dtype", [*NUMBERS, np.bool_])


def values(*shape, dtype, seed=0):
    x = randn(*shape, seed=seed)
    return x > 0 if dtype == np.bool_ else (x * (9 if np.dtype(dtype).kind == "i" else 1)).astype(dtype)


def ints(*numbers):
    return Const(numbers, np.int64)


@each_float
@pytest.mark.parametrize(
    "op",
    [
        *("Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Sigmoid", "Swish", "Tanh", "Gelu", "Erf", "Exp", "Log"),
        *("Sqrt", "Softplus", "Sin", "Cos", "Neg", "Abs", "Reciprocal", "IsNaN", "IsInf", "Sign"),
        *("Floor", "Ceil", "Round", "Log1p", "Expm1"),
    ],
)
def test_function_of_one_float(op, dtype):
    check_op(op, (3 * randn(3, 44)).astype(dtype))
    check_op(op, np.array([0, 9, -9, 1e-3, -100, 2.5, np.nan, np.inf, -np.inf], dtype))


@each_number
@pytest.mark.parametrize(
    "op", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]
)
def test_function_of_two_numbers(op, dtype):
    def operand(*shape):
        x = values(*shape, dtype=dtype, seed=1)
        return np.where(x == 0, 1, x).astype(dtype)

    x = values(3, 5, 8, dtype=dtype)
    for other in (operand(3, 5, 8), operand(5, 1), Const(operand(8)), Const(2, dtype), np.where(x == 0, 1, x)):
        check_op(op, x, other)
    check_op(op, Const(2, dtype), operand(7))


@each_number
@pytest.mark.parametrize("fmod", [0, 1])
def test_remainders(fmod, dtype):
    check_op("Mod", np.arange(-9, 9).astype(dtype), np.array([[4], [-4], [-1]], dtype), fmod=fmod)


def test_more_axes_than_a_kernel_takes():
    check_op("Add", randn(2, 1, 2, 1, 2, 1, 2, 1, 3), randn(1, 3, 1, 2, 1, 2, 1, 2, 1))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_wrap_around(dtype):
    edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, -7], dtype)
    for op in ("Add", "Mul", "Div"):
        check_op(op, edges, np.array([-1, 2, 2], dtype))
    check_op("Neg", edges)
    check_op("Abs", edges)


def test_logic():
    a, b = values(4, 9, dtype=np.bool_), values(9, dtype=np.bool_)
    for op in ("And", "Or", "Xor", "Equal"):
        check_op(op, a, b)
    check_op("Not", a)


@each_type
def test_cast_and_where(dtype):
    for to in (*NUMBERS, np.bool_):
        for shape in ((2, 12), (7,)):
            check_op("Cast", values(*shape, dtype=dtype), to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))
    check_op("CastLike", values(5, dtype=dtype), randn(2))
    check_op("Where", values(3, 8, dtype=np.bool_), values(3, 1, dtype=dtype), values(8, dtype=dtype))
    check_op("Where", values(3, 7, dtype=np.bool_), Const(1, dtype), values(7, dtype=dtype))


@each_float
def test_functions_with_parameters(dtype):
    x = randn(3, 10, dtype=dtype)
    check_op("Gelu", x, approximate="tanh")
    check_op("LeakyRelu", x, alpha=0.3)
    check_op("PRelu", x, Const(randn(10, dtype=dtype)))
    check_op("IsInf", np.array([np.inf, -np.inf, 1], dtype), detect_positive=0)
    check_op("Pow", x, Const(2, dtype))
    check_op("Pow", x, Const(3, np.int64))
    check_op("Pow", abs(x), randn(10, dtype=dtype))
    check_op("Clip", x, Const(-0.5, dtype), Const(0.25, dtype))
    check_op("Clip", x, None, np.array(0.25, dtype))
    check_op("Clip", values(9, dtype=np.int64), Const(-2), Const(3))
    statistics = [randn(3, seed=seed, dtype=dtype) for seed in range(4)]
    check_op("BatchNormalization", randn(2, 3, 4, 5, dtype=dtype), *statistics[:3], abs(statistics[3]))


@each_type
def test_movement(dtype):
    x = values(2, 3, 8, dtype=dtype)
    check_op("Transpose", x, perm=[2, 0, 1])
    check_op("Reshape", x, np.array([4, -1]))
    check_op("Flatten", x)
    check_op("Unsqueeze", x, ints(1))
    check_op("Squeeze", x[:1], ints(0))
    check_op("Expand", x[:, :1], np.array([2, 2, 5, 8]))
    check_op("Slice", x, np.array([6, 1]), ints(0, 3), ints(2, 1), ints(-2, 1))
    check_op("Split", x, ints(3, 5), axis=2, outputs=2)
    check_op("Concat", x, x[:, :0], x[:, :2], axis=1)
    check_op("Tile", x, ints(2, 1, 3))
    check_op("Pad", x, ints(0, 2, -1, 1, -1, 3), Const(1, dtype))
    check_op("Pad", x, ints(-9, 4), None, ints(-1))
    for mode in ("reflect", "edge", "wrap"):
        check_op("Pad", x, ints(0, 7, -1, 1, 2, 3), mode=mode)
    check_op("Concat", x[:1, :0], x, axis=1)
    check_op("Trilu", x, Const(1))
    check_op("Trilu", x, upper=0)
    value = helper.make_tensor("", helper.np_dtype_to_tensor_dtype(x.dtype), [1], np.ones(1, dtype))
    check_op("ConstantOfShape", np.array([30, 5]), value=value)
    check_op("TensorScatter", x, x[:, :2] * x[:, 1:], np.array([1, 0]))
    check_op("TensorScatter", x, x[:, :2] * x[:, 1:], np.array([5, -3]), mode="circular")


@each_type
def test_gathers(dtype):
    for width in (16, 6, 3):
        x = values(4, 5, width, dtype=dtype)
        check_op("Gather", x, np.array([[4, -5], [0, 2]], np.int32), axis=1)
        check_op("Gather", Const(x), np.array([3, 3, 0]))
        check_op("Gather", x, Const(-2), axis=2)
        check_op("GatherND", x, np.array([[[3, -1], [0, 2]]]))
        check_op("GatherND", x, np.arange(8).reshape(4, 2, 1) % 5, batch_dims=1)
    check_op("GatherElements", x, np.arange(-5, 5).repeat(6).reshape(3, 10, 2)[:, :, :2] % 5 - 2, axis=1)


@each_number
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_merge_repeated_indices_in_order(reduction, dtype):
    rng = np.random.default_rng(0)
    x = values(5, 7, 3, dtype=dtype)
    for count in (1, 40):
        indices = rng.integers(-7, 7, (4, count, 2))
        check_op("ScatterElements", x, indices, values(*indices.shape, dtype=dtype), axis=1, reduction=reduction)
        for depth in (1, 2, 3):
            tuples = rng.integers(-3, 3, (count, depth))
            check_op("ScatterND", x, tuples, values(count, *x.shape[depth:], dtype=dtype), reduction=reduction)


@each_number
@pytest.mark.parametrize("length", [1, 16, 17, 300])
def test_largest_elements(length, dtype):
    x = np.round(values(2, length, 3, dtype=dtype) * 4).astype(dtype)  # With many ties.
    for flag in (0, 1):
        for op in ("ArgMax", "ArgMin"):
            check_op(op, x, axis=1, select_last_index=flag, keepdims=flag)
        for k in {1, min(20, length), length}:
            check_op("TopK", x, ints(k), axis=1, largest=flag, outputs=2)


def test_nan_among_the_largest_elements():
    x = np.array([[1, np.nan, -np.inf, np.inf, np.nan, 0]], np.float32)
    for flag in (0, 1):
        check_op("ArgMax", x, axis=1, select_last_index=flag)
        check_op("ArgMin", x, axis=1, select_last_index=flag)
        check_op("TopK", x, ints(6), largest=flag, outputs=2)


@each_float
@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
        {"mode": "linear"},
        {"mode": "linear", "antialias": 1, "coordinate_transformation_mode": "align_corners"},
        {"mode": "cubic", "exclude_outside": 1},
    ],
)
def test_resize(attributes, dtype):
    x = randn(2, 4, 5, 7, dtype=dtype)
    check_op("Resize", x, None, Const([1, 1, 2, 0.5], np.float32), **attributes)
    check_op("Resize", x, None, None, np.array([3, 9]), axes=[2, 3], **attributes)
    check_op("Resize", x, None, Const([1, 1, 1, 1.05], np.float32), **attributes)
    graph = Formula(dtype)
    y = graph.input(x).Transpose(perm=[0, 3, 1, 2]).Resize(None, np.float32([1, 1, 1.5, 2]), **attributes)
    check_model(graph.model(y), graph.feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_range(dtype):
    check_op("Range", np.array(900, dtype), np.array(-7, dtype), np.array(-3, dtype))


@each_float
@pytest.mark.parametrize(
    ("a", "b"),
    [
        *[((5, 7), (7, 3)), ((2, 5, 7), (7, 3)), ((5, 7), (2, 7, 3)), ((2, 1, 5, 7), (3, 7, 4)), ((7,), (2, 7, 3))],
        *[((2, 5, 7), (7,)), ((7,), (7,)), ((1, 7), (7, 1)), ((5, 1), (1, 3)), ((5, 0), (0, 3)), ((0, 7), (7, 3))],
    ],
)
def test_matmul(a, b, dtype):
    check_op("MatMul", randn(*a, dtype=dtype), randn(*b, dtype=dtype))


@each_float
def test_products_of_views(dtype):
    graph = Formula(dtype)
    a, b = graph.input(randn(2, 6, 3, 6, dtype=dtype)), graph.input(randn(2, 6, 3, 6, dtype=dtype, seed=1))
    views = [
        lambda x: x.Transpose(perm=[0, 2, 1, 3]),
        lambda x: x.Transpose(perm=[0, 2, 3, 1]),
        lambda x: x.Transpose(perm=[0, 2, 1, 3]).Slice([-1], [-9], [2], [-1]),
        lambda x: x.Transpose(perm=[0, 2, 1, 3]).Slice([0], [1], [2]).Expand([2, 3, 6, 6]),
    ]
    check_model(graph.model(*(left(a) @ right(b) for left in views for right in views)), graph.feeds)
    check_op("Gemm", randn(7, 5, dtype=dtype), randn(3, 7, dtype=dtype), randn(3, dtype=dtype), transA=1, transB=1)


@each_float
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,jk,kl->l...i", [(2, 3, 4), (4, 5), (5, 2)]),
        ("iij->j", [(3, 3, 4)]),
        ("i,j", [(3,), (4,)]),
        ("ij,ij", [(3, 4), (3, 4)]),
        ("ij,jk", [(3, 0), (0, 2)]),
    ],
)
def test_einsum(equation, shapes, dtype):
    check_op("Einsum", *((randn(*shape) / 2).astype(dtype) for shape in shapes), equation=equation)


@each_float
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("rows", "depth", "block"), [(1, 560, 32), (3, 48, 16), (2, 37, 16), (9, 160, 128)])
def test_product_with_low_bit_weights(rows, depth, block, bits, dtype):
    rng, columns, blocks = np.random.default_rng(bits), 11, -(-depth // block)
    codes = Const(rng.integers(0, 256, (columns, blocks, block * bits // 8)), np.uint8)
    scales = Const(randn(columns, blocks) / 2**bits / 8, dtype)
    packed = Const(rng.integers(0, 256, (columns, -(-blocks * bits // 8))), np.uint8)
    x, settings = randn(rows, depth, dtype=dtype), {"K": depth, "N": columns, "bits": bits, "block_size": block}
    for more in ([], [packed], [Const(randn(columns, blocks) + 2, dtype), None, Const(randn(columns), dtype)]):
        check_op("com.microsoft:MatMulNBits", x, codes, scales, *more, **settings)


@each_float
@pytest.mark.parametrize(("codes", "low", "high"), [(np.uint8, 0, 256), (int4, -8, 8), (uint4, 0, 16)])
def test_rows_of_a_low_bit_table(codes, low, high, dtype):
    rng, per_byte = np.random.default_rng(0), 2 if codes == np.uint8 else 1
    table, zeros = (Const(rng.integers(low, high, (5, size // per_byte)), codes) for size in (64, 4))
    inputs = table, np.array([[4, -5, 9], [0, 2, 2]]), Const(randn(5, 4), dtype)
    for more in ([], [zeros]):
        check_op("com.microsoft:GatherBlockQuantized", *inputs, *more, block_size=16)


@each_float
@pytest.mark.parametrize("length", [1, 7, 128, 301, 1100])
def test_rows(length, dtype):
    x, scale, bias = (randn(*shape, length, dtype=dtype) for shape in ((2, 2), (), (1,)))
    check_op("Softmax", x * 4)
    check_op("LogSoftmax", x)
    check_op("LayerNormalization", x + 3, Const(scale), Const(bias))
    check_op("RMSNormalization", x, scale)


@each_float
def test_rows_along_other_axes(dtype):
    x = randn(2, 5, 3, dtype=dtype)
    check_op("Softmax", x, axis=1)
    check_op("Softmax", np.array([[-np.inf, 0, 1], [-np.inf] * 3, [np.nan, 0, 0]], dtype))
    check_op("LayerNormalization", x, Const(randn(3, dtype=dtype)), axis=1)
    check_op("RMSNormalization", x, Const(randn(3, dtype=np.float16)))
    check_op("LayerNormalization", x, Const(randn(3, dtype=dtype)), outputs=3)
    check_op("ReduceL2", x, ints(0, 2))
    check_op("ReduceSumSquare", x, ints(1))
    check_op("GlobalAveragePool", x)
    check_op("GlobalMaxPool", x)


@each_float
@pytest.mark.parametrize("shape", [(2, 6, 5, 3), (1, 6, 3000), (3, 6)])
def test_norms_over_channels(shape, dtype):
    graph = Formula(dtype)
    x = (randn(*shape) + 2).astype(dtype)
    scale, bias = (randn(6, dtype=dtype, seed=seed) for seed in (0, 1))
    channels_last = graph.input(np.moveaxis(x, 1, -1).copy()).Transpose(perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])
    results = []
    for each in (graph.input(x), channels_last):
        results += [
            each.GroupNormalization(scale, bias, num_groups=2),
            each.BatchNormalization(scale, bias, bias, abs(scale)),
        ]
        results += [each.InstanceNormalization(scale, bias)] * (x.ndim > 2)
    check_model(graph.model(*results), graph.feeds)


@each_number
def test_long_lines_are_reduced_in_parts(dtype):
    check_op("ReduceMean", values(2, 17001, dtype=dtype) + dtype(1), ints(1))
    check_op("ReduceMax", values(700, 33, dtype=dtype), ints(0))


@each_number
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
def test_reductions(op, dtype):
    x = values(3, 37, 35, dtype=dtype)
    for axes in ((0,), (1,), (-1,), (0, 2), (1, 2)):
        check_op(op, x, ints(*axes), keepdims=len(axes) - 1)
    check_op(op, x[:, :3, :4])
    check_op(op, x[:, :0], ints(1))
    check_op(op, x[:, :2], noop_with_empty_axes=1)


@each_number
def test_running_sums(dtype):
    x = np.round(values(2, 77, 3, dtype=dtype))
    for exclusive, reverse in np.ndindex(2, 2):
        check_op("CumSum", x, Const(1), exclusive=exclusive, reverse=reverse)


@each_float
@pytest.mark.parametrize(
    ("x", "weights", "attributes"),
    [
        ((2, 3, 9, 8), (5, 3, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
        ((2, 8, 7, 6), (8, 4, 3, 2), {"group": 2, "dilations": [2, 1], "auto_pad": "SAME_UPPER"}),
        ((2, 8, 5, 5), (6, 8, 1, 1), {}),
        ((1, 8, 5, 5), (1, 8, 1, 1), {"strides": [2, 2]}),
        ((1, 4, 3, 3), (4, 4, 1, 1), {"pads": [0, 0, 1, 1]}),
        ((2, 8, 7, 7), (8, 1, 3, 3), {"group": 8, "pads": [1] * 4, "strides": [2, 2]}),
        ((1, 4, 6, 5), (8, 1, 3, 3), {"group": 4, "pads": [2] * 4, "dilations": [2, 2]}),
        ((2, 4, 11), (6, 4, 3), {"pads": [1, 1], "strides": [2]}),
        ((1, 2, 4, 4, 4), (3, 2, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 0]}),
    ],
)
def test_convolution(x, weights, attributes, dtype):
    image, kernel, bias = randn(*x, dtype=dtype), (randn(*weights) / 4).astype(dtype), randn(weights[0], dtype=dtype)
    check_op("Conv", image, kernel, bias, **attributes)
    graph = Formula(dtype)
    channels_last = graph.input(np.moveaxis(image, 1, -1).copy()).Transpose(perm=[0, len(x) - 1, *range(1, len(x) - 1)])
    model = graph.model(channels_last.Conv(kernel, bias, **attributes).Relu())
    for use_cudnn in (0, 1):
        check_model(model, graph.feeds, use_cudnn=use_cudnn)


@each_float
@pytest.mark.parametrize(
    ("x", "weights", "attributes"),
    [
        ((2, 4, 5, 4), (4, 3, 2, 2), {"strides": [2, 2]}),
        ((1, 4, 5, 4), (4, 3, 3, 4), {"strides": [2, 3], "pads": [1, 2, 0, 1], "output_padding": [1, 2], "group": 2}),
        ((2, 3, 4, 4), (3, 1, 3, 3), {"dilations": [2, 3], "strides": [3, 2], "group": 3, "auto_pad": "SAME_UPPER"}),
        ((2, 2, 7), (2, 5, 4), {"strides": [2], "output_shape": [15]}),
        ((1, 2, 2, 3, 2), (2, 2, 2, 2, 3), {"strides": [1, 2, 1]}),
    ],
)
def test_transposed_convolution(x, weights, attributes, dtype):
    image, kernel = randn(*x, dtype=dtype), randn(*weights, dtype=dtype)
    check_op("ConvTranspose", image, kernel, **attributes)
    bias = Const(randn(weights[1] * attributes.get("group", 1), dtype=dtype))
    check_op("ConvTranspose", image, Const(kernel), bias, **attributes)


@each_float
@pytest.mark.parametrize(
    ("op", "more"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
def test_pooling(op, more, dtype):
    check_op(op, randn(2, 3, 8, 7, dtype=dtype), kernel_shape=[3, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1, **more)
    graph = Formula(dtype)
    x = graph.input(randn(2, 9, 8, dtype=dtype)).Transpose(perm=[0, 2, 1])
    check_model(graph.model(graph.op(op, x, kernel_shape=[3], dilations=[2], pads=[2, 1], **more)), graph.feeds)


@each_float
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved, dtype):
    table, places = [Const(randn(9, 3, dtype=dtype, seed=seed)) for seed in (0, 1)], np.array([[8, 0, 3], [1, 2, 2]])
    settings = {"interleaved": interleaved, "rotary_embedding_dim": 6}
    check_op("RotaryEmbedding", randn(2, 4, 3, 8, dtype=dtype), *table, places, **settings)
    angles = [randn(2, 3, 3, dtype=dtype, seed=seed) for seed in (0, 1)]
    check_op("RotaryEmbedding", randn(2, 3, 16, dtype=dtype), *angles, num_heads=2, **settings)
    x = randn(2, 3, 12, dtype=dtype)
    check_op("com.microsoft:RotaryEmbedding", x, np.array([4]), *table, interleaved=interleaved)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("Det", [randn(2, 2)], {}, "Det has no CUDA kernel"),
        ("Add", [randn(2, dtype=np.float64)] * 2, {}, "it has no CUDA kernel for float64"),
        ("MatMul", [np.ones((2, 2), np.int64)] * 2, {}, "it has no CUDA kernel for int64"),
        ("Cast", [randn(2)], {"to": TensorProto.UINT8}, "it has no CUDA kernel for uint8"),
        ("ScatterND", [randn(4), ints([1]), randn(1)], {"reduction": "mean"}, "its CUDA kernel takes no mean"),
        ("MaxPool", [randn(1, 1, 4)], {"kernel_shape": [2], "outputs": 2}, "its CUDA kernel gives no indices"),
        ("RMSNormalization", [randn(2, 3)] * 2, {}, "its CUDA kernel needs one scale and one bias for all rows"),
    ],
)
def test_declined_node_has_a_reason(op, inputs, attributes, reason):
    (row,) = on_cuda(single_node(op, inputs, **attributes)[0], whole=False).get_provider_report()
    assert (row.provider, row.declined) == ("CPUExecutionProvider", {CUDA: reason})
