"""The provider declares cuBLAS itself, so that a build needs no wheel of 400 MB. This compares it with that wheel."""

import ctypes
import importlib.metadata
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEEL = Path(importlib.metadata.distribution("nvidia-cublas").locate_file("nvidia/cu13"))


def test_declarations_are_those_of_the_header():
    source = Path(__file__).with_name("blas_interface_check.cc")
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/core", f"-I{WHEEL}/include", source], check=True)


def test_library_loads_from_where_the_provider_looks_and_has_its_functions():
    library = ctypes.CDLL(WHEEL / "lib/libcublas.so.13")
    names = re.findall(r'find\(\w+, "(\w+)"', (ROOT / "core/providers/cuda/runtime/blas.cc").read_text())
    assert names
    assert [name for name in names if not hasattr(library, name)] == []
