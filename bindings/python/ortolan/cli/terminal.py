"""Prints reports. Whatever comes from a model stays text: neither markup nor a control sequence has any effect."""

import json
import math
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np

Report: TypeAlias = dict[str, Any]


def printable(text: object) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def one_line(message: object) -> str:
    """The core lists what is missing on indented lines."""
    return printable(re.sub(r"\n\s*", "; ", str(message).strip().replace(":\n  ", ": ")))


def say(text: object = "") -> None:
    print(printable(text))


def note(text: object) -> None:
    """For people, on the standard error, where it does not disturb a script."""
    print(printable(text), file=sys.stderr)


def to_json(value: object, indent: int | None = None) -> str:
    return json.dumps(_plain(value), indent=indent, allow_nan=False, default=str)


def print_json(report: Report) -> None:
    print(to_json(report, indent=2))


def _plain(value: object) -> object:
    """JSON has no NaN and no infinity, so they become the strings that `float` and JavaScript's `Number` read."""
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with ">" is that of a column of numbers. A cell that is a list has a line for each item."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, show_header=any(header.strip(">") for header in headers))
    for header in headers:
        name = Text(printable(header.removeprefix(">")))
        if header.startswith(">"):
            grid.add_column(name, justify="right", no_wrap=True)
        else:
            grid.add_column(name, overflow="fold")
    for row in rows:
        grid.add_row(*(Text("\n".join(map(printable, cell if isinstance(cell, list) else [cell]))) for cell in row))
    # A file or a pipe gets each row on one line.
    console = Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000)
    with console.capture() as capture:
        console.print(grid)
    print("".join(f"{line.rstrip()}\n" for line in capture.get().splitlines()))


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with how much is done, and of how much. Only a terminal shows the bar."""
    from rich.console import Console
    from rich.progress import Progress

    # Redrawing on a timer would take a thread's time from what is being measured.
    with Progress(
        console=Console(stderr=True), transient=True, auto_refresh=False, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(description)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)


@contextmanager
def stages() -> Iterator[Callable[[str, int, int], None]]:
    """As `progress`, for work in named stages. Where there is no terminal, each stage is a line."""
    current = ""
    advance: Callable[[int, int], None]
    with ExitStack() as bar:

        def update(stage: str, done: int, total: int) -> None:
            nonlocal current, advance
            if stage != current:
                bar.close()
                current, advance = stage, bar.enter_context(progress(stage))
                if not sys.stderr.isatty():
                    note(stage)
            advance(done, total)

        yield update


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def number(amount: float) -> str:
    return f"{amount:.3g}" if amount < 999.5 else f"{amount:,.0f}"


def _scaled(amount: float, units: Sequence[str], step: int) -> str:
    index = 0
    while amount >= 999.5 and index + 1 < len(units):
        amount, index = amount / step, index + 1
    return f"{number(amount)} {units[index]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ["us", "ms", "s"], 1000)


def size(byte_count: float) -> str:
    return _scaled(byte_count, ["B", "KiB", "MiB", "GiB"], 1024)
