"""Runs the examples of the README and of docs/, and follows their links.

Each page gets a folder with the files that examples name. Its Python blocks are one script, and each other block stands
alone. `<!-- not run: REASON -->` on the line before a block exempts it.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt

from processes import environment
from small_models import affine, features

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ORTOLAN_BUILD", ROOT / "build/release"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNERS = {
    "python": ("py", [sys.executable]),
    "js": ("mjs", ["node"]),
    "sh": ("sh", ["bash", "-euo", "pipefail"]),
    "json": ("json", [sys.executable, "-m", "json.tool"]),
}
# Any other language is an error, so that a misspelt one hides no example.
NOT_PROGRAMS = {"", "text", "c", "cpp", "cmake"}


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks_of(page):
    """The language and the code of each, after as many empty lines as make its line numbers those of the page."""
    lines = ["", *page.read_text().splitlines()]
    fences = [token for token in tokens_of(page) if token.type == "fence"]
    wanted = [fence for fence in fences if not re.fullmatch(r"\s*<!-- not run: .+ -->", lines[fence.map[0]])]
    return [(fence.info, "\n" * (fence.map[0] + 1) + fence.content) for fence in wanted]


def programs_of(page):
    programs = []
    for language, code in blocks_of(page):
        script = next((program for program in programs if program[0] == language == "python"), None)
        if script:
            script[1] += code[script[1].count("\n") :]
        elif language not in NOT_PROGRAMS:
            programs.append([language, code])
    return programs


def run(command, folder, **variables):
    options = {"cwd": folder, "env": environment(**variables), "stdin": subprocess.DEVNULL, "timeout": 600}
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def folder(tmp_path):
    model = affine()
    model.graph.input[0].name = model.graph.node[0].input[0] = "features"
    model.graph.output[0].name = model.graph.node[-1].output[0] = "scores"
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "features.npy", features())
    (tmp_path / "app.py").write_text("import onnxruntime\nonnxruntime.InferenceSession('model.onnx')\n")
    for link, target in {"samples": ROOT / "samples", "build/release": BUILD, "node_modules/ortolan": ROOT}.items():
        (tmp_path / link).parent.mkdir(exist_ok=True)
        (tmp_path / link).symlink_to(target)

    python = shlex.quote(sys.executable)
    commands = {"python": f'exec {python} "$@"', "ortolan": f'exec {python} -m ortolan "$@"'}
    refusal = 'echo "an example that installs or builds must be marked as not run" >&2; exit 1'
    (tmp_path / "bin").mkdir()
    for name, line in (commands | dict.fromkeys(["pip", "npm", "make", "cmake"], refusal)).items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if programs_of(page)], ids=lambda page: page.name)
def test_examples_run(page, folder):
    for language, code in programs_of(page):
        suffix, command = RUNNERS[language]
        (folder / f"example.{suffix}").write_text(code)
        run([*command, f"example.{suffix}"], folder, PATH=f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


def test_the_cpp_example_builds_and_runs(folder):
    project, program, *statements, definitions = (code for _, code in blocks_of(ROOT / "docs/cpp.md"))
    fragments = "void Fragments(const std::vector<float>& features) {" + "".join(statements) + "}"
    (folder / "CMakeLists.txt").write_text(project)
    (folder / "main.cc").write_text(program + definitions + fragments)
    run(["cmake", "--install", BUILD, "--prefix", "prefix"], folder)
    run(["cmake", "-B", "program", f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}"], folder)
    run(["cmake", "--build", "program"], folder)
    assert run(["program/my_program"], folder).split() == ["3", "5", "7", "9"]


def anchors_of(page):
    tokens = tokens_of(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = [child for token in tokens_of(page) for child in token.children or []]
    for link in [child.attrs[key] for child in inline for key in ("href", "src") if key in child.attrs]:
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors_of(target), link
