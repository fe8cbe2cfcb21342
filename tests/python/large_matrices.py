"""Models that are mostly one matrix or one filter, in each form that is packed in pieces."""

import ml_dtypes
import numpy as np
import onnx
from onnx.helper import make_node

from support import build_model, describe, randn

MICROSOFT = "com.microsoft"


def floats(*shape, dtype=np.float32):
    """Repeats a prime number of values, which is quicker than drawing all."""
    return np.resize(randn(10007).astype(dtype), shape)


def integers(*shape, low=0, high=256, dtype=np.uint8):
    return np.resize(np.random.default_rng(0).integers(low, high, 10007).astype(np.int16).astype(dtype), shape)


# Each form takes the depth and the columns, and gives its nodes, its constants and the feeds.
def product(weights, op="MatMul", **attributes):
    x = randn(2, weights.shape[attributes.get("transB", 0)]).astype(weights.dtype)
    return [make_node(op, ["x", "w"], ["y"], **attributes)], {"w": weights}, {"x": x}


def short_floats(depth, columns, *late):
    """Exact in bfloat16 and in float16, but for the last weights."""
    weights = integers(depth, columns, dtype=np.float32) / 64
    weights[-1, columns - len(late) :] = late
    return product(weights)


def cast_and_scaled(depth, columns):
    nodes = [make_node("Cast", ["w"], ["wide"], to=1), make_node("Mul", ["wide", "factors"], ["scaled"])]
    constants = {"w": floats(columns, depth, dtype=np.float16), "factors": randn(columns, 1)}
    return [*nodes, make_node("Gemm", ["x", "scaled"], ["y"], transB=1)], constants, {"x": randn(2, depth)}


def integer_product(depth, columns):
    constants = {"w": integers(depth, columns), "zeros": integers(columns)}
    return [make_node("MatMulInteger", ["x", "w", "", "zeros"], ["y"])], constants, {"x": integers(2, depth)}


# Without it, a shallow convolution at the end of a model has a form of its own.
RELU = make_node("Relu", ["z"], ["y"])


def convolution(weights, image=(3, 3), op="Conv", **attributes):
    channels = weights.shape[0] if op == "ConvTranspose" else weights.shape[1] * attributes.get("group", 1)
    x = randn(1, channels, *image).astype(weights.dtype)
    return [make_node(op, ["x", "w"], ["z"], **attributes), RELU], {"w": weights}, {"x": x}


