"""Describe a model, and say whether this build and each provider can run it."""

import argparse
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import ortolan
from ortolan._providers.choice import CPU, Choice, why_unavailable

from . import models, providers, terminal
from .sessions import Setup
from .summary import summarize

EXAMPLE = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_argument(parser)
    providers.add_argument(parser, "one more to ask")


def main(arguments: argparse.Namespace) -> terminal.Report:
    choice = providers.resolve(arguments.provider)
    model = summarize(models.locate(arguments.model))
    names = dict.fromkeys([CPU, *choice, *ortolan.get_all_providers()])
    verdicts = {name: _verdict(model.path, name, {name: choice.get(name, {})}) for name in names}
    return {
        "files": model.files,
        "producer": model.producer,
        "ir_version": model.ir_version,
        "opsets": model.opsets,
        "inputs": [asdict(port) for port in model.inputs],
        "outputs": [{"name": port.name, "type": port.type, "shape": port.shape} for port in model.outputs],
        "parameters": sum(model.parameters.values()),
        "parameters_by_type": dict(Counter(model.parameters).most_common()),
        "operators": dict(Counter(model.operators).most_common()),
        "runs": verdicts[CPU]["runs"],
        "providers": verdicts,
    }


def _verdict(path: Path, name: str, alone: Choice) -> terminal.Report:
    """Loads the model, since only that tells for sure."""
    verdict = {"available": True, "runs": False, "problems": [], "nodes_taken": 0, "declined": []}
    if isinstance(alone[name], dict) and (reason := why_unavailable(name)):
        return verdict | {"available": False, "problems": [reason]}
    try:
        rows = Setup(alone).load(path).get_provider_report()
    except ortolan.Error as error:
        head, *items = str(error).split("\n  ")
        return verdict | {"problems": items or [head.removeprefix(f'cannot load "{path.absolute()}": ')]}
    reasons = Counter((row.op, row.declined[name]) for row in rows if name in row.declined)
    declined = [{"op": op, "nodes": count, "reason": reason} for (op, reason), count in reasons.most_common()]
    return verdict | {"runs": True, "nodes_taken": sum(row.provider == name for row in rows), "declined": declined}


def _port(port: terminal.Report) -> list[str]:
    sizes = ["?" if size is None else str(size) for size in port["shape"] or []]
    shape = "undeclared" if port["shape"] is None else f"[{', '.join(sizes)}]"
    return [port["name"], port["type"] + (", has a default" if port.get("has_default") else ""), shape]


def show(report: terminal.Report) -> None:
    (path, *data), types = report["files"], report["parameters_by_type"]
    beside = f", with {terminal.count(len(data), 'file')} of external data" if data else ""
    facts = {
        "File": path,
        "Size": terminal.size(sum(report["files"].values())) + beside,
        "Producer": report["producer"] or "unknown",
        "IR version": report["ir_version"],
        "Opsets": ", ".join(f"{domain} {version}" for domain, version in report["opsets"].items()),
        "Parameters": ", ".join(f"{count:,} {kind}" for kind, count in types.items()) or 0,
    }
    terminal.table(["", ""], facts.items())
    terminal.table(["Input", "Type", "Shape"], map(_port, report["inputs"]))
    terminal.table(["Output", "Type", "Shape"], map(_port, report["outputs"]))
    terminal.table(
        ["Operator", ">Nodes"], [*report["operators"].items(), ("in all", sum(report["operators"].values()))]
    )
    for name, verdict in report["providers"].items():
        _show_verdict(name, verdict)


def _show_verdict(name: str, verdict: terminal.Report) -> None:
    left = sum(entry["nodes"] for entry in verdict["declined"])
    if not verdict["available"]:
        terminal.say(f"{name} is not available: {verdict['problems'][0]}")
    elif not verdict["runs"]:
        terminal.say(f"{name} cannot run it. What is missing or wrong:")
        for problem in verdict["problems"]:
            terminal.say(f"  {problem}")
    elif left:
        terminal.say(f"{name} takes {terminal.count(verdict['nodes_taken'], 'node')}, and leaves {left} to the CPU:")
        for entry in verdict["declined"]:
            terminal.say(f"  {entry['nodes']} {entry['op']}: {entry['reason']}")
    else:
        terminal.say(f"{name} can run it.")
