"""Calls the `ortolan` command, and makes the models that its tests share."""

import io
import json
import os
import pty
import subprocess
import sys
import termios
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node as node

from ortolan.cli import main
from processes import environment
from small_models import tensor
from support import build_model, randn

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
MINILM_INT8 = "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
BRIEFLY = ("--seconds", "0.05")
PROVIDERS = Path(__file__).with_name("cli") / "sample_providers.py"
# Markup of HTML, of rich and of string.Template; a terminal's control sequences; and a change of direction.
HOSTILE = "</script><img src=x onerror=document.title='taken'><!--[bold]$data:smile:\x1b]0;t\x07\x9b31m\r\u202e\n"


def call(*arguments):
    """The exit status, the standard output and the standard error."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def text_of(*arguments, status=0):
    actual, out, err = call(*arguments)
    assert actual == status, out + err
    return out


def report_of(*arguments, status=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text_of(*arguments, "--json", status=status), parse_constant=refuse)


def mistake(*arguments):
    """The one line that it gets."""
    status, out, err = call(*arguments)
    assert (status in (1, 2), out) == (True, "")
    (line,) = err.splitlines()
    return line


def on_a_terminal(*arguments, **variables):
    """The exit status of a process of its own, and all that it wrote."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (50, 1000))
    command = [sys.executable, "-m", "ortolan", *map(str, arguments)]
    variables = environment(TERM="xterm", COLUMNS="", **variables)  # pytest's own COLUMNS would outrank the window.
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=variables) as process:
        os.close(theirs)
        written = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                written += chunk
    os.close(ours)
    return process.returncode, written.decode()


def saved(model, path="model.onnx", external=False):
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)
    return str(path)


def network(prefix="", root_two=2**0.5):
    """Two layers with a Gelu between them that is spelled out. Every name starts with the prefix."""
    steps = [
        ("first", "MatMul", ["x", "w1"], "h"),
        ("scale", "Div", ["h", "root"], "scaled"),
        ("erf", "Erf", ["scaled"], "e"),
        ("shift", "Add", ["e", "one"], "shifted"),
        ("gate", "Mul", ["h", "shifted"], "gated"),
        ("halve", "Mul", ["gated", "half"], "g"),
        ("second", "MatMul", ["g", "w2"], "z"),
        ("sine", "Sin", ["z"], "s"),
        ("last", "Softmax", ["s"], "y"),
    ]
    nodes = [node(op, [prefix + x for x in ins], [prefix + out], prefix + name) for name, op, ins, out in steps]
    numbers = {"root": root_two, "one": 1, "half": 0.5, "w1": randn(64, 256) / 8, "w2": randn(256, 32) / 16}
    constants = {prefix + name: np.asarray(value, np.float32) for name, value in numbers.items()}
    ports = [[tensor(prefix + name, [prefix + "batch", width])] for name, width in [("x", 64), ("y", 32)]]
    model = build_model(nodes, *ports, constants, opset=17)
    model.producer_name = prefix
    return model