def last_convolution(depth, columns):
    constants = {"w": floats(columns * 4, depth // 4, 1, 1), "b": randn(columns * 4)}
    return [make_node("Conv", ["x", "w", "b"], ["y"])], constants, {"x": randn(1, depth // 4, 2, 2)}


def after_affine(depth, columns):
    """The factors and the shifts go into the filter."""
    nodes = [make_node("Relu", ["x"], ["a"]), make_node("Mul", ["a", "factors"], ["b"])]
    nodes += [make_node("Add", ["b", "shifts"], ["c"]), make_node("Conv", ["c", "w"], ["z"]), RELU]
    constants = {"w": floats(columns, depth, 1, 1), "factors": 1 + randn(depth, 1, 1) ** 2}
    return nodes, constants | {"shifts": randn(depth, 1, 1) / 4}, {"x": randn(1, depth, 2, 2)}


def pruned(depth, columns):
    """A third of the channels between two filters are dead."""
    hidden = columns * 3 // 4
    first, second = floats(hidden, depth, 1, 1), floats(depth, hidden, 1, 1)
    first[::3] = second[:, ::3] = 0
    nodes = [make_node("Conv", ["x", "first"], ["a"]), make_node("Relu", ["a"], ["b"])]
    nodes += [make_node("Conv", ["b", "second"], ["y"])]
    return nodes, {"first": first, "second": second}, {"x": randn(1, depth, 2, 2)}


def before_batch_norm(depth, columns):
    constants = {name: 1 + randn(columns, seed=seed) ** 2 for seed, name in enumerate(["scale", "bias", "mean", "var"])}
    nodes = [make_node("Conv", ["x", "w"], ["a"]), make_node("BatchNormalization", ["a", *constants], ["z"]), RELU]
    return nodes, constants | {"w": floats(columns, depth // 4, 2, 2)}, {"x": randn(1, depth // 4, 2, 2)}


def integer_convolution(outputs, inputs, taps, group=1):
    constants = {"w": integers(outputs, inputs, taps, low=-30, high=40, dtype=np.int8)}
    constants["w"].flat[::1001] = 127  # Without VNNI, these become outliers.
    x = integers(1, inputs * group, taps + 1)
    return [make_node("ConvInteger", ["x", "w"], ["y"], group=group)], constants, {"x": x}


def transposed_integer_convolution(depth, columns):
    nodes = [make_node("DequantizeLinear", [name, "scale", "zero"], [f"real_{name}"]) for name in "xw"]
    nodes += [make_node("ConvTranspose", ["real_x", "real_w"], ["z"], strides=[2, 2])]
    nodes += [make_node("QuantizeLinear", ["z", "wide", "zero"], ["y"])]
    weights = integers(depth, columns // 16, 4, 4, low=-30, high=31, dtype=np.int8)
    constants = {"w": weights, "scale": np.float32(0.1), "zero": np.int8(0), "wide": np.float32(20)}
    return nodes, constants, {"x": integers(1, len(weights), 2, 2, dtype=np.int8, low=-128, high=128)}


def filled(depth, columns):
    fill = make_node("ConstantOfShape", ["shape"], ["w"], value=onnx.numpy_helper.from_array(np.float32([0.02])))
    return [fill, make_node("MatMul", ["x", "w"], ["y"])], {"shape": np.array([depth, columns])}, {"x": randn(2, depth)}


def dequantized(weights, scales, transposed=False, **attributes):
    nodes = [
        make_node("DequantizeLinear", ["w", "scales", "zeros"], ["wide"], **attributes),
        make_node("Gemm", ["x", "wide"], ["y"], transB=int(transposed)),
    ]
    constants = {"w": weights, "scales": floats(*scales), "zeros": integers(*scales, high=3, dtype=weights.dtype)}
    return nodes, constants, {"x": randn(2, weights.shape[int(transposed)])}


def four_bits(depth, columns):
    blocks = depth // 32
    constants = {"w": integers(columns, blocks, 16), "scales": floats(columns * blocks)}
    constants["zeros"] = integers(columns * (blocks // 2))
    node = make_node("MatMulNBits", ["x", *constants], ["y"], domain=MICROSOFT, K=depth, N=columns, block_size=32)
    return [node], constants, {"x": randn(2, depth)}


def bitsandbytes(depth, columns):
    constants = {"w": integers(columns * depth // 2), "scales": floats(-(-columns * depth // 256))}
    sizes = {"K": depth, "N": columns, "block_size": 256, "quant_type": 1}
    return (
        [make_node("MatMulBnb4", ["x", *constants], ["y"], domain=MICROSOFT, **sizes)],
        constants,
        {"x": randn(2, depth)},
    )


def experts(depth, columns, count=16, block=32, zeros=False):
    inner = max(1, columns // (64 * count)) * 32
    constants = {}
    for name, (outputs, inputs) in {"up": (inner, depth), "down": (depth, inner)}.items():
        constants[name] = integers(count, outputs, inputs // 2, low=len(constants))
        constants[f"{name}_scales"] = floats(count, outputs, *([inputs // block] if block else []))
        if zeros:
            *rows, last = constants[f"{name}_scales"].shape
            constants[f"{name}_zeros"] = integers(*rows, (last + 1) // 2)
    inputs = ["x", "logits", "up", "up_scales", "", "down", "down_scales"]
    inputs += ["", "", "", "", "up_zeros", "down_zeros"] if zeros else []
    node = make_node("QMoE", inputs, ["y"], domain=MICROSOFT, k=count, **({"block_size": block} if block else {}))
    return [node], constants, {"x": randn(2, depth), "logits": randn(2, count)}


def float_experts(depth, columns):
    constants = {"up": floats(2, columns // 4, depth), "down": floats(2, depth, columns // 4) / 2}
    node = make_node("MoE", ["x", "logits", "up", "", "down"], ["y"], domain=MICROSOFT, k=2)
    return [node], constants, {"x": randn(2, depth), "logits": randn(2, 2)}


def through(layer, *nodes, **constants):
    """Nodes that make the layer's "w" from constants. The layer's own weights are "given"."""
    own_nodes, own, feeds = layer
    return [*nodes, *own_nodes], {"given": own.pop("w"), **own, **constants}, feeds


def look_up(table):
    return [make_node("Gather", ["w", "ids"], ["y"])], {"w": table}, {"ids": np.array([1, 1000, -1])}


def fake_quantized(depth, columns):
    nodes = [make_node("QuantizeLinear", ["given", "scales", "zeros"], ["levels"], axis=0)]
    nodes += [make_node("DequantizeLinear", ["levels", "scales", "zeros"], ["w"], axis=0)]
    layer = product(floats(columns, depth), "Gemm", transB=1)
    return through(layer, *nodes, scales=(1 + floats(columns) ** 2) / 64, zeros=integers(columns, low=100, high=150))


def dequantized_filter(depth, columns, **attributes):
    nodes, _, feeds = convolution(floats(1, depth, 1, 1))
    block = attributes.get("block_size")
    scales = floats(columns, depth // block, 1, 1) if block else floats([columns, depth][attributes["axis"]])
    layer = nodes, {"w": integers(columns, depth, 1, 1, dtype=np.int8)}, feeds
    return through(layer, make_node("DequantizeLinear", ["given", "scales"], ["w"], **attributes), scales=scales)


def filter_of_tensorflow(depth, columns):
    nodes, _, feeds = convolution(floats(1, depth // 9, 3, 3))
    layer = nodes, {"w": floats(3, 3, depth // 9, columns)}, feeds
    return through(layer, make_node("Transpose", ["given"], ["w"], perm=[3, 2, 0, 1]))


def weight_norm(depth, columns):
    nodes = [make_node("ReduceL2", ["given", "axes"], ["norms"]), make_node("Div", ["given", "norms"], ["w"])]
    return through(convolution(floats(columns, depth, 1, 1)), *nodes, axes=np.array([1, 2, 3]))


def with_adapter(depth, columns):
    """Its sums are exact, in whatever order they are taken."""
    nodes = [make_node("MatMul", ["a", "b"], ["change"]), make_node("Add", ["given", "change"], ["w"])]
    factors = {"a": integers(depth, 8, dtype=np.float32) / 256, "b": integers(8, columns, dtype=np.float32) / 256}
    return through(product(floats(depth, columns)), *nodes, **factors)


def split(depth, columns, axis):
    nodes = [make_node("Split", ["w"], ["a", "b"], axis=axis, num_outputs=2), make_node("Relu", ["x"], ["other"])]
    nodes += [make_node("MatMul", ["x", "a"], ["p"]), make_node("MatMul", ["other", "b"], ["q"])]
    return (
        [*nodes, make_node("Mul", ["p", "q"], ["y"])],
        {"w": floats(depth, columns)},
        {"x": randn(2, depth // (2 - axis))},
    )


def sliced(depth, columns):
    node = make_node("Slice", ["given", "starts", "ends"], ["w"])
    nodes, constants, _ = product(floats(depth + 70, columns + 8))
    layer = nodes, constants, {"x": randn(2, depth)}
    return through(layer, node, starts=np.array([67, 3]), ends=np.array([-3, -5]))


def stacked(depth, columns):
    constants = {"w": floats(2, depth, columns // 2), "first": np.array(0), "last": np.array(-1)}
    nodes = [make_node("Gather", ["w", "first"], ["a"]), make_node("Gather", ["w", "last"], ["b"])]
    nodes += [make_node("MatMul", ["x", "a"], ["p"]), make_node("Gemm", ["p", "b"], ["y"], transB=1)]
    return nodes, constants, {"x": randn(2, depth)}


def first_positions(depth, columns):
    constants = {"table": floats(columns + 10, depth), "positions": np.arange(columns)[None]}
    nodes = [make_node("Gather", ["table", "positions"], ["rows"]), make_node("Add", ["x", "rows"], ["y"])]
    return nodes, constants, {"x": randn(1, 1, depth)}


def joined(depth, columns, axis):
    more = floats(*([depth // 3, columns] if axis == 0 else [depth, columns // 3])) / 2
    nodes, _, feeds = product(floats(depth, 1))
    given = floats(*np.subtract([depth, columns], np.eye(2, dtype=int)[axis] * more.shape[axis]))
    return through((nodes, {"w": given}, feeds), make_node("Concat", ["more", "given"], ["w"], axis=axis), more=more)


def filter_banks(depth, columns):
    nodes = [make_node("Conv", ["x", "a"], ["p"]), make_node("Conv", ["x", "b"], ["q"])]
    constants = {"a": floats(columns // 3, 1, depth), "b": floats(columns // 3 * 2, 1, depth) / 2}
    return [*nodes, make_node("Concat", ["p", "q"], ["y"], axis=1)], constants, {"x": randn(1, 1, depth + 3)}


def squared_product(depth, columns):
    """It is examined for a Fourier transform."""
    nodes = [make_node("MatMul", ["x", "w"], ["z"]), make_node("Mul", ["z", "z"], ["y"])]
    return nodes, {"w": floats(depth, columns)}, {"x": randn(2, depth)}


def full_range_product(depth, columns):
    """Without VNNI, many of its weights go into a list of outliers."""
    constants = {"w": integers(depth, columns), "scale": np.float32(0.1), "zero": np.uint8(3), "wide": np.float32(1e4)}
    node = make_node("QLinearMatMul", ["x", "scale", "zero", "w", "scale", "zero", "wide", "zero"], ["y"])
    return [node], constants, {"x": integers(2, depth)}


def quantized_recurrent(depth, columns):
    inputs = depth * columns // 512
    constants = {"w": integers(2, inputs, 256, low=100, high=156), "r": integers(2, 64, 256)}
    constants |= {"scale": np.float32([1e-3, 2e-3]), "zero": np.uint8([128, 127])}
    names = ["x", "w", "r", *[""] * 5, "scale", "zero", "scale", "zero"]
    node = make_node("DynamicQuantizeLSTM", names, ["y"], domain=MICROSOFT, hidden_size=64, direction="bidirectional")
    return [node], constants, {"x": randn(2, 1, inputs)}


def transposed_convolution(shape, **attributes):
    return convolution(floats(*shape), op="ConvTranspose", strides=[2, 2], **attributes)


def tied(depth, columns, copied=False, change=0):
    constants = {"table": floats(columns, depth)}
    nodes = [make_node("Gather", ["table", "ids"], ["x"]), make_node("MatMul", ["x", "w"], ["y"])]
    if copied:
        constants["w"] = constants["table"].T.copy()
        constants["w"][-1, -1] += change
    else:
        nodes.insert(0, make_node("Transpose", ["table"], ["w"]))
    return nodes, constants, {"ids": np.array([1, columns - 1])}


def tied_to_the_matrix(depth, columns, change=None):
    """As onnxruntime-genai's builder writes it. With `change`, the table is a copy with another last element."""
    constants = {"w": floats(depth, columns)}
    if change is not None:
        constants["copy"] = constants["w"].copy()
        constants["copy"][-1, -1] += change
    nodes = [make_node("Transpose", ["w" if change is None else "copy"], ["table"])]
    nodes += [make_node("Gather", ["table", "ids"], ["x"]), make_node("MatMul", ["x", "w"], ["y"])]
    return nodes, constants, {"ids": np.array([1, columns - 1])}


def tied_four_bits(depth, columns):
    nodes, constants, _ = four_bits(depth, columns)
    constants |= {"shape": np.array([columns, -1]), "scales": constants["scales"].reshape(columns, -1)}
    constants["zeros"] = constants["zeros"].reshape(columns, -1)
    look_up = make_node(
        "GatherBlockQuantized", ["table", "ids", "scales", "zeros"], ["x"], domain=MICROSOFT, block_size=32
    )
    return (
        [make_node("Reshape", ["w", "shape"], ["table"]), look_up, *nodes],
        constants,
        {"ids": np.array([1, columns - 1])},
    )


def recurrent(depth, columns, dtype=np.float32):
    constants = {"w": floats(1, 64, depth * columns // 64, dtype=dtype) / 64, "r": floats(1, 64, 16, dtype=dtype)}
    return (
        [make_node("LSTM", ["x", "w", "r"], ["y"])],
        constants,
        {"x": randn(2, 1, depth * columns // 64).astype(dtype)},
    )


# With the bytes that a weight takes once it is packed.
FORMS = {
    "float32": (4, lambda depth, columns: product(floats(depth, columns))),
    "transposed": (4, lambda depth, columns: product(floats(columns, depth), "Gemm", transB=1)),
    "narrow and transposed": (4, lambda depth, columns: product(floats(21, depth * columns // 21), "Gemm", transB=1)),
    "float16": (2, lambda depth, columns: product(floats(depth, columns, dtype=np.float16))),
    "exact in bfloat16": (2, short_floats),
    "exact in float16": (2, lambda depth, columns: short_floats(depth, columns, 1 + 2**-10)),
    "nearly exact": (4, lambda depth, columns: short_floats(depth, columns, 1 + 2**-10, 2**20)),
    "cast and scaled": (4, cast_and_scaled),
    "pointwise filter": (4, lambda depth, columns: convolution(floats(columns, depth, 1, 1))),
    "3 by 3 filter": (4, lambda depth, columns: convolution(floats(columns, depth // 9, 3, 3))),
    "float16 filter": (2, lambda depth, columns: convolution(floats(columns, depth // 9, 3, 3, dtype=np.float16))),
    "filter of groups": (4, lambda depth, columns: convolution(floats(columns // 3 * 3, depth, 1, 1), group=3)),
    "depthwise filter": (4, lambda depth, columns: convolution(floats(columns, 1, depth), [depth], group=columns)),
    "filter of one output": (4, lambda depth, columns: convolution(floats(1, depth * columns // 9, 3, 3))),
    "transposed filter": (4, lambda depth, columns: transposed_convolution([columns, depth // 16, 4, 4])),
    "transposed 3 by 3 filter": (4, lambda depth, columns: transposed_convolution([columns, depth // 9, 3, 3])),
    "transposed filter of groups": (
        4,
        lambda depth, columns: transposed_convolution([columns, depth // 16, 4, 4], group=2),
    ),
    "transposed filter of small groups": (
        4,
        lambda depth, columns: transposed_convolution([columns, depth // 16, 4, 4], group=columns // 2),
    ),
    "filter with its outputs last": (4, filter_of_tensorflow),
    "filter banks": (4, filter_banks),
    "filter with a weight norm": (4, weight_norm),
    "filter dequantized by outputs": (4, lambda depth, columns: dequantized_filter(depth, columns, axis=0)),
    "filter dequantized by inputs": (4, lambda depth, columns: dequantized_filter(depth, columns, axis=1)),
    "filter dequantized in blocks": (
        4,
        lambda depth, columns: dequantized_filter(depth, columns, axis=1, block_size=32),
    ),
    "filter on padding": (4, lambda depth, columns: convolution(floats(columns, depth, 3), [1], pads=[1, 1])),
    "pruned filters": (4, pruned),
    "last filter": (4, last_convolution),
    "filter after a factor": (4, after_affine),
    "filter before a batch norm": (4, before_batch_norm),
    "int8": (1, integer_product),
    "int8 of the full range": (1, full_range_product),
    "int8 convolution": (1, lambda depth, columns: integer_convolution(columns, depth // 2, 2)),
    "int8 filter of few outputs": (1, lambda depth, columns: integer_convolution(64, columns // 192 * depth, 3)),
    "int8 filter of three groups": (1, lambda depth, columns: integer_convolution(270, columns * 2 + 1, 2, 3)),
    "int8 filter of many groups": (
        1,
        lambda depth, columns: integer_convolution(columns // 128 * 128, depth // 2, 2, columns // 128),
    ),
    "int8 filter of narrow groups": (
        1,
        lambda depth, columns: integer_convolution(columns // 16 * 16, depth // 2, 2, columns // 16 * 4),
    ),
    "int8 depthwise filter": (4, lambda depth, columns: integer_convolution(columns, 1, depth, columns)),
    "int8 transposed filter": (1, transposed_integer_convolution),
    "8 bits by column": (1, lambda depth, columns: dequantized(integers(depth, columns), [columns])),
    "8 bits transposed": (1, lambda depth, columns: dequantized(integers(columns, depth), [columns], True, axis=0)),
    "int4 in blocks": (
        0.75,
        lambda depth, columns: dequantized(
            integers(depth, columns, low=-8, high=8, dtype=ml_dtypes.int4),
            [depth // 32, columns],
            axis=0,
            block_size=32,
        ),
    ),
    "int4 in odd rows": (
        0.5,
        lambda depth, columns: dequantized(
            integers(columns + 1, depth - 1, low=-8, high=8, dtype=ml_dtypes.int4), [columns + 1], True, axis=0
        ),
    ),
    "fake quantized": (1, fake_quantized),
    "experts": (0.625, experts),
    "one expert": (0.75, lambda depth, columns: experts(depth, columns, 1, zeros=True)),
    "two experts without blocks": (0.5, lambda depth, columns: experts(depth, columns, 2, block=0, zeros=True)),
    "two float experts": (4, float_experts),
    "MatMulNBits": (0.75, four_bits),
    "MatMulBnb4": (0.5, bitsandbytes),
    "tied": (4, tied),
    "tied to a copy": (4, lambda depth, columns: tied(depth, columns, copied=True)),
    "nearly tied": (8, lambda depth, columns: tied(depth, columns, copied=True, change=1)),
    "tied to the matrix": (4, tied_to_the_matrix),
    "nearly tied to the matrix": (8, lambda depth, columns: tied_to_the_matrix(depth, columns, change=1)),
    "tied in 4 bits": (0.75, tied_four_bits),
    "LSTM": (4, recurrent),
    "float64 LSTM": (8, lambda depth, columns: recurrent(depth, columns, np.float64)),
    "quantized LSTM": (1, quantized_recurrent),
    "squared product": (4, squared_product),
    "filled": (4, filled),
    "with an adapter": (4, with_adapter),
    "split by rows": (4, lambda depth, columns: split(depth, columns, 0)),
    "split by columns": (4, lambda depth, columns: split(depth, columns, 1)),
    "sliced": (4, sliced),
    "stacked": (4, stacked),
    "first positions": (4, first_positions),
    "two long columns": (4, lambda depth, columns: product(floats(2, depth * columns // 2), "Gemm", transB=1)),
    "six long rows": (4, lambda depth, columns: product(floats(6, depth * columns // 6))),
    "int8 in long rows": (1, lambda depth, columns: integer_product(48, depth * columns // 48)),
    "int4 in long rows of blocks": (
        0.75,
        lambda depth, columns: dequantized(
            integers(96, depth * columns // 96, low=-8, high=8, dtype=ml_dtypes.int4),
            [3, depth * columns // 96],
            axis=0,
            block_size=32,
        ),
    ),
    "8 bits in long columns of blocks": (
        1.25,
        lambda depth, columns: dequantized(
            integers(64, depth * columns // 2048 * 32), [64, depth * columns // 2048], True, axis=1, block_size=32
        ),
    ),
    "filter of two outputs": (4, lambda depth, columns: convolution(floats(2, depth * columns // 18, 3, 3))),
    "filter of three groups of one output": (
        4,
        lambda depth, columns: convolution(floats(3, depth * columns // 27, 3, 3), group=3),
    ),
    "joined by rows": (4, lambda depth, columns: joined(depth, columns, 0)),
    "joined by columns": (4, lambda depth, columns: joined(depth, columns, 1)),
    "cast table": (
        4,
        lambda depth, columns: through(
            look_up(floats(depth, columns, dtype=np.float16)), make_node("Cast", ["given"], ["w"], to=1)
        ),
    ),
    "transposed table": (
        4,
        lambda depth, columns: through(look_up(floats(columns, depth)), make_node("Transpose", ["given"], ["w"])),
    ),
}


def model_of(form, mebibytes):
    size, make = FORMS[form]
    depth = 1088
    nodes, constants, feeds = make(depth, int(mebibytes * 2**20 / size / depth) // 2 * 2)
    return build_model(nodes, [describe(name, value) for name, value in feeds.items()], ["y"], constants, 21), feeds


def with_lists(model):
    """Moves each initializer from raw data to the list for its type."""
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array))
        assert not tensor.HasField("raw_data")
    return model


def with_sparse_weights(model, order=slice(None), by_axis=False):
    """Keeps every seventh element of the first initializer, as a sparse one. Also returns what that stands for."""
    tensor = model.graph.initializer.pop(0)
    dense = onnx.numpy_helper.to_array(tensor).copy()
    dense.flat[np.arange(dense.size) % 7 != 0] = 0
    places = np.arange(0, dense.size, 7)[order]
    values = onnx.numpy_helper.from_array(dense.flat[places], tensor.name)
    indices = onnx.numpy_helper.from_array(np.stack(np.unravel_index(places, dense.shape), 1) if by_axis else places)
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, dense.shape))
    return model, dense


def dictionaries(size):
    """Nodes of which each looks strings up in a long list, as their inputs and attributes."""
    words, places = [f"word {i}" for i in range(size)], list(range(size - 1, -1, -1))
    x = np.array([words[0], "unknown", words[-1], words[size // 2], words[size // 2 + 1]], object)
    counts = {
        "mode": "TFIDF",
        "min_gram_length": 1,
        "max_gram_length": 2,
        "max_skip_count": 0,
        "ngram_counts": [0, size // 2],
    }
    counts |= {"ngram_indexes": places[size // 4 :], "weights": floats(size - size // 4).tolist()}
    return {
        "ai.onnx.ml:LabelEncoder": ([x], {"keys_strings": words, "values_int64s": places}),
        "ai.onnx.ml:CategoryMapper": ([x], {"cats_strings": words, "cats_int64s": places}),
        "ai.onnx.ml:OneHotEncoder": ([x], {"cats_strings": words}),
        "TfIdfVectorizer": ([x], {"pool_strings": words, **counts}),
    }
