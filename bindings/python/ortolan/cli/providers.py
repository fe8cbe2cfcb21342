"""The providers that --provider names."""

import argparse
import importlib
import runpy
from collections.abc import Iterable
from pathlib import Path

import ortolan
from ortolan import EPFail, ExecutionProvider, InvalidArgument
from ortolan._providers.choice import CPU, Choice, choose, why_unavailable


def add_argument(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--provider",
        action="append",
        default=[],
        help=f"{purpose}: a name such as cuda, a library's path, MODULE:CLASS or FILE.py:CLASS",
    )


def resolve(texts: Iterable[str]) -> Choice:
    """The CPU comes last. In a program a missing provider is a warning, but here it would make a report mislead."""
    choice = choose([*map(_entry, texts), CPU], None)
    for name, given in choice.items():
        if isinstance(given, dict) and (reason := why_unavailable(name)):
            raise EPFail(f"the provider {name} is not available: {reason}")
    return choice


def _entry(text: str) -> str | ExecutionProvider:
    for name in ortolan.get_all_providers():
        if text.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return name
    if Path(text).is_file():
        return _register(Path(text))
    source, _, attribute = text.rpartition(":")
    if not source:
        raise InvalidArgument(
            f"--provider {text} is no file, no MODULE:CLASS, and none of {ortolan.get_all_providers()}"
        )
    try:
        members = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
        provider = members[attribute]()
    except Exception as error:
        raise EPFail(f"cannot make the provider {text}: {type(error).__name__}: {error}") from None
    if not isinstance(provider, ExecutionProvider):
        raise InvalidArgument(f"{text} is no ortolan.ExecutionProvider")
    return provider


def _register(library: Path) -> str:
    before = set(ortolan.get_available_providers())
    ortolan.register_execution_provider_library(str(library), library.absolute())
    if not (added := set(ortolan.get_available_providers()) - before):
        raise EPFail(f"the provider in {library} cannot run on this machine")
    return added.pop()
