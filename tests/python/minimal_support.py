"""Makes minimal builds, or finds out what they would hold."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

import ortolan
from ortolan import _core
from ortolan.cli.summary import summarize
from small_models import passing

ROOT = Path(__file__).resolve().parents[2]
FULL_BUILD = Path(os.environ.get("ORTOLAN_BUILD", Path(ortolan.__file__).parents[2]))
JOBS = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count())


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def build(name, *definitions):
    """In build/NAME, which is kept, so that the next time is quick."""
    folder = ROOT / "build" / name
    tools = [f"Python_EXECUTABLE={sys.executable}", f"CMAKE_CXX_COMPILER_LAUNCHER={shutil.which('ccache') or ''}"]
    run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *(f"-D{each}" for each in [*tools, *definitions]))
    run("cmake", "--build", folder, "-j", JOBS)
    return folder


def write_config(name, text):
    """At a path that stays the same, as the build's folder does."""
    path = ROOT / "build" / f"{name}.config"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path


def python_of(folder, *arguments, cwd):
    """Runs Python with the binding of that build."""
    variables = os.environ | {"PYTHONPATH": str(folder / "python")}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)


def choose(folder, configs, *definitions):
    """The operators that a build would have with each of these configs, and what CMake says about them."""
    for index, config in enumerate(configs):
        (folder / f"{index}.config").write_bytes(config if isinstance(config, bytes) else config.encode())
    script = ROOT / "tests/minimal/choose.cmake"
    done = run("cmake", f"-DFOLDER={folder}", *(f"-D{each}" for each in definitions), "-P", script)
    built = [set((folder / f"{index}.built").read_text().split(";")) for index in range(len(configs))]
    return built, " ".join(done.stderr.split())


def changes_when_cut(models, built):
    """How each model loads otherwise than in a full build, if it has only its set of `built`."""
    run("cmake", "--build", FULL_BUILD, "--target", "load_with_only")
    everything = set(_core.operator_names())
    lines = [f"{model}\t {' '.join(everything - kept)} \n" for model, kept in zip(models, built, strict=True)]
    return run(FULL_BUILD / "tests/minimal/load_with_only", input="".join(lines), errors="replace").stdout


def assert_configs_suffice(folder, models, *definitions):
    """A build cut to any one of these models makes of it just what a full build does."""
    names = [frozenset(summarize(model).operators) for model in models]
    distinct = list(set(names))
    configs = ["".join("{};1;{}\n".format(*name.rpartition(":")[::2]) for name in each) for each in distinct]
    built = dict(zip(distinct, choose(folder, configs, *definitions)[0], strict=True))
    changes = changes_when_cut(models, [built[each] for each in names])
    assert not changes, changes


def sparse_models():
    """Each way in which a model can hold a sparse tensor."""
    parts = [numpy_helper.from_array(np.float32([5]), "x"), numpy_helper.from_array(np.int64([1]))]
    sparse = helper.make_sparse_tensor(*parts, [3])
    as_initializer, as_attribute = (passing(helper.make_tensor_type_proto(1, [3])) for _ in range(2))
    as_initializer.graph.sparse_initializer.append(sparse)
    as_attribute.graph.node.insert(0, helper.make_node("Constant", [], ["x"], sparse_value=sparse))
    del as_initializer.graph.input[:], as_attribute.graph.input[:]
    return [as_initializer, as_attribute, passing(helper.make_sparse_tensor_type_proto(1, [3]))]


def assert_refuses_sparse_tensors(folder, scratch):
    programs = ["ortolan.SparseTensor.sparse_coo_from_numpy([3], numpy.ones(1), [1], ortolan.OrtDevice.make('cpu', 0))"]
    for model in sparse_models():
        ortolan.InferenceSession(model.SerializeToString())
        programs.append(f"ortolan.InferenceSession({model.SerializeToString()})")
    for program in programs:
        error = python_of(folder, "-c", f"import numpy, ortolan; {program}", cwd=scratch).stderr.splitlines()[-1]
        assert "NotImplemented" in error
        assert "leaves out sparse tensors; build it with -DORTOLAN_SPARSE_TENSORS=ON" in error
