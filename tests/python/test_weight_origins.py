"""A load takes large weights from a live session without packing them, but only if it would pack the same bytes."""

import numpy as np
import pytest
from onnx import ModelProto, numpy_helper
from onnx.helper import make_node

import ortolan
from large_matrices import FORMS, floats, integers, model_of
from support import Const, build_model, describe, randn, single_node
from weight_forms import LAYERS, node_of


def check_apart(cases):
    """Each case is a model, its feeds and config entries. Together they must give what each gives alone."""

    def start(model, feeds, config):
        options = ortolan.SessionOptions()
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        session = ortolan.InferenceSession(model.SerializeToString(), options)
        # A Relu may hide the weights from either.
        negated = {name: -value if value.dtype.kind == "f" else value for name, value in feeds.items()}
        return session, b"".join(y.tobytes() for each in (feeds, negated) for y in session.run(None, each))

    alone = [start(*case)[1] for case in cases]
    assert len(set(alone)) > 1
    together = [start(*case) for case in cases * 2]
    assert [alone.index(result) for _, result in together] == [alone.index(result) for result in alone * 2]


def copy_of(model):
    return ModelProto.FromString(model.SerializeToString())


@pytest.mark.parametrize("form", FORMS)
def test_models_that_differ_late_in_any_initializer(form):
    model, feeds = model_of(form, 1)
    models = [model]
    for place, tensor in enumerate(model.graph.initializer):
        values = numpy_helper.to_array(tensor).copy()
        if values.dtype != np.int64:  # Those are shapes and indices.
            late = values.reshape(-1)[values.size // 3 :]
            late[:] = np.roll(late, 1) if late.size > 1 else late + 1
            models.append(copy_of(model))
            models[-1].graph.initializer[place].CopyFrom(numpy_helper.from_array(values, tensor.name))
    if len(models) == 1:
        models.append(copy_of(model))
        models[-1].graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32([0.03])))
    check_apart([(each, feeds, {}) for each in models])


@pytest.mark.parametrize("op", [op for op in LAYERS if op.startswith("ai.onnx.ml")])
def test_models_that_differ_late_in_any_list_of_weights(op):
    inputs, attributes = LAYERS[op]()
    layers = [attributes]
    for name, value in attributes.items():
        if name.endswith(("weights", "values", "splits", "coefficients", "vectors")):
            values = np.array(value) if isinstance(value, list) else numpy_helper.to_array(value).copy()
            values[values.size * 7 // 8 :] += 1
            layers.append(
                attributes | {name: values.tolist() if isinstance(value, list) else numpy_helper.from_array(values)}
            )
    check_apart([(*node_of(op, (inputs, each)), {}) for each in layers])


def dequantized(scales, transposed, **attributes):
    nodes = [make_node("DequantizeLinear", ["w", "scales"], ["wide"], **attributes)]
    nodes += [make_node("Gemm", ["x", "wide"], ["y"], transB=transposed)]
    constants, x = (
        {"w": integers(768, 768), "scales": floats(768 * 24)[: np.prod(scales)].reshape(scales)},
        randn(2, 768),
    )
    return build_model(nodes, [describe("x", x)], ["y"], constants, 21), {"x": x}


def convolution(op, channels, **attributes):
    return single_node(op, [randn(1, channels, 20, 20), Const(randn(128, 128, 3, 3))], **attributes)


# The same bytes, to which each model gives another meaning.
READINGS = {
    "a matrix": lambda: [single_node("Gemm", [randn(2, 400), Const(randn(400, 400))], transB=each) for each in (0, 1)],
    "its shape": lambda: [
        single_node("MatMul", [randn(2, depth), Const(floats(depth, 160_000 // depth))]) for depth in (400, 200)
    ],
    "its type": lambda: [
        single_node("MatMulInteger", [integers(2, 768), Const(integers(768, 768).view(dtype))])
        for dtype in (np.uint8, np.int8)
    ],
    "a filter": lambda: [
        convolution("Conv", 128),
        convolution("Conv", 128, strides=[2, 2]),
        convolution("Conv", 128, dilations=[2, 2]),
        convolution("Conv", 256, group=2),
        convolution("ConvTranspose", 128),
    ],
    "scales": lambda: [
        *(dequantized([768], transposed, axis=axis) for transposed in (0, 1) for axis in (0, 1)),
        dequantized([24, 768], 0, axis=0, block_size=32),
        dequantized([768, 24], 1, axis=1, block_size=32),
    ],
    "codes": lambda: [
        single_node(
            "com.microsoft:MatMulBnb4",
            [randn(2, 1024), Const(integers(1 << 19)), Const(floats(1 << 14))],
            K=1024,
            N=1024,
            block_size=64,
            quant_type=kind,
        )
        for kind in (0, 1)
    ],
    "coefficients": lambda: [
        node_of(
            "ai.onnx.ml:LinearRegressor",
            ([randn(2, 120_000 // targets)], {"coefficients": floats(120_000).tolist(), "targets": targets}),
        )
        for targets in (20, 30)
    ],
}


@pytest.mark.parametrize("what", READINGS)
def test_models_that_read_the_same_bytes_differently(what):
    check_apart([(*case, {}) for case in READINGS[what]()])


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_sessions_of_different_precision(op):
    check_apart([(*node_of(op), {"ortolan.precision": precision}) for precision in ("bf16", "f32")])


def test_sessions_of_which_one_treats_subnormals_as_zero():
    model, feeds = single_node("Conv", [randn(1, 128, 40, 40) * 1e30, Const(randn(128, 128, 3, 3) * 1e-37)])
    check_apart([(model, feeds, {"session.set_denormal_as_zero": flag}) for flag in "10"])
