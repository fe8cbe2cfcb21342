"""The provider declares NVIDIA's libraries itself, so that a build needs no large wheels. This compares with those."""

import ctypes
import importlib.metadata
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WHEELS = Path(importlib.metadata.distribution("nvidia-cublas").locate_file("nvidia"))


def test_declarations_are_those_of_the_headers():
    source = Path(__file__).with_name("nvidia_interfaces_check.cc")
    folders = [f"-I{folder}" for folder in (ROOT / "core", WHEELS / "cu13/include", WHEELS / "cudnn/include")]
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", "-Wno-deprecated-declarations", *folders, source], check=True)


@pytest.mark.parametrize(("file", "source"), [("cu13/lib/libcublas.so.13", "blas"), ("cudnn/lib/libcudnn.so.9", "dnn")])
def test_library_loads_from_where_the_provider_looks_and_has_its_functions(file, source):
    library = ctypes.CDLL(WHEELS / file)
    names = re.findall(r'Find\([\w.]+, "(\w+)"', (ROOT / f"core/providers/cuda/runtime/{source}.cc").read_text())
    assert names
    assert [name for name in names if not hasattr(library, name)] == []
