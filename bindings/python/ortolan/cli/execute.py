"""Run a Python program, and the Python processes that it starts, with Ortolan in the place of onnxruntime."""

import argparse
import os
import sys
from pathlib import Path

import ortolan

EXAMPLE = "app.py --port 8000"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ortolan exec SCRIPT [ARGS ...]\n       ortolan exec -m MODULE [ARGS ...]"
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its own arguments")


def main(arguments: argparse.Namespace) -> None:
    if not arguments.program:
        raise ortolan.InvalidArgument("needs a script, or -m and a module")
    folders = [str(Path(ortolan.__file__).parent / "_startup"), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    # The program takes over this process, so its signals and its exit code are its own.
    os.execve(sys.executable, [sys.executable, *(["-m"] if arguments.module else []), *arguments.program], environment)
