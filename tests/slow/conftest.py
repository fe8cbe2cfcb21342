"""Fresh virtual environments outside the checkout, and the packages that `make dist` left."""

import os
import shutil
import subprocess
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Environment:
    def __init__(self, folder):
        self.folder = folder
        venv.create(folder, with_pip=True)
        self.variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {
            "ORT_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            # As in tools/build-python-packages, these let ccache find the core already compiled.
            "TMPDIR": str(folder),
            "CCACHE_BASEDIR": str(folder),
            "SKBUILD_BUILD_DIR": "build/wheel",
            "CMAKE_CXX_COMPILER_LAUNCHER": shutil.which("ccache") or "",
        }

    def run(self, program, *arguments):
        """Runs one of its programs, and gives the output."""
        command = [self.folder / "bin" / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Makes an environment that holds some requirements, and a dependency group of pyproject.toml."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    base = tmp_path_factory.mktemp("environments")

    def make(name, *requirements, group=None):
        environment = Environment(base / name)
        environment.run("pip", "install", "--quiet", "--no-compile", *requirements, *(groups[group] if group else ()))
        return environment

    yield make
    shutil.rmtree(base)


def built(pattern):
    paths = list((ROOT / "dist").glob(pattern))
    assert len(paths) == 1, "run `make dist` first"
    return paths[0]


@pytest.fixture(scope="session")
def wheel():
    return built("*.whl")


@pytest.fixture(scope="session")
def sdist():
    return built("ortolan-*.tar.gz")


@pytest.fixture(scope="session")
def c_archive():
    return built("libonnxruntime-*.tar.gz")
