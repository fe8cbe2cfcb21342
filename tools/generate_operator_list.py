"""Rewrites the list at the end of docs/operators.md, and cmake/declarations.cmake, from the current full build."""

import os
import subprocess
import textwrap
from collections import defaultdict
from pathlib import Path

from ortolan import _core

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("ORTOLAN_BUILD", ROOT / "build" / "release"))
DECLARATIONS = ROOT / "cmake" / "declarations.cmake"
PAGE = ROOT / "docs" / "operators.md"
MARK = f"<!-- tools/{Path(__file__).name} writes all that follows. -->\n"
WRITTEN_IN_PYTHON = {"ImageDecoder"}


def operators() -> set[str]:
    """Named as in "Conv" and "ai.onnx.ml:Scaler", without those that only Ortolan's own passes make."""
    return {name for name in _core.operator_names() if not name.startswith("ortolan:")} | WRITTEN_IN_PYTHON


def generate() -> str:
    domains = defaultdict(list)
    for operator in operators():
        domain, _, name = operator.rpartition(":")
        domains[domain or "ai.onnx"].append(name)
    sections = [
        f"\n## {domain} ({len(names)})\n\n{textwrap.fill(', '.join(sorted(names, key=str.lower)), 120)}\n"
        for domain, names in sorted(domains.items())
    ]
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(sections)


def declarations() -> str:
    subprocess.run(["cmake", "--build", BUILD, "--target", "list_declarations"], check=True)
    return subprocess.check_output([BUILD / "tests" / "minimal" / "list_declarations"], text=True)


if __name__ == "__main__":
    PAGE.write_text(generate(), encoding="utf-8")
    DECLARATIONS.write_text(declarations(), encoding="utf-8")
