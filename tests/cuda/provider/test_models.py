"""A small encoder, convolutional network, detector, U-Net and decoder, run whole."""

import numpy as np
import pytest

import ortolan
from cuda_networks import SIZE, Network, convolutional, decoder, decoder_in_4_bits, detector, encoder, unet
from cuda_support import CUDA, assert_close, check_model, each_float, on_cuda
from support import load, randn

LEVELS = ortolan.GraphOptimizationLevel
each_level = pytest.mark.parametrize("level", [LEVELS.ORT_ENABLE_ALL, LEVELS.ORT_DISABLE_ALL])


@each_float
@each_level
@pytest.mark.parametrize("network", [encoder, convolutional, detector, unet])
def test_network_runs_whole(network, dtype, level):
    check_model(*network(dtype), slack=10, level=level)


@each_float
@each_level
@pytest.mark.parametrize("network", [decoder, decoder_in_4_bits])
def test_decoder_generates_with_its_cache_on_the_device(network, dtype, level, monkeypatch):
    monkeypatch.setenv("ORT_ENABLE_LEAN_ATTENTION", "1")
    model, feeds = network(dtype)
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


@pytest.mark.parametrize("network", [encoder, convolutional, detector, unet, decoder, decoder_in_4_bits])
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


@pytest.mark.parametrize(("cheap", "region"), [(1, None), (4, None), (5, 0)])
def test_few_cheap_nodes_between_the_cpus_stay_on_the_cpu(cheap, region):
    net = Network()
    x = net.input(randn(3, 8)).Softsign().Transpose()
    for _ in range(cheap):
        x = x.Tanh()
    model = net.model(x.Softsign())
    rows = on_cuda(model, whole=False).get_provider_report()[1:-1]
    assert [row.region for row in rows] == [region] * (1 + cheap)
    assert all(("not worth the copies" in row.declined.get(CUDA, "")) == (region is None) for row in rows)
    check_model(model, net.feeds, whole=False)


def test_each_island_is_judged_alone():
    net = Network()
    x = net.input(randn(3, 8))
    middle = x.Softsign()
    model = net.model(net.linear(middle, 8, 8, bias=False).Softsign(), middle.Tanh().Softsign(), x.Relu())
    on_device = {row.op for row in on_cuda(model, whole=False).get_provider_report() if row.provider == CUDA}
    assert on_device == {"MatMul", "Relu"}
    check_model(model, net.feeds, whole=False)


def test_model_is_split_around_a_node_that_the_device_lacks():
    net = Network()
    y = net.linear(net.linear(net.input(randn(3, 8)), 8, 8).Softsign(), 8, 4)
    assert [row.region for row in on_cuda(net.model(y), whole=False).get_provider_report()] == [0, 0, None, 1, 1]
    check_model(net.model(y), net.feeds, whole=False)
