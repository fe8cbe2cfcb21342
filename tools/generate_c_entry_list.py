"""Brings the lists at the end of docs/c.md up to date with the C library's table."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/c.md"
MARKER = "<!-- tools/generate_c_entry_list.py writes the rest of this page. -->\n"
INTRODUCTIONS = {
    "NO_EFFECT": "These succeed and have no effect:",
    "MISSING": "These return `ORT_NOT_IMPLEMENTED`:",
    "INERT": "These are not implemented either, but have no status to return. They do nothing, and give null or 0:",
}


def updated_page() -> str:
    table = re.sub(r"//.*", "", (ROOT / "bindings/c/table/table.inc").read_text())
    paragraphs = []
    for kind, introduction in INTRODUCTIONS.items():
        names = ", ".join(f"`{name}`" for name in sorted(re.findall(rf"\b{kind}\((\w+)", table)))
        paragraphs.append(textwrap.fill(f"{introduction} {names}.", 120, break_long_words=False))
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "".join(f"\n{paragraph}\n" for paragraph in paragraphs)


if __name__ == "__main__":
    PAGE.write_text(updated_page())
