"""Builds Ortolan on a host with a GPU, tests it, races it, and writes one report. It needs no network.

    python tools/gpu_report.py [PART ...] [--out FOLDER] [--emulated]

It uses what is installed: nvcc, CMake, Ninja, nanobind, pytest with xdist, onnx, PyTorch and transformers. Each part
builds first if need be, is stopped after eight minutes, and replaces its own section of FOLDER/report.md.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build/gpu"
PARTS = ("machine", "build", "tests", "sanitizer", "models", "attention", "training", "scaling")
SECONDS_PER_PART = 480
LINES_PER_SECTION = 60

Command = list[str | Path]


def library_of(emulated: bool) -> Path:
    return BUILD / ("tests/cuda/ortolan" if emulated else "cuda") / "libortolan_cuda.so"


def commands_of(part: str, emulated: bool) -> list[Command]:
    python, small = sys.executable, ["--small"] * emulated
    pytest: Command = [python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    library: Command = ["--library", library_of(emulated)]
    # Every kernel runs in these, on sizes that leave partial tiles. The others would outlast the time allowed.
    share = [f"tests/cuda/provider/test_{name}.py" for name in ("models", "gradients")]
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    options = [
        f"-DPython_EXECUTABLE={python}",
        "-DORTOLAN_PYTHON=ON",
        "-DORTOLAN_CUDA=ON",
        f"-DORTOLAN_TESTS={emulated}",
    ]
    card: Command = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv"]
    table: dict[str, list[Command]] = {
        "machine": [
            ["sh", "-c", "lscpu | grep -E '^(Model name|CPU.s.|Thread)'"],
            *([] if emulated else [card]),
            [python, "-c", "import torch; print('torch', torch.__version__, 'cuDNN', torch.backends.cudnn.version())"],
        ],
        "build": [
            ["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", "--log-level=WARNING", *options],
            ["cmake", "--build", BUILD, "--target", "_core", "ortolan_cuda_emulated" if emulated else "ortolan_cuda"],
        ],
        "tests": [[*pytest, "-n", str(min(os.cpu_count() or 1, 8)), "tests/cuda/provider"]],
        # The emulation is no GPU that compute-sanitizer could watch.
        "sanitizer": [[*pytest, *share]]
        if emulated
        else [[*sanitizer, f"--tool={tool}", *pytest, *share] for tool in ("memcheck", "racecheck")],
        "models": [[python, "benchmarks/gpu_models.py", *library, *small]],
        "attention": [[python, "benchmarks/gpu_attention.py", *library, *["1,100,2,16", "--runs=4"] * emulated]],
        "training": [[python, "benchmarks/gpu_training.py", *library]],
        "scaling": [[python, "benchmarks/scaling.py", *small]],
    }
    return table[part]


def environment(emulated: bool) -> dict[str, str]:
    """The provider lies in the build's folder and not beside NVIDIA's wheels, so the loader is told of those."""
    wheels = [str(folder) for path in sys.path for folder in Path(path).glob("nvidia/*/lib") if not emulated]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([str(BUILD / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "LD_LIBRARY_PATH": os.pathsep.join([*wheels, *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]),
        "ORTOLAN_CUDA_LIBRARY": str(library_of(emulated)),
        "CMAKE_CXX_COMPILER_LAUNCHER": shutil.which("ccache") or "",
        "NINJA_STATUS": "",
        "PYTHONUNBUFFERED": "1",
    }


def run(command: Command, emulated: bool, seconds: float) -> tuple[bool, list[str]]:
    """Whether it succeeded, and its lines. Those of standard error count only after a failure."""
    limited: Command = ["timeout", f"{max(seconds, 1):.0f}", *command]
    done = subprocess.run(limited, cwd=ROOT, env=environment(emulated), capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return True, done.stdout.splitlines()
    return False, [*done.stdout.splitlines(), *done.stderr.splitlines(), f"{command[0]} ended with {done.returncode}"]


def do_part(part: str, emulated: bool, folder: Path) -> bool:
    start, passed, lines = time.monotonic(), True, []
    for command in commands_of(part, emulated):
        passed, output = run(command, emulated, start + SECONDS_PER_PART - time.monotonic())
        lines += output
        if not passed:
            break
    (folder / f"{part}.log").write_text("\n".join(lines) + "\n")
    shown = [] if part == "build" and passed else lines[-LINES_PER_SECTION:]
    body = "\n".join(line if line.startswith("|") else f"    {line}" for line in shown)
    section = f"## {part}: {'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s\n\n{body}\n\n"
    (folder / f"{part}.md").write_text(section)
    print(section, end="", flush=True)
    sections = [path.read_text() for name in PARTS if (path := folder / f"{name}.md").exists()]
    (folder / "report.md").write_text(f"# Ortolan on {'an emulated' if emulated else 'a'} GPU\n\n" + "".join(sections))
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of: {', '.join(PARTS)}; by default all")
    parser.add_argument("--out", type=Path, default=BUILD / "report", help="for the report, and each part's whole log")
    parser.add_argument("--emulated", action="store_true", help="try the command on the emulated device, at tiny sizes")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    args.out.mkdir(parents=True, exist_ok=True)
    if not do_part("build", args.emulated, args.out):
        raise SystemExit(1)
    failed = [part for part in args.parts or PARTS if part != "build" and not do_part(part, args.emulated, args.out)]
    print(f"{args.out / 'report.md'}: {'FAILED: ' + ', '.join(failed) if failed else 'all parts passed'}")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
