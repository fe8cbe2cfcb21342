import numpy as np
import onnx
import pytest
from onnxruntime import quantization as theirs

import ortolan
from formulas import Formula
from ortolan.quantization import CalibrationDataReader, CalibrationMethod, QuantFormat, QuantType, quantize_static
from processes import python
from quantizer_support import convolutional, errors_of, images, named, normal, operators_of

UNSIGNED = {"activation_type": QuantType.QUInt8}


class Reader(CalibrationDataReader):
    def __init__(self, feeds):
        self.left = iter(feeds)

    def get_next(self):
        return next(self.left, None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.onnx"


def input_range(path):
    """Of the first value that the model quantises."""
    graph = onnx.load(path).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    scale, zero = (constants[name] for name in next(n for n in graph.node if n.op_type == "QuantizeLinear").input[1:])
    return [float((limit - int(zero)) * scale) for limit in (np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)]


@pytest.mark.parametrize("quant_format", QuantFormat)
@pytest.mark.parametrize(
    "options",
    [
        {},
        UNSIGNED | {"per_channel": True, "use_external_data_format": True},
        UNSIGNED | {"weight_type": QuantType.QUInt8, "calibrate_method": CalibrationMethod.Percentile},
        {"reduce_range": True, "calibrate_method": theirs.CalibrationMethod.Entropy},
        {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
        {"per_channel": True, "extra_options": {"SmoothQuant": True}},
        {"op_types_to_quantize": ["Conv", "Add", "Sigmoid"]},
        {"nodes_to_exclude": ["Conv1"], "extra_options": {"OpTypesToExcludeOutputQuantization": ["Gemm"]}},
    ],
    ids=str,
)
def test_answers_stay_near_in_both_engines(path, quant_format, options):
    assert quantize_static(convolutional(), path, Reader(images(16)), quant_format, **options) >= 5
    assert all(0 < error < 0.04 for error in errors_of(path, convolutional(), images(4, first=16)))


@pytest.mark.parametrize("opset", [11, 21])
def test_a_network_stays_in_integers_from_end_to_end(path, opset):
    quantize_static(convolutional(opset), path, images(8), theirs.QuantFormat.QOperator, **UNSIGNED)
    linked = dict.fromkeys(["QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearConcat", "MaxPool", "Flatten"], 1)
    ends = dict.fromkeys(["QuantizeLinear", "QLinearGlobalAveragePool", "QGemm", "DequantizeLinear"], 1)
    assert operators_of(path) == {"QLinearConv": 5} | linked | ends


def test_16_bits(path):
    kinds = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt16}
    quantize_static(convolutional(17), path, images(8), **kinds)
    assert max(errors_of(path, convolutional(), images(8))) < 1e-3


def test_an_excluded_layer_keeps_its_weights_in_onnxruntime_too(path):
    """One weight is so large that rounding the layer would lose all the others."""
    graph, uneven = Formula(), normal(16, 16, 1, 1) / 4
    uneven[0, 0], first = 1000, normal(16, 4, 1, 1)
    first[0] = 0
    hidden = graph.input(normal(2, 4, 12, 12)).Conv(first).Relu().MaxPool(kernel_shape=[2, 2]).Conv(uneven)
    model = named(graph.model(hidden.Relu().Conv(normal(8, 16, 1, 1))))
    assert quantize_static(model, path, images(8), nodes_to_exclude=["Conv1"], **UNSIGNED) == 2
    assert max(errors_of(path, model, images(8))) < 0.04


@pytest.mark.parametrize("mask", [-1e4, np.finfo(np.float32).min, -np.inf])
def test_a_mask_is_left_in_floats(path, mask):
    graph = Formula()
    scores = graph.input(normal(6, 32)) @ normal(32, 6, scale=0.2) + np.triu(np.full((6, 6), mask, np.float32), 1)
    model = graph.model(scores.Softmax() @ normal(6, 16))
    assert quantize_static(model, path, [graph.feeds]) == 2
    assert max(errors_of(path, model, [graph.feeds])) < 0.04


@pytest.mark.parametrize("quant_format", QuantFormat)
def test_a_dead_channel_keeps_its_bias(path, quant_format):
    graph, weights = Formula(), normal(8, 4, 1, 1)
    weights[0], weights[1] = 1e-20, 0
    model = graph.model(graph.input(normal(2, 4, 12, 12)).Conv(weights, np.full(8, 5, np.float32)))
    quantize_static(model, path, images(2), quant_format, per_channel=True)
    assert max(errors_of(path, model, images(2))) < 0.02


@pytest.mark.parametrize(
    ("method", "extra", "low", "high"),
    [
        ("MinMax", {}, (-5, -3), (39, 41)),
        ("Distribution", {"CalibTensorRangeSymmetric": True}, (-41, -39), (39, 41)),
        ("MinMax", {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.5}, (-5, -3), (20, 23)),
        ("MinMax", {"MinimumRealRange": 100}, (-5, -3), (94, 98)),
        ("Percentile", {"CalibPercentile": 99}, (-2.8, -2.4), (2.4, 2.8)),
        ("Entropy", {}, (-5, -3), (3, 12)),
    ],
)
def test_each_method_treats_an_outlier_in_its_way(path, method, extra, low, high):
    graph, feeds = Formula(), [{"x0": normal(100, 64, seed=seed)} for seed in range(4)]
    feeds[-1]["x0"][0, 0] = 40
    model = graph.model(graph.input(feeds[0]["x0"]) @ normal(64, 8))
    quantize_static(model, path, feeds, calibrate_method=CalibrationMethod[method], extra_options=extra)
    assert all(least < actual < most for actual, (least, most) in zip(input_range(path), (low, high), strict=True))


def test_the_cache_of_ranges_is_that_of_onnxruntime(tmp_path, path):
    graph = Formula(opset=17)
    model = onnx.shape_inference.infer_shapes(graph.model(graph.input(normal(9, 64)) @ normal(64, 8)))
    for number, (writer, reader) in enumerate([(theirs, ortolan.quantization), (ortolan.quantization, theirs)]):
        cache = tmp_path / f"caches/{number}.json"
        writer.quantize_static(
            onnx.load_from_string(model.SerializeToString()), path, Reader([graph.feeds]), calibration_cache_path=cache
        )
        expected = input_range(path)
        reader.quantize_static(onnx.load_from_string(model.SerializeToString()), path, calibration_cache_path=cache)
        np.testing.assert_allclose(input_range(path), expected, rtol=1e-5)
    with pytest.raises(ortolan.InvalidArgument, match="another way"):
        quantize_static(model, path, calibration_cache_path=cache, calibrate_method=CalibrationMethod.Entropy)
    with pytest.raises(ortolan.InvalidArgument, match="not a calibration cache"):
        quantize_static(model, tmp_path / "other.onnx", calibration_cache_path=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration_data_reader": None}, "get_next"),
        ({"calibration_data_reader": Reader([])}, "at least once"),
        ({"calibration_data_reader": [{"image": normal(1)}]}, "image"),
        ({"quant_format": "QDQ"}, "QuantFormat"),
        ({"weight_type": theirs.QuantType.QInt4}, "weight_type"),
        ({"weight_type": QuantType.QUInt8}, "no kernels"),
        ({"activation_type": QuantType.QInt16, "quant_format": QuantFormat.QOperator}, "activation_type"),
        ({"extra_options": {"CalibPercentile": 0}}, "CalibPercentile"),
    ],
)
def test_mistakes(path, options, message):
    with pytest.raises(ortolan.InvalidArgument, match=message):
        quantize_static(convolutional(), path, **{"calibration_data_reader": images(1)} | options)
    assert not path.exists()


