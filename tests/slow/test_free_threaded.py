"""The binding on Python without a GIL. The interpreters come from conda-forge, through micromamba."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# One folder serves all the versions, so that the core is compiled once.
BUILD = ROOT / "build/free-threaded"
PACKAGES = ["ml_dtypes", "nanobind>=3.1,<4", "numpy", "onnx", "onnxruntime==1.32.0", "pillow", "pytest", "rich"]
TESTS = ["test_concurrency.py", "test_custom_ops.py", "test_exit.py", "test_stopping.py", "test_values.py"]
STAYS_FREE = """
import sys, ml_dtypes, numpy, ortolan
assert not sys._is_gil_enabled()
"""


def run(*command, **variables):
    inherited = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHON_GIL")}
    subprocess.run(list(map(str, command)), cwd=ROOT, env=inherited | variables, check=True)


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
@pytest.mark.parametrize("version", ["3.13", "3.14"])
def test_threads_and_lifetime(tmp_path, version):
    python, packages = tmp_path / "env/bin/python", str(BUILD / "python")
    run(
        "micromamba",
        "create",
        "-qy",
        "-p",
        tmp_path / "env",
        "-c",
        "conda-forge",
        f"python-freethreading={version}",
        "pip",
    )
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", *PACKAGES)
    settings = [f"-DPython_EXECUTABLE={python}", f"-DCMAKE_CXX_COMPILER_LAUNCHER={shutil.which('ccache') or ''}"]
    run("cmake", "-B", BUILD, "-G", "Ninja", "-U*Python*", "-Unanobind*", "-UNB_*", "-DORTOLAN_PYTHON=ON", *settings)
    run("cmake", "--build", BUILD, "--target", "_core")
    run(python, "-W", "error", "-c", STAYS_FREE, PYTHONPATH=packages)
    # The variable keeps the GIL off whatever the tests' own packages declare.
    tests = [ROOT / "tests/python" / name for name in TESTS]
    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, PYTHONPATH=packages, PYTHON_GIL="0")
