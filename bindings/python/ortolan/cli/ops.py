"""List the operators that some models need, for a build with -DORTOLAN_OPS_CONFIG."""

import argparse
import re
import shlex
from collections import defaultdict
from pathlib import Path

from ortolan import InvalidArgument, _core
from ortolan._files import replacing

from . import models, terminal
from .summary import Summary, summarize

EXAMPLE = "detector.onnx classifier.onnx -o ops.config"

_SWITCHES = {
    "ai.onnx.ml": "ORTOLAN_ML_OPS",
    "com.microsoft": "ORTOLAN_MICROSOFT_OPS",
    "com.microsoft.nchwc": "ORTOLAN_MICROSOFT_OPS",
}
# The format has no escapes.
_WRITABLE = re.compile(r"([\w.:-]+:)?[\w.-]+", re.ASCII)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_argument(parser, nargs="+")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="in onnxruntime's required_operators.config format"
    )


def main(arguments: argparse.Namespace) -> terminal.Report:
    summaries = [summarize(models.locate(model)) for model in arguments.model]
    entries = _entries(summaries)
    switches = {_SWITCHES[each["domain"]] for each in entries if each["domain"] in _SWITCHES}
    switches |= {"ORTOLAN_ORT_FORMAT" for each in summaries if each.path.suffix == ".ort"}
    report = {
        "models": arguments.model,
        "required": entries,
        "switches": sorted(switches),
        "missing": sorted({name for each in summaries for name in each.operators} - set(_core.operator_names())),
        "output": arguments.output,
    }
    if arguments.output:
        models.require_spared(arguments.output, [file for each in summaries for file in each.files])
        with replacing(str(arguments.output)) as file:
            file.write(_config(report).encode("ascii", "backslashreplace"))
    return report


def show(report: terminal.Report) -> None:
    if report["missing"]:
        terminal.note(f"This build has no {', '.join(report['missing'])}. They are listed all the same.")
    if not report["output"]:
        print(_config(report), end="")
        return
    count = len({(each["domain"], name) for each in report["required"] for name in each["operators"]})
    settings = ["MINIMAL=ON", f"OPS_CONFIG={report['output'].absolute()}"]
    definitions = [f"-DORTOLAN_{each}" for each in settings] + [f"-D{each}=ON" for each in report["switches"]]
    terminal.say(f"{report['output']} lists {count} operator{'s' * (count != 1)}. For the smallest build, give CMake:")
    terminal.say(f"  {shlex.join(definitions)}")


def _entries(summaries: list[Summary]) -> list[terminal.Report]:
    found = defaultdict(set)
    for model in summaries:
        for name in model.operators:
            if not _WRITABLE.fullmatch(name):
                raise InvalidArgument(f"{model.path} has the operator {name!r}, whose name the format cannot hold")
            domain, _, operator = name.rpartition(":")
            domain = domain or "ai.onnx"
            # A domain may be imported by a function alone. A build takes no notice of opsets.
            found[domain, max(model.opsets.get(domain, 1), 1)].add(operator)
    return [
        {"domain": domain, "opset": opset, "operators": sorted(names)}
        for (domain, opset), names in sorted(found.items())
    ]


def _config(report: terminal.Report) -> str:
    lines = ["# The operators of:", *(f"# - {terminal.printable(model)}" for model in report["models"])]
    lines += [f"{each['domain']};{each['opset']};{','.join(each['operators'])}" for each in report["required"]]
    return "".join(f"{line}\n" for line in lines)
