"""What all commands promise."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import ortolan
from cli_support import BRIEFLY, HOSTILE, call, mistake, network, on_a_terminal, report_of, saved, text_of
from ortolan import cli
from processes import environment, output_of, python
from small_models import chain, custom

RUNNING = [("run",), ("bench", *BRIEFLY), ("profile", *BRIEFLY), ("check",)]
READING = [("inspect",), *RUNNING]


@pytest.mark.parametrize("command", cli._COMMANDS)
def test_help_has_an_example_that_parses(command):
    example = shlex.split(text_of(command, "--help").splitlines()[-1])
    assert example[:2] == ["ortolan", command]
    cli._parser().parse_args(example[1:])
    assert command in text_of("--help")


@pytest.mark.parametrize("command", cli._COMMANDS)
def test_the_docs_have_every_option(command):
    docs = "".join(page.read_text() for page in Path(__file__).parents[3].glob("docs/*.md"))
    assert f"ortolan {command}" in docs
    assert [option for option in re.findall(r"--[a-z-]+", text_of(command, "--help")) if option not in docs] == []


@pytest.mark.parametrize("command", [*READING, ("ops",)], ids=lambda command: command[0])
def test_a_bad_model_gets_one_line(command):
    Path("empty.onnx").touch()
    Path("page.onnx").write_text("<!DOCTYPE html><html></html>")
    Path("cut.onnx").write_bytes(network().SerializeToString()[:5000])
    saved(network(), "lonely.onnx", external=True)
    Path("weights.bin").unlink()
    for path in ("absent.onnx", "empty.onnx", "page.onnx", "cut.onnx", "lonely.onnx", "hf://owner/repo"):
        assert path in mistake(*command, path)
    assert "folder" in mistake(*command, ".")
    assert "MODEL" in mistake(*command)
    assert "--wrong" in mistake(*command, saved(network()), "--wrong")


@pytest.mark.parametrize("command", RUNNING, ids=lambda command: command[0])
def test_a_bad_option_gets_one_line(command):
    model = saved(network())
    for options, words in [
        ("--dim batch", "NAME=SIZE"),
        ("--dim batch=-1", "NAME=SIZE"),
        ("--dim length=3", "['batch']"),
        (f"--dim batch={10**12}", "too large"),
        (f"--dim batch={10**30}", "too large"),
        ("--input x=absent.npy", "absent.npy"),
        ("--threads many", "many"),
        (f"--threads {10**30}", "threads"),
        ("--provider abacus", "abacus"),
        ("--provider absent.py:Class", "absent.py"),
        ("--provider collections:Counter", "ExecutionProvider"),
        ("--provider model.onnx", "model.onnx"),
    ]:
        assert words in mistake(*command, model, *options.split())
    assert "test:Unknown" in mistake(*command, saved(custom("Unknown")))


@pytest.mark.parametrize("command", READING, ids=lambda command: command[0])
def test_names_stay_text_on_a_terminal(command):
    status, written = on_a_terminal(*command, saved(network(HOSTILE, root_two=1.5)))
    assert status == 0
    assert ascii(HOSTILE)[1:-1] in written
    assert not any(part in written for part in ("\x1b]0", "\x07", "\x9b", "\u202e"))


def test_names_stay_text_in_an_error_and_whole_in_json():
    model = network(HOSTILE)
    assert report_of("inspect", saved(model))["inputs"][0]["name"] == HOSTILE + "x"
    model.graph.node[0].op_type = HOSTILE
    assert mistake("run", saved(model)).isprintable()
    assert all(line.isprintable() for line in text_of("inspect", saved(model)).split("\n"))


@pytest.mark.parametrize("command", READING, ids=lambda command: command[0])
def test_names_that_are_not_utf8_are_no_trouble(command):
    Path("model\udcff.onnx").write_bytes(
        network("é@@").SerializeToString().replace("é@@".encode(), "é".encode() + b"\xff\xfe")
    )
    done = python("-m", "ortolan", *command, "model\udcff.onnx", PYTHONIOENCODING="ascii")
    assert done.returncode == 0, done.stderr


def test_a_reader_may_stop_early():
    onnx.save(chain(3000), "model.onnx")
    command = [sys.executable, "-m", "ortolan", "profile", "model.onnx", *BRIEFLY, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_importing_ortolan_loads_none_of_the_libraries_of_commands():
    code = "import sys, ortolan; print({'rich', 'huggingface_hub', 'onnx', 'ortolan.cli'} & set(sys.modules))"
    assert output_of(code) == "set()"


def test_info_describes_what_is_in_use():
    lines = python("-m", "ortolan", "info", ORTOLAN_ISA="baseline").stdout.splitlines()
    rows = dict(line.split(maxsplit=1) for line in lines if line[:1].strip())
    assert (rows["ISA"].split()[0], rows["ORTOLAN_ISA"]) == ("baseline", "baseline")
    report = report_of("info")
    assert (report["version"], report["providers"]) == (ortolan.__version__, ortolan.get_available_providers())
    assert report["threads"] == int(rows["Threads"]) > 0
    assert {*report["providers"], *report["unavailable_providers"]} == set(ortolan.get_all_providers())
    assert call("--version")[1] == f"ortolan {ortolan.__version__}\n"
