"""What the build itself promises, checked on the folder that ORTOLAN_BUILD names."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pybind11
import pytest

import ortolan

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ORTOLAN_BUILD", Path(ortolan.__file__).parents[2]))


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.slow
def test_cpp_host_outlives_the_python_that_it_embeds(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    prefixes = f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'};{pybind11.get_cmake_dir()}"
    run(
        "cmake",
        "-S",
        ROOT / "samples/embedded_python",
        "-B",
        tmp_path,
        prefixes,
        f"-DPython_EXECUTABLE={sys.executable}",
    )
    run("cmake", "--build", tmp_path)
    run(sys.executable, ROOT / "samples/digits/make_model.py", tmp_path)
    environment = os.environ | {
        "ORTOLAN_LOG": "verbose",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PYTHONHOME": sys.base_prefix,
    }
    log = run(tmp_path / "host", tmp_path / "digits.onnx", env=environment).stderr
    assert re.findall(r"created|released|^[^[:]+(?=:)", log, re.MULTILINE) == [
        *("created", "C++ before Python"),
        *("created", "Python", "PyTorch", "released"),
        *("C++ after Python", "C++ on the export", "released"),
    ]
    assert len(set(re.findall(r"digit (\d)", log))) == 1
    in_pytorch, in_cpp = map(float, re.findall(r"value (-?\d\.\d+)", log))
    assert in_cpp == pytest.approx(in_pytorch, abs=1e-5)


@pytest.mark.parametrize(
    ("definition", "allowed"),
    [
        ("constinit int count = 0;", True),
        ("std::string name;", False),
        ("thread_local std::string name; auto& Name() { return name; }", False),
    ],
)
def test_build_rejects_destructors_that_run_at_exit(tmp_path, definition, allowed):
    (tmp_path / "a.cc").write_text(f"#include <string>\n{definition}\n")
    run("c++", "-std=c++20", "-c", "a.cc", cwd=tmp_path)
    check = ["cmake", "-DNM=nm", "-DOBJECTS=a.o", "-P", ROOT / "cmake/static_destructors.cmake"]
    result = subprocess.run(check, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode == 0, "a.o" in result.stderr) == (allowed, not allowed)


def test_nothing_raises_the_oldest_glibc_that_packages_run_on():
    """libstdc++'s random_device calls arc4random where it can, which came with glibc 2.36."""
    assert "random_device" not in run("nm", "--demangle", "--undefined-only", BUILD / "core/libortolan.a").stdout


def test_no_function_is_shared_between_instruction_sets():
    """The linker keeps any one copy of an inline function, which could put AVX-512 into baseline code."""
    objects = [
        path for path in BUILD.glob("core/CMakeFiles/*/kernels/*/*.isa.cc.o") if "baseline" not in path.parts[-4]
    ]
    assert objects
    for path in objects:
        isa = path.parts[-4].removeprefix("ortolan_").removesuffix(".dir")
        weak = re.findall(r" W (.*)", run("nm", "--demangle", "--extern-only", "--defined-only", path).stdout)
        assert [name for name in weak if f"{isa}::" not in name] == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads code for AVX2")
def test_the_loops_of_matrix_products_keep_their_sums_in_registers():
    """Which registers gcc chooses can turn on a harmless edit, and with 16 of them a spill slows every model."""
    (kernels,) = (BUILD / "core/CMakeFiles/ortolan_avx2.dir").rglob("float_kernels.isa.cc.o")
    loops = []
    for function in run("objdump", "-dC", "--no-show-raw-insn", kernels).stdout.split("\n\n"):
        if "MultiplyTiles<" not in function.partition("\n")[0]:
            continue
        for jump in re.finditer(r"\tj\w+ +([0-9a-f]+) ", function):
            body = function[: jump.start()].partition(f" {jump[1]}:\t")[2]
            if "vfmadd" in body and "\tj" not in body:
                loops.append(body)
    assert max(loop.count("vfmadd") for loop in loops) >= 12
    assert [loop for loop in loops if re.search(r"%ymm\d+,.*\(%r[sb]p\)", loop)] == []
