"""Run a model in two ways, and name the first node whose values part, or are NaN or infinite."""

import argparse
from collections import Counter
from collections.abc import Iterable

from ortolan import Fail, InvalidArgument
from ortolan._providers.choice import CPU

from . import comparison, inputs, models, peer, sessions, terminal, timings, traces
from .summary import Summary, summarize

EXAMPLE = "model.onnx --against onnxruntime --input feeds.npz"
FAILED = 3
MOST_OUTPUTS = 10
RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_argument(parser)
    parser.add_argument(
        "--against",
        type=lambda text: text.lower().replace("ized", "ised"),
        choices=["unoptimised", "cpu", peer.NAME],
        help="default: cpu if there is a --provider, else unoptimised",
    )
    parser.add_argument(
        "--tolerance",
        type=sessions.positive(float),
        help="the relative difference allowed (default: 1e-4, and more for narrow weights)",
    )
    inputs.add_arguments(parser)
    sessions.add_arguments(parser)


def main(arguments: argparse.Namespace) -> terminal.Report:
    setup = sessions.Setup.of(arguments)
    providers = [name for name in setup.providers if name != CPU]
    against = arguments.against or ("cpu" if providers else "unoptimised")
    if against == "cpu" and not providers:
        raise InvalidArgument("--against cpu needs a --provider other than the CPU")
    if against == peer.NAME:
        peer.require()
    if providers or against == peer.NAME:
        models.require("onnx")
    model = summarize(models.locate(arguments.model))
    feeds = inputs.gather(model, arguments)
    tolerance = arguments.tolerance or _default_tolerance(model)

    with feeds.in_use():
        ours = traces.trace(setup.load(model.path), feeds.arrays)
    steps = Counter(step.provider for step in ours.steps)
    if idle := [name for name in providers if name not in steps]:
        raise Fail(f"{idle[0]} runs none of the model, so there is nothing to check; `ortolan inspect` says why")
    # A provider's nodes are one step to the executor, so the values among them show only as outputs of the model.
    plain = traces.trace_unoptimised(model, feeds.arrays, setup.threads) if providers or against != peer.NAME else None
    inner = traces.trace_exposed(model, feeds.arrays, plain, setup) if providers and plain else ours
    theirs = plain if plain and against != peer.NAME else traces.trace_peer(model, feeds.arrays, inner, setup.threads)
    first = _first_parting(inner, theirs, tolerance) or _first_parting(ours, theirs, tolerance)

    differences = {
        port.name: comparison.difference(value, reference)
        for port, value, reference in zip(model.outputs, ours.outputs, theirs.outputs, strict=True)
    }
    nonfinite = _nonfinite(zip((port.name for port in model.outputs), ours.outputs, strict=True))
    origins = {}
    if nonfinite:
        plain = plain or traces.trace_unoptimised(model, feeds.arrays, setup.threads)
        origins = _origins(ours, plain, inner)
    return {
        "against": against,
        "inputs": feeds.report(),
        "steps_by_provider": dict(steps),
        "tolerance": tolerance,
        "agree": all(difference <= tolerance for difference in differences.values()),
        "outputs": differences,
        "values_compared": len(inner.values.keys() & theirs.values.keys()),
        "first_parting": first,
        "nonfinite_outputs": nonfinite,
        "nonfinite_inputs": _nonfinite(feeds.arrays.items()),
        "first_nonfinite": {kind: step._asdict() for kind, step in origins.items()},
    }


def _default_tolerance(model: Summary) -> float:
    """Engines round narrow types at different points. With 8 bits, that adds up to 7% over thirty layers."""
    total = sum(model.parameters.values())
    types = [name for name, count in model.parameters.items() if count > total / 100]
    if any(name.endswith(("int8", "int4", "int2")) or name.startswith(("float8", "float4")) for name in types):
        return 1e-1
    return 1e-2 if any("float16" in name for name in [*types, *(port.type for port in model.inputs)]) else 1e-4


