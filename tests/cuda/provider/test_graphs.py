"""enable_cuda_graph: a replayed run gives what a plain one does, whatever changes between runs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cuda_networks import Network, convolutional, decoder, decoder_in_4_bits, detector, encoder, unet
from cuda_support import assert_close, bind, on_cuda, on_device
from ortolan.capi.onnxruntime_pybind11_state import InvalidArgument
from support import load, randn, single_node


class Bound:
    """A session with buffers of its own for the sizes of some feeds."""

    def __init__(self, model, feeds, session=None, on_host=()):
        self.session, self.reference = session or on_cuda(model, enable_cuda_graph=1), load(model)
        self.inputs = {name: on_device(x) for name, x in feeds.items()}
        self.outputs = [on_device(np.zeros_like(y)) for y in self.reference.run(None, feeds)]
        self.binding, self.on_host = bind(self.session, self.inputs.values(), self.outputs), on_host

    def run(self, feeds):
        for name, x in feeds.items():
            self.binding.bind_cpu_input(name, x) if name in self.on_host else self.inputs[name].update_inplace(x)
        self.session.run_with_iobinding(self.binding)
        return [y.numpy() for y in self.outputs]

    def check(self, feeds):
        assert_close(self.run(feeds), self.reference.run(None, feeds), slack=10)


def rolled(feeds, shift):
    return {name: np.roll(x, shift, -1) for name, x in feeds.items()}


@pytest.mark.parametrize("network", [encoder, convolutional, detector, unet, decoder, decoder_in_4_bits])
def test_replays_read_new_values(network, capfd):
    model, feeds = network(np.float32)
    bound = Bound(model, feeds)
    for shift in range(4):
        bound.check(rolled(feeds, shift))
    assert capfd.readouterr().err == ""


def test_a_replay_is_one_launch(emulation):
    model, feeds = encoder(np.float32)
    bound = Bound(model, feeds)
    calls = "cudaGraphLaunch", "cudaLaunchKernelEx", "cublasGemmStridedBatchedEx", "cudaMallocFromPoolAsync"
    bound.check(feeds)
    bound.check(feeds)
    before = [emulation.count(call) for call in calls]
    bound.check(feeds)
    assert [emulation.count(call) - count for call, count in zip(calls, before, strict=True)] == [1, 0, 0, 0]


def test_sizes_and_buffers_take_turns():
    def feeds_of(keys, seed):
        return {f"in{i}": randn(1, 2, count, 8, seed=seed + i) for i, count in enumerate((1, keys, keys))}

    model, _ = single_node("Attention", list(feeds_of(1, 0).values()), free=True)
    session, sizes = on_cuda(model, enable_cuda_graph=1), [300, 700, 300, *range(1, 9)]
    bounds = [Bound(model, feeds_of(keys, 0), session) for keys in sizes]
    for seed, chosen in enumerate([0, 1, 2] * 4 + [*range(len(sizes))] * 2 + [0] * 3):
        bounds[chosen].check(feeds_of(sizes[chosen], seed))


@pytest.mark.parametrize("from_device", [False, True])
def test_a_value_that_the_host_reads_is_never_stale(from_device):
    net = Network()
    x, flags = net.input(randn(99, 2)), net.input(np.zeros(99 if from_device else 1, np.int64))
    start = flags.ReduceSum()
    model = net.model(x.Slice(start, start.Add([3])).Relu(), start + x.Shape())
    bound = Bound(model, net.feeds, on_host=() if from_device else ("x1",))
    for first in (0, 0, 0, 5, 5, 5, 0):
        net.feeds["x1"][0] = first
        bound.check(net.feeds)


def test_a_replay_reports_a_bad_index_and_goes_on():
    model, feeds = encoder(np.float32)
    bound = Bound(model, feeds)
    for _ in range(2):
        for shift in range(3):
            bound.check(rolled(feeds, shift))
        with pytest.raises(InvalidArgument, match="Gather.*is outside"):
            bound.run(feeds | {"x0": feeds["x0"] + 99})


def test_threads_take_turns():
    model, feeds = convolutional(np.float32)
    session = on_cuda(model, enable_cuda_graph=1)

    def work(shift):
        bound = Bound(model, feeds, session)
        for step in range(3):
            bound.check(rolled(feeds, shift + step))
            assert_close(session.run(None, feeds), bound.reference.run(None, feeds), slack=10)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


@pytest.mark.parametrize(
    "call", ["cudaStreamBeginCapture", "cudaStreamEndCapture", "cudaGraphInstantiate", "cudaLaunchKernelEx"]
)
def test_a_failed_capture_costs_only_a_warning(call, emulation, capfd):
    model, feeds = encoder(np.float32)
    bound = Bound(model, feeds)
    bound.check(feeds)
    emulation.sabotage(call)
    for shift in range(3):
        bound.check(rolled(feeds, shift))
    assert capfd.readouterr().err.count("enable_cuda_graph is given up") == 1
