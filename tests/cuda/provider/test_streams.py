"""Work that the caller has queued, and that has not run yet."""

import ctypes
import gc

import numpy as np
import pytest

import ortolan
from cuda_support import LIBRARY, bind, on_cuda, on_device
from support import randn, single_node

X = randn(4, 256)


class EmulatedStream:
    """Nothing on it is done before somebody waits."""

    def __init__(self, default):
        self._library, self._handle = ctypes.CDLL(LIBRARY), ctypes.c_void_p(1)
        assert self._library.cudaSetDevice(0) == 0
        assert default or self._library.cudaStreamCreateWithFlags(ctypes.byref(self._handle), 1) == 0
        self.address = self._handle.value

    def copy_later(self, target, source):
        addresses = (ctypes.c_void_p(each.data_ptr()) for each in (target, source))
        assert self._library.cudaMemcpyAsync(*addresses, ctypes.c_size_t(X.nbytes), 3, self._handle) == 0

    def wait(self):
        assert self._library.cudaStreamSynchronize(self._handle) == 0


class TorchStream:
    def __init__(self, default):
        import torch

        self._torch, self._stream = torch, torch.cuda.default_stream() if default else torch.cuda.Stream()
        self.address, self.wait = self._stream.cuda_stream, self._stream.synchronize

    def copy_later(self, target, source):
        with self._torch.cuda.stream(self._stream):
            tensors = self._torch.from_dlpack(target), self._torch.from_dlpack(source)
            self._torch.cuda._sleep(400_000_000)
            tensors[0].copy_(tensors[1])


def callers_stream(default=False):
    return (EmulatedStream if hasattr(ctypes.CDLL(LIBRARY), "EmulationCount") else TorchStream)(default)


@pytest.mark.parametrize("op", ["Neg", "Softsign"], ids=["read on the device", "copied to the host"])
@pytest.mark.parametrize("way", ["default stream", "user_compute_stream", "synchronize_inputs"])
def test_a_run_waits_for_its_inputs(way, op):
    stream = callers_stream(default=way == "default stream")
    model, feeds = single_node(op, [X])
    session = on_cuda(model, whole=False, **{way: stream.address} if way == "user_compute_stream" else {})
    (expected,) = session.run(None, feeds)
    x, y, source = on_device(X * 0), on_device(X * 0), on_device(X)
    binding = bind(session, [x], [y])
    stream.copy_later(x, source)
    if way == "synchronize_inputs":
        binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y.numpy(), expected)


@pytest.mark.parametrize("more_bytes", [0, 80 << 20])
def test_an_output_is_not_reused_while_another_stream_reads_it(more_bytes):
    stream, session, kept = callers_stream(), on_cuda(single_node("Neg", [X])[0]), on_device(X * 0)

    def output_for(x):
        binding = session.io_binding()
        binding.bind_cpu_input("in0", x)
        binding.bind_output("out0", "cuda")
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0]

    other = ortolan.OrtValue.ortvalue_from_shape_and_type([more_bytes], np.uint8, "cuda")
    gc.collect()
    stream.copy_later(kept, output_for(X))
    del other
    later = [output_for(X + 1) for _ in range(4)]
    stream.wait()
    np.testing.assert_array_equal(kept.numpy(), -X)
    np.testing.assert_array_equal(later[0].numpy(), -(X + 1))


def test_freed_outputs_do_not_pile_up(emulation):
    before = emulation.count("bytes in use")
    for _ in range(8):
        ortolan.OrtValue.ortvalue_from_shape_and_type([33 << 20], np.uint8, "cuda")
    assert emulation.count("bytes in use") - before < 100 << 20
