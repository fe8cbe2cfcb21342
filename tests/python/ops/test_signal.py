import numpy as np
import pytest
from onnx import TensorProto

from support import Const, assert_same, check_node, load, peer, randn, run_node, single_node


def to_complex(x):
    return x[..., 0].astype(np.float64) + (1j * x[..., 1].astype(np.float64) if x.shape[-1] == 2 else 0)


def to_parts(z, dtype=np.float32):
    return np.stack([z.real, z.imag], -1).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("signals", [1, 19])
def test_every_length(signals, inverse, dtype, tolerance):
    session = load(single_node("DFT", [randn(1, 1, 2, dtype=dtype)], free=True, inverse=inverse)[0])
    for length in [*range(1, 50), 400, 1024, 1031, 4999]:
        x = randn(signals, length, 2, dtype=dtype)
        expected = to_parts((np.fft.ifft if inverse else np.fft.fft)(to_complex(x)), dtype)
        assert_same(session.run(None, {"in0": x}), [expected], 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("length", [None, 4, 7, 12])
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_real_signals_and_back(axis, length):
    x, along = randn(5, 6, 9, 1), axis if axis >= 0 else axis + 1
    arguments = [None if length is None else np.int64(length), np.int64(axis)]
    spectrum = to_parts(np.fft.rfft(to_complex(x), length, along))
    check_node("DFT", [x, *arguments], against=[spectrum], onesided=1)
    signal = np.fft.irfft(to_complex(spectrum), length, along)[..., None].astype(np.float32)
    check_node("DFT", [spectrum, *arguments], against=[signal], onesided=1, inverse=1)


def test_opset_17_transforms_axis_1():
    x = randn(2, 6, 3, 1)
    check_node("DFT", [x], against=[to_parts(np.fft.fft(to_complex(x), axis=1))], opset=17)


@pytest.mark.parametrize("shape", [(2, 100), (2, 100, 1), (2, 100, 2)])
@pytest.mark.parametrize("window", [None, randn(14)])
def test_stft(window, shape):
    x = randn(*shape)
    frames = np.lib.stride_tricks.sliding_window_view(to_complex(x.reshape(2, 100, -1)), 14, axis=1)[:, ::3]
    expected = to_parts(np.fft.fft(frames * (1 if window is None else window)))
    onesided = shape[-1] != 2
    inputs = [x, Const(3), window, Const(14) if window is None else None]
    check_node("STFT", inputs, against=[expected[:, :, :8] if onesided else expected], onesided=onesided)


@pytest.mark.parametrize("opset", [17, 29])
@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(op, periodic, opset):
    check_node(op, [np.int32(11)], opset=opset, periodic=periodic, output_datatype=TensorProto.DOUBLE)


def test_mel_weight_matrix():
    inputs = [np.int64(80), np.int64(400), np.int64(16000), np.float32(20), np.float32(8000)]
    check_node("MelWeightMatrix", inputs, against=peer, opset=17)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("DFT", [randn(4, 3)], "last axis has 1 part"),
        ("DFT", [randn(4, 1), np.int64(0)], "must be positive"),
        ("DFT", [randn(4, 1), None, np.int64(-1)], "cannot transform the last axis"),
        ("STFT", [randn(1, 4, 1), np.int64(0)], "must be positive"),
        ("STFT", [randn(1, 4, 1), np.int64(1), randn(5)], "fewer than a frame"),
        ("HannWindow", [np.int64(-1)], "not negative"),
        (
            "MelWeightMatrix",
            [np.int64(4), np.int64(8), np.int64(100), np.float32(0), np.float32(99)],
            "half the sample",
        ),
    ],
)
def test_errors(op, inputs, message):
    with pytest.raises(Exception, match=message):
        run_node(op, inputs)