def test_options_without_effect_are_named(path):
    with pytest.warns(UserWarning, match="ignores DedicatedQDQPair, Where"):
        quantize_static(
            convolutional(),
            path,
            images(1),
            op_types_to_quantize=["Conv", "Where"],
            extra_options={"DedicatedQDQPair": 1},
        )


PROGRAM = """
import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from onnxruntime.quantization.calibrate import CalibrationMethod
from onnxruntime.quantization.shape_inference import quant_pre_process

class Reader(CalibrationDataReader):
    left = iter(np.load("images.npy"))
    def get_next(self):
        return next(({"x0": image} for image in self.left), None)

quant_pre_process("model.onnx", "prepared.onnx", skip_symbolic_shape=True)
quantize_static("prepared.onnx", "out.onnx", Reader(), QuantFormat.QDQ, activation_type=QuantType.QUInt8,
                calibrate_method=CalibrationMethod.MinMax)
print(quantize_static.__module__.partition(".")[0])
"""


@pytest.mark.parametrize("through", ["exec", "shim"])
def test_a_program_for_onnxruntime_runs_unchanged(tmp_path, path, through):
    from ortolan.cli import shim

    onnx.save(onnx.shape_inference.infer_shapes(convolutional()), tmp_path / "model.onnx")
    np.save(tmp_path / "images.npy", [feed["x0"] for feed in images(8)])
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "site/onnxruntime").mkdir(parents=True)
    (tmp_path / "site/onnxruntime/__init__.py").write_text(shim.MODULE)
    if through == "exec":
        done = python("-m", "ortolan", "exec", "program.py", cwd=tmp_path)
    else:
        done = python("program.py", cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    # An installed onnxruntime keeps its own tools, and calibrates on Ortolan.
    assert done.stdout.strip() == {"exec": "onnxruntime", "shim": "ortolan"}[through], done.stderr
    assert max(errors_of(path, convolutional(), images(8))) < 0.04
