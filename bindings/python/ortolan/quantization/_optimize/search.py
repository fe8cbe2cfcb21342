"""Tries each method, and leaves wide the layers that keep a fast one from staying within the budget."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from ortolan._errors import Error
from ortolan._sessions.session import InferenceSession
from ortolan._values.types import Array

from .._halves import narrowed
from .._layers import Layer
from .._model import Model
from .errors import Errors, Judge
from .methods import Method
from .sensitivity import measure_sensitivities
from .timing import Race, race

# Is told what is being done, how much of that is done, and of how much.
Progress: TypeAlias = Callable[[str, int, int], None]
# A smaller gain is not worth any error, and could be noise.
LEAST_SPEED_UP = 1.05
# Fixed ranges can double the error on unfamiliar inputs, so they must gain this much over a method without them.
CLIPPING_HANDICAP = 1.1
# The multiply-adds that measuring one method's sensitivities may take: some seconds' worth.
PROBE_WORK = 4e11
MOST_TRIALS = 5
MOST_FINALISTS = 3


@dataclass
class Candidate:
    name: str
    make: Callable[[], Model]  # Models are made again when they are needed, since several large ones may not fit.
    byte_size: int
    errors: Errors
    quantized: int = 0
    wide: Sequence[Layer] = ()
    clips: bool = False
    timing: Race | None = None

    @property
    def speed_up(self) -> float:
        return self.timing.speed_up if self.timing else 0

    @property
    def merit(self) -> float:
        return self.speed_up / (CLIPPING_HANDICAP if self.clips else 1)


@dataclass
class Search:
    original: InferenceSession
    held_out: Judge
    budget: float
    threads: int
    progress: Progress
    # The 16-bit form of each weight, for the layers and tables that are not quantised.
    halves: dict[str, Array] = field(default_factory=dict)
    candidates: list[Candidate] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def fits(self, candidate: Candidate) -> bool:
        return candidate.errors.bound <= self.budget

    def try_model(self, name: str, make: Callable[[], Model]) -> Candidate | None:
        """Measures and times it, and adds it to the candidates."""
        self.progress(f"Trying {name}", 0, 2)
        try:
            candidate, session = self._measure(name, make)
        except Error as error:
            self.failures[name] = str(error)
            return None
        self.progress(f"Trying {name}", 1, 2)
        self._add(candidate, session)
        return candidate

    def try_methods(
        self, methods: Sequence[Method], work: Callable[[Layer], float], judge: Callable[[int], Judge]
    ) -> None:
        """`judge` gives one for that many of the calibration samples."""
        over: list[tuple[Method, Candidate]] = []
        for method in methods:
            if whole := self.try_model(method.name, self._maker(method, method.layers)):
                whole.quantized, whole.clips = len(method.layers), method.clips
                over += [] if self.fits(whole) else [(method, whole)]
        squares: dict[str, float] = {}
        # The nearest to the budget is likely to keep most of its speed, and what it shows may rule out the others.
        for method, whole in sorted(over, key=lambda pair: pair[1].errors.bound):
            if whole.speed_up < self._speed_to_beat():
                continue
            known = all(layer.input in squares for layer in method.layers)
            if known and not self._is_promising(whole, _Ladder(method, squares, work)):
                continue
            runs = len({layer.input for layer in method.layers}) * sum(map(work, method.layers))
            count, title = int(np.clip(PROBE_WORK / runs, 2, 8)), f"Finding the sensitive layers for {method.name}"
            squares = measure_sensitivities(method, judge(count), self.threads, partial(self.progress, title))
            if self._is_promising(whole, ladder := _Ladder(method, squares, work)):
                self._widen(method, whole, ladder)

    def winner(self) -> Candidate | None:
        """The leaders are timed again, at length, since the best of many timings tends to be a lucky one."""
        finalists: list[Candidate] = []
        for each in sorted(filter(self.fits, self.candidates), key=lambda each: -each.merit)[:MOST_FINALISTS]:
            if each.speed_up > 1 and all(each.merit > other.merit / 1.1 for other in finalists):
                self.progress("Confirming the speed", len(finalists), MOST_FINALISTS)
                each.timing = self._race(each.make().session(threads=self.threads), careful=True)
                finalists.append(each)
        sure = [each for each in finalists if each.timing and each.timing.least_speed_up > 1]
        faster = [each for each in sure if each.speed_up >= LEAST_SPEED_UP]
        # Of two that are as fast as can be told, the more accurate wins.
        tied = [each for each in faster if all(each.merit > other.merit / 1.03 for other in faster)]
        return min(tied, key=lambda each: each.errors.bound, default=None)

    def _maker(self, method: Method, layers: Sequence[Layer]) -> Callable[[], Model]:
        return lambda: narrowed(method.apply(layers), self.halves)

    def _measure(self, name: str, make: Callable[[], Model]) -> tuple[Candidate, InferenceSession]:
        model = make()
        session = model.session(threads=self.threads)
        return Candidate(name, make, model.byte_size(), self.held_out.measure(session)), session

    def _race(self, session: InferenceSession, *, careful: bool = False) -> Race:
        return race(self.original, session, [sample.feeds for sample in self.held_out.samples], careful=careful)

    def _add(self, candidate: Candidate, session: InferenceSession) -> None:
        candidate.timing = self._race(session)
        self.candidates.append(candidate)

    def _speed_to_beat(self) -> float:
        return LEAST_SPEED_UP * max([1, *(each.speed_up for each in self.candidates if self.fits(each))])

    def _is_promising(self, whole: Candidate, ladder: "_Ladder") -> bool:
        share = ladder.work_left[ladder.predict(0, whole.errors.bound, self.budget)]
        return bool(1 / (1 - share * (1 - 1 / whole.speed_up)) >= self._speed_to_beat())

    def _widen(self, method: Method, whole: Candidate, ladder: "_Ladder") -> None:
        """Looks for the fewest steps that fit. Each measurement corrects the prediction for the next."""
        failing, fitting, best = 0, len(ladder.groups), None
        steps, bound = 0, whole.errors.bound
        for trial in range(MOST_TRIALS):
            self.progress(f"Leaving layers wide in {method.name}", trial, MOST_TRIALS)
            # After a failure, aim lower each time, so that the few trials end in one that fits.
            aim = self.budget * (0.97 if best else 0.97 - 0.04 * trial)
            steps = min(max(ladder.predict(steps, bound, aim), failing + 1), fitting - 1)
            if steps <= failing or ladder.work_left[steps] - ladder.work_left[fitting] < 0.02:
                break
            wide = [layer for group in ladder.groups[:steps] for layer in group]
            layers = [layer for layer in method.layers if layer not in wide]
            candidate, session = self._measure(method.name, self._maker(method, layers))
            candidate.quantized, candidate.wide, candidate.clips = len(layers), wide, method.clips
            bound = candidate.errors.bound
            if self.fits(candidate):
                fitting, best = steps, (candidate, session)
            else:
                failing = steps
        if best:
            self._add(*best)


class _Ladder:
    """A method's layers in the order in which to leave them wide: those first that cause most error for their work."""

    def __init__(self, method: Method, squares: dict[str, float], work: Callable[[Layer], float]) -> None:
        readers = defaultdict(list)
        for layer in method.layers:
            readers[layer.input].append(layer)
        # Few samples may show no error at all where the outputs are labels. No layer is quite harmless.
        floor = max(sum(squares.values()), 1e-12) / len(readers) / 100
        rows = [(squares.get(value, 0) + floor, sum(map(work, group)), group) for value, group in readers.items()]
        rows.sort(key=lambda row: -row[0] / row[1])
        self.groups: list[list[Layer]] = [group for _, _, group in rows]
        # The shares that are still quantised after each number of steps.
        self.squares_left = self._shares_left([square for square, _, _ in rows])
        self.work_left = self._shares_left([amount for _, amount, _ in rows])

    @staticmethod
    def _shares_left(amounts: list[float]) -> Array:
        return np.append(np.cumsum(amounts[::-1])[::-1] / sum(amounts), 0)

    def predict(self, steps: int, error: float, aim: float) -> int:
        """The fewest steps that bring the error down to `aim`, given that it was `error` after `steps`."""
        if not math.isfinite(error):
            return (steps + len(self.groups) + 1) // 2
        return int(np.argmax(self.squares_left * error**2 <= self.squares_left[steps] * aim**2))
