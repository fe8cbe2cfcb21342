"""Rewrites the list at the end of docs/operators.md from the registry of the installed Ortolan."""

import textwrap
from collections import defaultdict
from pathlib import Path

from ortolan import _core

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"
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


if __name__ == "__main__":
    PAGE.write_text(generate(), encoding="utf-8")
