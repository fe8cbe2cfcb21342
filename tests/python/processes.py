"""Runs Python in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ortolan


def environment(**variables):
    """One in which a child finds the same Ortolan as this process, from any folder."""
    paths = [variables.pop("PYTHONPATH", ""), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    paths = [os.path.abspath(path) for path in paths if path] + [str(Path(ortolan.__file__).parent.parent)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "ORT_DISABLE_TELEMETRY": "1"} | variables


def python(*arguments, cwd=None, stdin="", executable=sys.executable, **variables):
    command = [executable, *map(str, arguments)]
    env = environment(**variables)
    return subprocess.run(
        command, cwd=cwd, env=env, input=stdin, text=True, capture_output=True, timeout=120, check=False
    )


def output_of(code, **options):
    done = python("-c", textwrap.dedent(code), **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
