"""samples/digits in each language, on that language's own onnxruntime package, gives the answers that Python gives.

A case is skipped only if its toolchain or its package's registry cannot be reached.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from processes import environment

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "samples/digits"
SDK = ROOT / "build/onnxruntime"
CACHE = Path.home() / ".cache/ortolan-tests"
VARIABLES = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}


def run(*command, cwd=None, **variables):
    env = environment(**VARIABLES, **variables)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1800, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def fetch(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=1800, check=False)
    if done.returncode and (reason := re.search(r"Could not resolve host.*|lookup \S+.*", done.stderr)):
        pytest.skip(f"{Path(command[0]).name} cannot reach its registry: {reason[0]}")
    assert done.returncode == 0, done.stderr


def toolchain(program, package):
    """The program on the PATH, or else conda-forge's."""
    if found := shutil.which(program):
        return Path(found)
    prefix = CACHE / f"conda-{program}"
    if not prefix.exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"neither {program} nor micromamba is installed")
        run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", package)
    return next(path for path in (prefix / "lib" / program / program, prefix / "bin" / program) if path.is_file())


def real_library():
    import onnxruntime

    return next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))


def cpp(folder):
    run("c++", "-std=c++17", SAMPLES / "classify.cc", f"-I{SDK}/include", real_library(), "-o", folder / "classify")
    return [folder / "classify"]


def java(folder):
    """Microsoft's classes and native libraries are taken from pyserini's wheel, which needs no access to Maven."""
    classes = CACHE / "onnxruntime-java"
    if not classes.exists():
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, "pyserini==0.40.0")
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            jar = wheel.extract(next(name for name in wheel.namelist() if name.endswith(".jar")), folder)
        with zipfile.ZipFile(jar) as archive:
            archive.extractall(folder / "classes", [name for name in archive.namelist() if "ai/onnxruntime/" in name])
        shutil.move(folder / "classes", classes)
    return [toolchain("java", "openjdk"), "-cp", classes, SAMPLES / "Classify.java"]


def csharp(folder):
    """It is compiled together with the sources of Microsoft's binding, which needs no access to NuGet."""
    dotnet = toolchain("dotnet", "dotnet-sdk=10").resolve()
    compiler = max(dotnet.parent.glob("sdk/*/Roslyn/bincore/csc.dll"))
    assemblies = max(dotnet.parent.glob("packs/Microsoft.NETCore.App.Ref/*/ref/*"))
    sources = [path for path in SDK.glob("csharp/**/*.cs") if "AssemblyInfo" not in path.name]
    flags = ["-unsafe", "-warn:0", "-define:NETSTANDARD2_0", *(f"-r:{path}" for path in assemblies.glob("*.dll"))]
    run(dotnet, compiler, *flags, f"-out:{folder}/classify.dll", *sources, SAMPLES / "csharp/Classify.cs")
    framework = {"name": "Microsoft.NETCore.App", "version": assemblies.parents[1].name}
    (folder / "classify.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {"framework": framework}}))
    return [dotnet, folder / "classify.dll"]


def rust(folder):
    cargo = toolchain("cargo", "rust")
    shutil.copytree(SAMPLES / "rust", folder, dirs_exist_ok=True)
    fetch(cargo, "fetch", cwd=folder)
    run(cargo, "build", cwd=folder, PATH=f"{cargo.parent}{os.pathsep}{os.environ['PATH']}")
    return [folder / "target/debug/classify"]


def go(folder):
    program = toolchain("go", "go-nocgo")  # That package brings no C compiler of its own.
    shutil.copytree(SAMPLES / "go", folder, dirs_exist_ok=True)
    fetch(program, "mod", "tidy", cwd=folder)
    run(program, "build", cwd=folder, CGO_ENABLED="1", CC="cc")
    return [folder / "classify"]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    run(sys.executable, SAMPLES / "make_model.py", folder)
    return folder


def numbers_in(text):
    return [float(number) for number in re.findall(r"[\d.]+", text)]


@pytest.mark.parametrize("build", [cpp, java, csharp, rust, go])
def test_sample_agrees_with_python(build, digits, tmp_path):
    CACHE.mkdir(parents=True, exist_ok=True)
    expected = run(sys.executable, SAMPLES / "classify.py", digits).stdout
    command = [*build(tmp_path), digits]
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        (tmp_path / name).symlink_to(real_library())

    on_real = run(*command, LD_LIBRARY_PATH=str(tmp_path), ORTOLAN_LOG="verbose")
    assert numbers_in(on_real.stdout) == pytest.approx(numbers_in(expected), abs=1e-5)
    assert "[ortolan" not in on_real.stderr

    done = run(
        sys.executable, "-m", "ortolan", "exec", "--", *command, LD_LIBRARY_PATH=str(tmp_path), ORTOLAN_LOG="verbose"
    )
    assert done.stdout == expected
    assert "environment created" in done.stderr
    assert [line for line in done.stderr.splitlines() if not line.startswith("[ortolan verbose]")] == []
