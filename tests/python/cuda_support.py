"""Compares the CUDA provider with the CPU's, on a GPU or under emulation."""

import os
from pathlib import Path

import numpy as np
import pytest

import ortolan
from support import assert_same, load, single_node

CUDA = "CUDAExecutionProvider"
BUILD = Path(os.environ.get("ORTOLAN_BUILD", Path(ortolan.__file__).parents[2]))
LIBRARY = Path(os.environ.get("ORTOLAN_CUDA_LIBRARY", BUILD / "tests/cuda/ortolan/libortolan_cuda.so")).resolve()
MATH, FLASH, LEAN = 16, 1, 256

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float16])


def on_cuda(model, level=None, whole=True, **options):
    """A session that never falls back, and that must have every node if it is `whole`."""
    settings = ortolan.SessionOptions()
    if level is not None:
        settings.graph_optimization_level = level
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(whole)))
    return ortolan.InferenceSession(model.SerializeToString(), settings, [(CUDA, options)], enable_fallback=0)


def assert_close(actual, expected, slack=1):
    """To a few roundings of the narrowest type among the results."""
    halves = any(getattr(result, "dtype", None) == np.float16 for result in expected)
    tolerance = slack * (3e-3 if halves else 2e-5)
    assert_same(actual, expected, rtol=tolerance, atol=tolerance)


def check_model(model, feeds, slack=1, **options):
    """Twice, since the second run has its values at planned places."""
    session, expected = on_cuda(model, **options), load(model).run(None, feeds)
    for _ in range(2):
        assert_close(session.run(None, feeds), expected, slack=slack)


def check_op(op, *inputs, **attributes):
    model, feeds = single_node(op, inputs, free=True, **attributes)
    assert_close(on_cuda(model).run(None, feeds), load(model).run(None, feeds))
