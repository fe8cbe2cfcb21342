"""A small encoder, convolutional network and decoder, written as exporters write them, run whole."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ortolan
from cuda_support import assert_close, check_model, each_float, on_cuda
from formulas import Formula
from support import load, randn

WIDTH, HEADS, SIZE, WORDS = 32, 4, 8, 50
LEVELS = ortolan.GraphOptimizationLevel
each_level = pytest.mark.parametrize("level", [LEVELS.ORT_ENABLE_ALL, LEVELS.ORT_DISABLE_ALL])


class Network(Formula):
    def weights(self, *shape, fan=1):
        return (randn(*shape, seed=len(self.constants)) / fan**0.5).astype(self.dtype)

    def linear(self, x, inputs, outputs, bias=True):
        product = x @ self.weights(inputs, outputs, fan=inputs)
        return product + self.weights(outputs, fan=9) if bias else product

    def conv(self, x, inputs, outputs, side, group=1, stride=1):
        kernel = self.weights(outputs, inputs // group, side, side, fan=side * side * inputs / group)
        return x.Conv(kernel, self.weights(outputs, fan=9), group=group, pads=[side // 2] * 4, strides=[stride] * 2)

    def in_heads(self, x, heads):
        shape = self.op("Concat", x.Shape(end=2), [heads, SIZE], axis=0)
        return x.Reshape(shape).Transpose(perm=[0, 2, 1, 3])

    def attend(self, query, key, value, mask):
        weights = (query @ key.Transpose(perm=[0, 1, 3, 2]) / SIZE**0.5 + mask).Softmax()
        return self.linear((weights @ value).Transpose(perm=[0, 2, 1, 3]).Reshape([0, 0, -1]), WIDTH, WIDTH)

    def as_float(self, x):
        return x.Cast(to=helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)))


def tokens(batch, length):
    return np.random.default_rng(length).integers(0, WORDS, (batch, length))


def encoder(dtype):
    net = Network(dtype)
    ids, mask = net.input(tokens(2, 7), ["b", "s"]), net.input(np.arange(7) < [[7], [4]], ["b", "s"])
    places = net.op("Slice", np.arange(99)[None], [0], ids.Shape(start=1), [1])
    x = net.op("Gather", net.weights(WORDS, WIDTH), ids) + net.op("Gather", net.weights(99, WIDTH), places)
    bias = (1 - net.as_float(mask.Unsqueeze([1, 2]))) * -10000

    def norm(x):
        centered = x - x.ReduceMean([-1])
        return centered / ((centered**2).ReduceMean([-1]) + 1e-3).Sqrt() * net.weights(WIDTH) + net.weights(WIDTH)

    for _ in range(2):
        x = norm(x + net.attend(*(net.in_heads(net.linear(x, WIDTH, WIDTH), HEADS) for _ in "qkv"), bias))
        wide = net.linear(x, WIDTH, 48)
        x = norm(net.linear(wide * ((wide / 2**0.5).Erf() + 1) * 0.5, 48, WIDTH) + x)
    return net.model(x, net.linear(x.Gather(np.int64(0), axis=1), WIDTH, 3).Tanh()), net.feeds


def convolutional(dtype):
    net = Network(dtype)
    x = net.conv(net.input(randn(2, 3, 17, 15, dtype=dtype), ["b", 3, "h", "w"]), 3, 8, 5, stride=2).Relu()
    x = x.MaxPool(kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = (net.conv(net.conv(net.conv(x, 8, 4, 1).Relu(), 4, 4, 3).Relu(), 4, 8, 1) + x).Relu()
    x = net.conv(net.conv(net.conv(x, 8, 24, 1).Clip(0, 6), 24, 24, 3, group=24).Clip(0, 6), 24, 8, 1) + x
    return net.model(x.GlobalAveragePool().Flatten().Gemm(net.weights(5, 8), net.weights(5), transB=1)), net.feeds


def decoder(dtype):
    net, key_heads = Network(dtype), 2
    ids = net.input(tokens(2, 5), ["b", "s"])
    pasts = [net.input(np.zeros((2, key_heads, 0, SIZE), dtype), ["b", key_heads, "p", SIZE]) for _ in range(4)]
    first, count = pasts[0].Shape().Gather(np.int64(2)), ids.Shape().Gather(np.int64(1))
    places, keys = (net.op("Range", start, first + count, np.int64(1)) for start in (first, np.int64(0)))
    mask = keys.LessOrEqual(places.Unsqueeze([1])).Where(0, -np.inf)
    angles = places.Cast(to=TensorProto.FLOAT).Unsqueeze([1]) * np.tile(np.float32([1, 0.3, 0.1, 0.03]), 2)
    cosines, sines = net.as_float(angles.Cos()), net.as_float(angles.Sin())

    def norm(x):
        return x * ((x**2).ReduceMean([-1]) + 1e-3).Sqrt().Reciprocal() * net.weights(WIDTH)

    def turn(x):
        return x * cosines + x.Slice([4], [8], [3]).Neg().Concat(x.Slice([0], [4], [3]), axis=-1) * sines

    def repeat(x):
        batch, length = x.Shape(end=1), x.Shape(start=2, end=3)
        wide = x.Unsqueeze([2]).Expand(batch.Concat([key_heads, 2], length, [SIZE], axis=0))
        return wide.Reshape(batch.Concat([HEADS], length, [SIZE], axis=0))

    x, presents = net.op("Gather", net.weights(WORDS, WIDTH), ids), []
    for past_key, past_value in zip(pasts[::2], pasts[1::2], strict=True):
        y = norm(x)
        query, key, value = (net.in_heads(net.linear(y, WIDTH, n * SIZE, False), n) for n in (HEADS, 2, 2))
        presents += [past_key.Concat(turn(key), axis=2), past_value.Concat(value, axis=2)]
        x = x + net.attend(turn(query), *map(repeat, presents[-2:]), mask)
        y = norm(x)
        gate, up = (net.linear(y, WIDTH, 48, False) for _ in range(2))
        x = x + net.linear(gate * gate.Sigmoid() * up, 48, WIDTH, False)
    return net.model(net.linear(norm(x), WIDTH, WORDS, False), *presents), net.feeds


@each_float
@each_level
@pytest.mark.parametrize("network", [encoder, convolutional])
def test_network_runs_whole(network, dtype, level):
    check_model(*network(dtype), slack=10, level=level)


@each_float
@each_level
def test_decoder_generates_with_its_cache_on_the_device(dtype, level, monkeypatch):
    monkeypatch.setenv("ORT_ENABLE_LEAN_ATTENTION", "1")
    model, feeds = decoder(dtype)
    session, reference = on_cuda(model, level), load(model)
    given = [ortolan.OrtValue.ortvalue_from_numpy(x, "cuda") for x in feeds.values()]
    for step in range(3):
        binding = session.io_binding()
        for name, value in zip(feeds, given, strict=True):
            binding.bind_ortvalue_input(name, value)
        for output in session.get_outputs():
            binding.bind_output(output.name, "cuda")
        session.run_with_iobinding(binding)
        results, expected = binding.get_outputs(), reference.run(None, feeds)
        assert {result.device_name() for result in results} == {"cuda"}
        assert_close([result.numpy() for result in results], expected, slack=10)
        ids = np.array([[step], [7]])
        feeds = dict(zip(feeds, [ids, *expected[1:]], strict=True))
        given = [ortolan.OrtValue.ortvalue_from_numpy(ids, "cuda"), *results[1:]]


@pytest.mark.parametrize("network", [encoder, convolutional, decoder])
def test_nothing_leaves_the_device_on_the_way(network, emulation):
    model, feeds = network(np.float32)
    session, before = on_cuda(model), emulation.count("bytes to the host")
    assert {row.region for row in session.get_provider_report()} == {0}
    results, word_of_faults = session.run(None, feeds), 24
    assert 0 <= emulation.count("bytes to the host") - before - sum(x.nbytes for x in results) <= word_of_faults


@pytest.mark.parametrize(
    ("network", "steps"),
    [
        (encoder, {"ortolan:Attention": 2, "LayerNormalization": 4, "Softmax": 0, "Gelu": 0, "Tanh": 0}),
        (convolutional, {"cuda:ActivatedConv": 1, "cuda:ActivatedSum": 6, "Relu": 0, "Clip": 0}),
        (decoder, {"ortolan:GroupedAttention": 2, "ortolan:RotateHalves": 4, "ortolan:Gate": 2}),
    ],
)
def test_fusions_fire(network, steps, monkeypatch, capfd):
    monkeypatch.setenv("ORTOLAN_LOG", "verbose")
    on_cuda(network(np.float32)[0])
    log = capfd.readouterr().err
    assert {op: log.count(f" = {op}(") for op in steps} == steps


def test_fusion_spares_a_value_that_is_read_elsewhere():
    net = Network()
    x = net.input(randn(3, 8))
    biased = net.linear(x, 8, 8)
    total = biased + x
    check_model(net.model(biased, total, total.Relu(), (x + x).Sigmoid().Relu() + x), net.feeds)


def test_failed_guard_runs_the_unfused_nodes():
    net = Network()
    query, key, value = (net.input(randn(batch, 2, 3, SIZE), [None] * 4) for batch in (1, 2, 2))
    check_model(net.model((query @ key.Transpose(perm=[0, 1, 3, 2]) * 0.5).Softmax() @ value), net.feeds)


def test_size_that_the_device_computes_reaches_the_host():
    net = Network()
    x, flags = net.input(randn(100, 2)), net.input(np.arange(100) % 3)
    check_model(net.model(x.Slice([0], flags.ReduceSum() - [40]).Relu(), x.Shape().Mod([7])), net.feeds)


def test_model_is_split_around_a_node_that_the_device_lacks():
    net = Network()
    y = net.linear(net.linear(net.input(randn(3, 8)), 8, 8).Softsign(), 8, 4)
    assert [row.region for row in on_cuda(net.model(y), whole=False).get_provider_report()] == [0, 0, None, 1, 1]
    check_model(net.model(y), net.feeds, whole=False)
