"""The `ortolan` command. Each module of `_COMMANDS` has `add_arguments` and `main`, and its docstring is its help."""

import argparse
import sys
from collections.abc import Sequence

import ortolan

from . import execute, quantize, run, shim

_COMMANDS = {"run": run, "quantize": quantize, "exec": execute, "shim": shim}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("ortolan", description=ortolan.__doc__)
    parser.add_argument("--version", action="version", version=f"ortolan {ortolan.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    arguments = parser.parse_args(argv)
    try:
        _COMMANDS[arguments.command].main(arguments)
    except (ortolan.Error, OSError) as error:
        print(f"ortolan {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
