"""Finds the fastest form of a model that stays within an error budget."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

from onnx import ModelProto

from ortolan import _errors
from ortolan._errors import InvalidArgument
from ortolan._sessions.options import SessionOptions
from ortolan._sessions.session import InferenceSession

from .._calibration import Feeds
from .._dynamic import FIRST_OPSET as DYNAMIC_OPSET
from .._folding import folded
from .._halves import WEIGHTED_TYPES, as_they_were, in_float16, narrowed, widened
from .._int8_graph import FIRST_OPSET as STATIC_OPSET
from .._layers import Index, Selection
from .._model import Model
from .._opsets import with_opset
from .._storage import LARGEST_PROTOBUF, Path, load, require_spared, save
from .errors import Judge
from .methods import Calibrated
from .samples import Samples, gather
from .search import Candidate, Progress, Search
from .timing import race


def optimize(
    model: Path | ModelProto,
    output: Path,
    samples: Path | Iterable[Feeds] | None = None,
    max_error: float = 0.01,
    *,
    compare: Collection[str] | None = None,
    threads: int = 0,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Writes the fastest form of `model` whose relative L2 error stays within `max_error`, if any is faster.

    `samples` is a folder with one .npz file of real inputs for each run, or a list of such inputs. `compare` names the
    outputs that count, by default all. The result is the report that `ortolan optimize --json` prints.
    """
    if isinstance(max_error, bool) or not isinstance(max_error, int | float) or not 0 < max_error < 1:
        raise InvalidArgument(f"max_error must be above 0 and below 1, as 0.03 is for 3%, got {max_error!r}")
    progress = progress or (lambda *_: None)
    progress("Reading the model and the samples", 0, 3)
    original = InferenceSession(model, SessionOptions(intra_op_num_threads=threads))
    given = gather(samples, original)
    fed = {name for sample in (*given.calibration, *given.held_out) for name in sample.feeds}
    source = load(model, is_fed=fed.__contains__)
    source.files = [*source.files, *map(str, given.files)]
    _require_writable(output, source)
    progress("Reading the model and the samples", 1, 3)
    search = Search(original, Judge(original, given.held_out, compare), max_error, threads, progress)
    Judge(original, given.calibration, compare)  # A bad sample is refused now, by its name.
    if search.held_out.measure(original, count=1).worst > max_error / 2:
        raise InvalidArgument(
            "the model's outputs differ between two runs on one input, so its error cannot be measured"
        )

    _try_all(search, source, given)
    winner = search.winner()
    if winner:
        progress("Writing the model", 0, 1)
        save(winner.make(), output)
    return _report(search, winner, source, given, output)


def _require_writable(output: Path, source: Model) -> None:
    """Before the search, so that a mistake does not cost its minutes."""
    path = os.fsdecode(output)
    require_spared(path, source.files)
    if source.byte_size() > LARGEST_PROTOBUF:
        require_spared(f"{path}.data", source.files)
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path) or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise InvalidArgument(f'cannot write "{path}": it must be a file in a folder that exists and can be written to')


def _try_all(search: Search, source: Model, given: Samples) -> None:
    model, opset = _upgraded(search, widened(source))
    model = folded(model)
    everything = Selection(WEIGHTED_TYPES)
    halves, count = in_float16(Index(model), everything)
    # Whether the weights that stay wide may be stored in 16 bits.
    harmless = halves.keys() <= model.narrow_types.keys()
    if not harmless and (
        candidate := search.try_model("float16 weights", lambda: narrowed(model, halves | as_they_were(model)))
    ):
        candidate.quantized = count
        harmless = candidate.errors.bound < search.budget / 8
    if opset < DYNAMIC_OPSET:
        return

    passes = 0

    def calibration() -> Iterator[Feeds]:
        nonlocal passes
        for number, sample in enumerate(given.calibration):
            search.progress("Calibrating", passes * len(given.calibration) + number, 2 * len(given.calibration))
            yield sample.feeds
        passes += 1

    calibrated = Calibrated(model, calibration, search.threads)
    search.halves = (in_float16(calibrated.index, everything)[0] if harmless else {}) | as_they_were(calibrated.model)
    judge = cache(lambda count: Judge(search.original, given.calibration[:count], search.held_out.outputs))
    search.try_methods(calibrated.methods(static=opset >= STATIC_OPSET), calibrated.work, judge)


def _upgraded(search: Search, model: Model) -> tuple[Model, int]:
    """The model at the newest of the versions that the methods need, and that version."""
    for name, opset in (("static int8", STATIC_OPSET), ("dynamic int8", DYNAMIC_OPSET)):
        try:
            return with_opset(model, opset), opset
        except _errors.NotImplemented as error:
            search.failures[name] = str(error)
    return model, 0


def _report(search: Search, winner: Candidate | None, source: Model, given: Samples, output: Path) -> dict[str, Any]:
    feeds = [sample.feeds for sample in given.held_out]
    timings = [each.timing for each in search.candidates if each.timing] or [
        race(search.original, search.original, feeds)
    ]
    seconds = (
        winner.timing.original_seconds if winner and winner.timing else min(each.original_seconds for each in timings)
    )

    def row(candidate: Candidate) -> dict[str, Any]:
        return {
            "method": candidate.name,
            "quantized_layers": candidate.quantized,
            "wide_layers": [layer.node.name or layer.node.output[0] for layer in candidate.wide],
            "bytes": candidate.byte_size,
            "seconds": seconds / candidate.speed_up,
            "speed_up": candidate.speed_up,
            "error": candidate.errors.worst,
            "error_bound": candidate.errors.bound,
            "errors": candidate.errors.by_output,
            "within_budget": search.fits(candidate),
            "chosen": candidate is winner,
        }

    return {
        "output": os.fsdecode(output) if winner else None,
        "method": winner.name if winner else None,
        "speed_up": winner.speed_up if winner else 1.0,
        "error": winner.errors.worst if winner else 0.0,
        "max_error": search.budget,
        "samples": {"given": given.given, "calibration": len(given.calibration), "held_out": len(given.held_out)},
        "original": {"bytes": source.byte_size(), "seconds": seconds},
        "candidates": [row(candidate) for candidate in search.candidates],
        "failures": search.failures,
    }
