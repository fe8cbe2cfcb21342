"""Compares the CUDA provider with the CPU's, on a GPU or under emulation."""

import os
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto

import ortolan
from support import assert_same, load, single_node

CUDA = "CUDAExecutionProvider"
BUILD = Path(os.environ.get("ORTOLAN_BUILD", Path(ortolan.__file__).parents[2]))
LIBRARY = Path(os.environ.get("ORTOLAN_CUDA_LIBRARY", BUILD / "tests/cuda/ortolan/libortolan_cuda.so")).resolve()
MATH, FLASH, LEAN = 16, 1, 256

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
# A few roundings of each type.
TOLERANCES = {"float16": 3e-3, "bfloat16": 2.4e-2}


def on_cuda(model, level=None, whole=True, **options):
    """A session that never falls back, and that must have every node if it is `whole`."""
    settings = ortolan.SessionOptions()
    if level is not None:
        settings.graph_optimization_level = level
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(whole)))
    return ortolan.InferenceSession(model.SerializeToString(), settings, [(CUDA, options)], enable_fallback=0)


def assert_close(actual, expected, slack=1):
    """To a few roundings of the narrowest type among the results."""
    tolerance = slack * max(TOLERANCES.get(str(getattr(result, "dtype", None)), 2e-5) for result in expected)
    assert_same(actual, expected, rtol=tolerance, atol=tolerance)


def ways_to_run(model):
    """A 16-bit model's values are float32 between nodes, unless the kernels for its own type are asked for."""
    types = {port.type.tensor_type.elem_type for port in model.graph.input}
    narrow = (types | {each.data_type for each in model.graph.initializer}) & {
        TensorProto.FLOAT16,
        TensorProto.BFLOAT16,
    }
    return [{}, {"narrow_activations": 1}] if narrow else [{}]


def check_model(model, feeds, slack=1, **options):
    """Twice, since the second run has its values at planned places."""
    expected = load(model).run(None, feeds)
    for way in ways_to_run(model):
        session = on_cuda(model, **options, **way)
        for _ in range(2):
            assert_close(session.run(None, feeds), expected, slack=slack)


def on_device(array):
    return ortolan.OrtValue.ortvalue_from_numpy(array, "cuda")


def bind(session, inputs, outputs):
    """Each is a list of OrtValues, in the model's order."""
    binding = session.io_binding()
    for port, value in zip(session.get_inputs(), inputs, strict=True):
        binding.bind_ortvalue_input(port.name, value)
    for port, value in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(port.name, value)
    return binding


def check_op(op, *inputs, **attributes):
    model, feeds = single_node(op, inputs, free=True, **attributes)
    expected = load(model).run(None, feeds)
    for way in ways_to_run(model):
        assert_close(on_cuda(model, **way).run(None, feeds), expected)
