"""The cases of tests/python/test_conformance.py, through WebAssembly."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

import ortolan.backend
from test_conformance import test_model, test_node  # noqa: F401


@pytest.fixture(autouse=True)
def backend_on_web(run_on_web, monkeypatch, request):
    if "test_image_decoder" in request.node.name:
        request.applymarker(pytest.mark.xfail(reason="only the Python package decodes images", raises=RuntimeError))

    def prepare(model):
        return SimpleNamespace(run=partial(run_on_web, onnx.load(model) if isinstance(model, Path) else model))

    monkeypatch.setattr(ortolan.backend, "prepare", prepare)
