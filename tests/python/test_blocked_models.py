"""Models that onnxruntime has optimised for its own layouts and saved: com.microsoft.nchwc, and channels-last int8."""

from collections import Counter
from itertools import count, pairwise

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import ortolan
from formulas import Formula, steps_of
from quantized_support import assert_near_levels, levels
from support import assert_same, build_model, describe, load, peer, randn

NCHWC = "com.microsoft.nchwc"


def saved_by_onnxruntime(model, path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(path)


class Network(Formula):
    def __init__(self):
        super().__init__(opset=19)
        self.seeds = count()

    def weights(self, *shape):
        return randn(*shape, seed=next(self.seeds)) / np.float32(np.sqrt(np.prod(shape[1:])))

    def conv(self, x, inputs, outputs, size=1, group=1, **attributes):
        filters = self.weights(outputs, inputs // group, size, size)
        return x.Conv(filters, self.weights(outputs), group=group, pads=[size // 2] * 4, **attributes)


def mobile(net):
    x = net.conv(net.input(randn(2, 3, 12, 10)), 3, 24, 3, strides=[2, 2]).Clip(0, 6)
    y = net.conv(net.conv(x, 24, 40).HardSigmoid(), 40, 40, 3, group=40).LeakyRelu(alpha=0.2)
    y = y * net.conv(net.conv(y.GlobalAveragePool(), 40, 12).Relu(), 12, 40).Sigmoid()
    return [net.conv((net.conv(y, 40, 24) + x).Relu(), 24, 5)]


def branching(net):
    x = net.input(randn(1, 32, 9, 8), ["batch", 32, "height", "width"])
    left, right = net.conv(x, 32, 64, 3, group=2).Relu(), x.MaxPool(kernel_shape=[3, 3], pads=[1] * 4)
    y = left.Concat(right, axis=1).BatchNormalization(*(np.abs(net.weights(96)) for _ in range(4))).Tanh()
    y = (y * net.weights(1, 96, 1, 1)).AveragePool(kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)
    return [y.GlobalMaxPool(), y.Transpose(perm=[0, 2, 3, 1]), left]


def upsampling(net):
    x = net.conv(net.input(randn(1, 5, 4, 20)).Transpose(perm=[0, 3, 1, 2]), 20, 28, 3)
    scales, name = np.float32([1, 1, 2, 3]), "coordinate_transformation_mode"
    results = [x.Resize(None, scales, mode="nearest", nearest_mode="floor", **{name: "asymmetric"})]
    modes = ("asymmetric", "align_corners", "half_pixel")
    return results + [x.Resize(None, scales, mode="linear", **{name: mode}) for mode in modes]


def activations(net):
    x = net.input(randn(1, 20, 5, 4))
    y, z = net.conv(x, 20, 20).HardSwish(), net.conv(x, 20, 20, 3)
    z = net.conv(z * z.Sigmoid(), 20, 20)
    return [net.conv(z * ((z / np.float32(2**0.5)).Erf() + 1) * 0.5 + y, 20, 7)]


def tiny(net):
    """Small enough to be a seed of the fuzzer."""
    x = net.conv(net.input(randn(1, 1, 2, 2)), 1, 16)
    return [(x * net.conv(x.GlobalAveragePool(), 16, 16, group=16)).Concat(x, axis=1)]


@pytest.mark.parametrize("build", [tiny, mobile, branching, upsampling, activations])
def test_a_saved_model_is_the_original_again(build, tmp_path):
    net = Network()
    model = net.model(*build(net))
    saved = saved_by_onnxruntime(model, tmp_path / "saved.onnx")
    if not any(node.domain == NCHWC for node in saved.graph.node):
        pytest.skip("onnxruntime does not block channels on this processor")
    expected = peer(model, net.feeds)
    for level in (ortolan.GraphOptimizationLevel.ORT_DISABLE_ALL, None):
        assert_same(load(saved, level).run(None, net.feeds), expected)
    assert not {"Reshape", "Pad", "Slice"} & set(steps_of(saved))
    if build is not branching:  # onnxruntime makes convolutions of its norm and its product.
        assert Counter(steps_of(saved)) == Counter(steps_of(model))

    ortolan.InferenceSession(
        tmp_path / "saved.onnx", ortolan.SessionOptions(optimized_model_filepath=tmp_path / "again")
    )
    assert_same(ortolan.InferenceSession(tmp_path / "again").run(None, net.feeds), expected)


def test_blocked_nodes_in_a_subgraph(tmp_path):
    net = Network()
    inner = net.model(*mobile(net)).graph
    branch = helper.make_graph(inner.node, "branch", [], inner.output, inner.initializer)
    feeds = net.feeds | {"flag": np.array(True)}
    choice = helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)
    model = build_model([choice], [describe(*each) for each in feeds.items()], ["y"], opset=19)
    assert_same(load(saved_by_onnxruntime(model, tmp_path / "saved.onnx")).run(None, feeds), peer(model, feeds))


def blocked_filter(weights, block):
    """As onnxruntime stores it on a machine with that block size."""
    inner = block if weights.shape[1] >= block else 1
    padded = np.pad(weights, [(0, -len(weights) % block), (0, -weights.shape[1] % inner), (0, 0), (0, 0)])
    blocks = padded.reshape(-1, block, padded.shape[1] // inner, inner, weights[0, 0].size)
    return blocks.transpose(0, 2, 4, 3, 1).reshape(padded.shape)


def chain(filters, block=None):
    """Convolutions in a row, either standard or as they would be saved with that block size."""
    graph = Formula(opset=19)
    x = graph.input(randn(1, filters[0].shape[1], 5, 4))
    if block and filters[0].shape[1] >= block:
        x = x.ReorderInput(domain=NCHWC)
    for weights in filters:
        pads = [weights.shape[2] // 2] * 4
        x = x.Conv(blocked_filter(weights, block), pads=pads, domain=NCHWC) if block else x.Conv(weights, pads=pads)
    model = graph.model(x.ReorderOutput(channels=len(filters[-1]), domain=NCHWC) if block else x)
    model.opset_import.append(helper.make_opsetid(NCHWC, 1))
    return model, graph.feeds


def random_filters(*channels, size=3, trained=False):
    """Training, and folding batch norms, gives each channel a scale of its own."""
    filters = [randn(outputs, inputs, size, size) / inputs for inputs, outputs in pairwise(channels)]
    return (
        [each * np.exp(randn(len(each), 1, 1, 1) / 3) * np.exp(randn(each.shape[1], 1, 1) / 3) for each in filters]
        if trained
        else filters
    )


@pytest.fixture(scope="module")
def native_block():
    """The block size with which onnxruntime here gives right answers, which also shows that `chain` is right."""
    filters = random_filters(32, 32)
    (expected,) = peer(*chain(filters))
    try:
        (block,) = (block for block in (8, 16) if np.allclose(peer(*chain(filters, block))[0], expected, atol=1e-4))
    except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
        pytest.skip("onnxruntime does not block channels on this processor")
    return block


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize(
    "filters",
    [
        pytest.param(random_filters(3, 24, 8, size=1), id="sizes or padding"),
        pytest.param(random_filters(8, 16, size=1), id="a plain input"),
        pytest.param(random_filters(28, 32, size=1), id="padded inputs"),
        pytest.param(random_filters(32, 30), id="padded outputs"),
        pytest.param(random_filters(3, 64, 128, 128, 256, trained=True), id="scales"),
        pytest.param(random_filters(64, 256, 256, size=1, trained=True), id="scales of pointwise filters"),
    ],
)
def test_the_filters_show_the_block_size(filters, block):
    model, feeds = chain(filters, block)
    assert_same(load(model).run(None, feeds), peer(*chain(filters)))


@pytest.mark.parametrize("channels", [(16, 16), (3, 32, 48), (64, 256, 256)])
def test_without_evidence_the_block_size_is_that_of_onnxruntime(channels, native_block):
    model, feeds = chain(random_filters(*channels), native_block)
    assert_same(load(model).run(None, feeds), peer(model, feeds))


def blocked_node(op, *inputs, **attributes):
    graph = Formula(opset=19)
    model = graph.model(graph.op(op, *map(graph.input, inputs), domain=NCHWC, **attributes))
    model.opset_import.append(helper.make_opsetid(NCHWC, 1))
    return model, graph.feeds


@pytest.mark.usefixtures("native_block")
@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        ("ReorderInput", [(2, 20, 3, 2)], {}),
        ("ReorderInput", [(2, 3, 2, 20)], {"channels_last": 1}),
        ("ReorderOutput", [(2, 32, 3, 2)], {"channels": 27, "channels_last": 1}),
        ("Conv", [(1, 32, 4, 3), (16, 32, 2, 2), (16,), (1, 16, 3, 2)], {"activation": "Tanh"}),
        ("Conv", [(1, 32, 4, 3), (32, 1, 2, 2)], {"group": 32, "dilations": [2, 1]}),
        ("MaxPool", [(1, 32, 4, 3)], {"kernel_shape": [2, 2]}),
        ("AveragePool", [(1, 32, 4, 3)], {"kernel_shape": [2, 2], "pads": [1] * 4, "count_include_pad": 1}),
        ("GlobalAveragePool", [(2, 32, 4, 3)], {}),
        ("Upsample", [(1, 32, 2, 3)], {"scales": [1, 1, 2, 2]}),
    ],
)
def test_a_blocked_image_that_is_seen_from_outside_is_really_blocked(op, shapes, attributes):
    model, feeds = blocked_node(op, *(randn(*shape) for shape in shapes), **attributes)
    assert_same(load(model).run(None, feeds), peer(model, feeds))


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("ReorderInput", [(2, 20, 3)], {}, "height, width"),
        ("ReorderOutput", [(1, 16, 2, 2)], {"channels": 17}, "cannot take 17 channels"),
        ("Conv", [(1, 16, 2, 2), (12, 16, 1, 1)], {}, "blocks of"),
        ("Conv", [(1, 16, 2, 2), (16, 16, 1, 1)], {"group": 0}, "blocks of"),
        ("Conv", [(1, 16, 2, 2), (16, 16)], {}, "four known sizes"),
        ("Upsample", [(1, 16, 2, 2)], {"scales": [1, 2, 2, 2]}, "scales must be"),
    ],
)
def test_refusals(op, shapes, attributes, message):
    with pytest.raises(ortolan.Error, match=message):
        load(blocked_node(op, *(randn(*shape) for shape in shapes), **attributes)[0])


def test_a_saved_int8_model_is_the_original_again(tmp_path):
    graph = Formula(opset=19)
    grid = (np.float32(0.05), np.uint8(128))

    def rounded(x):
        return x.QuantizeLinear(*grid).DequantizeLinear(*grid)

    def conv(x, seed):
        weights = levels(8, 8, 3, 3, dtype=np.int8, seed=seed, low=-60, high=60)
        return rounded(x.Conv(graph.op("DequantizeLinear", weights, np.float32(0.003), np.int8(0)), pads=[1] * 4))

    x = rounded(conv(rounded(graph.input(randn(2, 8, 10, 10))), 0).MaxPool(kernel_shape=[2, 2]))
    y = rounded(rounded(conv(x, 1) + x).AveragePool(kernel_shape=[2, 2]))
    y = rounded(conv(rounded(y * rounded(conv(y, 2).Sigmoid())), 3).Concat(y, axis=1))
    model = graph.model(y.GlobalAveragePool().QuantizeLinear(*grid))
    saved = saved_by_onnxruntime(model, tmp_path / "saved.onnx")
    assert "NhwcMaxPool" in {node.op_type for node in saved.graph.node}
    assert_near_levels(load(saved).run(None, graph.feeds)[0], peer(saved, graph.feeds)[0], share=0.1)
    assert Counter(steps_of(saved)) == Counter(steps_of(model))
