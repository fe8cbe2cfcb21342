"""The page of `ortolan profile --html`: one file, which fetches nothing and runs no script but its own."""

import base64
import hashlib
from importlib import resources
from string import Template

from ortolan.cli import terminal


def render(report: terminal.Report) -> str:
    page, style, script = (
        resources.files(__name__).joinpath(f"profile.{kind}").read_text("utf-8") for kind in ("html", "css", "mjs")
    )
    # The report is ASCII without a "<", so nothing in it can end its element. The script makes text nodes of it.
    data = terminal.to_json(report).replace("<", "\\u003c")
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    return Template(page).substitute(policy=policy, style=f"<style>{style}</style>", data=data, script=script)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