def _first_parting(ours: traces.Trace, theirs: traces.Trace, tolerance: float) -> terminal.Report | None:
    skips_rows = any(step.op in timings.ROW_TAKERS for step in [*ours.steps, *theirs.steps])
    for name, value in ours.values.items():
        # Nothing can be said of a value of which only some rows were computed.
        if name not in theirs.values or (skips_rows and _shape(value) != _shape(theirs.values[name])):
            continue
        if (difference := comparison.difference(value, theirs.values[name])) > tolerance:
            detail = comparison.detail(value, theirs.values[name])
            return ours.makers[name]._asdict() | {"value": name, "difference": difference, "detail": detail}
    return None


def _shape(value: object) -> object:
    return getattr(value, "shape", None)


def _nonfinite(values: Iterable[tuple[str, object]]) -> dict[str, dict[str, int]]:
    return {name: counts for name, value in values if (counts := comparison.count_nonfinite(value))}


def _origins(ours: traces.Trace, plain: traces.Trace, exposed: traces.Trace) -> dict[str, traces.Step]:
    """The unoptimised run names the very node, where a step of ours may be many. It serves if it has the same fault."""
    kinds, plain_kinds = ([set(comparison.count_nonfinite(each)) for each in run.outputs] for run in (ours, plain))
    if kinds == plain_kinds:
        return plain.origins
    if exposed is not ours:  # A provider's region hides its nodes.
        for name, value in exposed.values.items():
            expected = comparison.count_nonfinite(plain.values[name])
            if new := [kind for kind in comparison.count_nonfinite(value) if kind not in expected]:
                return {new[0]: exposed.makers[name]}
    return ours.origins


def show(report: terminal.Report) -> None:
    against = {"cpu": "the CPU", "unoptimised": "the unoptimised model"}.get(report["against"], report["against"])
    terminal.say(f"Inputs: {inputs.describe(report['inputs'])}")
    terminal.say(f"Steps: {', '.join(f'{count} on {name}' for name, count in report['steps_by_provider'].items())}")
    terminal.say(f"Compared the outputs and {terminal.count(report['values_compared'], 'value')} with {against}.")
    terminal.say()
    worst = Counter[str](report["outputs"]).most_common(MOST_OUTPUTS)
    title = f"Output (the worst {len(worst)})" if len(worst) < len(report["outputs"]) else "Output"
    terminal.table([title, ">Difference"], [(name, f"{each:.1e}") for name, each in worst])
    terminal.say(f"The outputs {'agree within' if report['agree'] else 'DIFFER by more than'} {report['tolerance']:g}.")
    if first := report["first_parting"]:
        terminal.say(f"Values {'on the way ' * report['agree']}first part at {first['node']}:")
        terminal.say(f'  "{first["value"]}" differs by {first["difference"]:.1e}: {first["detail"]}')
        _show_step(first)
        if first["op"].startswith(RANDOM):
            terminal.say("  That operator draws random numbers, which only one engine with one seed repeats.")
    if report["nonfinite_outputs"]:
        _show_nonfinite(report)


def _show_step(step: terminal.Report) -> None:
    kernel = f" ({step['kernel']})" if step["kernel"] else ""
    terminal.say(f"  It ran as {step['op']}{kernel} on {step['provider']}.")


def _show_nonfinite(report: terminal.Report) -> None:
    terminal.say("The outputs are NOT FINITE:")
    for side in ("output", "input"):
        for name, counts in list(report[f"nonfinite_{side}s"].items())[:MOST_OUTPUTS]:
            found = " and ".join(f"{kind} in {terminal.count(count, 'element')}" for kind, count in counts.items())
            terminal.say(f'  The {side} "{name}" has {found}.')
    for index, (kind, step) in enumerate(report["first_nonfinite"].items()):
        subject = "It is made from an infinity that" if index else f"The {kind}"
        terminal.say(f"{subject} first appears at {step['node']}.")
        _show_step(step)


def status(report: terminal.Report) -> int:
    return 0 if report["agree"] and not report["nonfinite_outputs"] else FAILED
