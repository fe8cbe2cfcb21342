"""Compares the speed of two sessions on a machine that may be doing other things too."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from ortolan._sessions.session import InferenceSession

from .._calibration import Feeds

TURN_SECONDS = 0.004
# A run that is longer than this gains nothing from warm caches, so one is enough for a turn.
LONG_RUN_SECONDS = 0.2


class Race(NamedTuple):
    speed_up: float
    least_speed_up: float  # With a confidence of 95%.
    original_seconds: float


def race(
    original: InferenceSession, rival: InferenceSession, samples: Sequence[Feeds], *, careful: bool = False
) -> Race:
    """They take short turns on the same sample, so a change in the machine's load meets both alike.

    A disturbance only ever adds time, so a turn counts its quickest run, and the race counts its median round. It ends
    once that is known well enough, or has taken too long.
    """
    fewest, precision, seconds = (9, 1.05, 3) if careful else (5, 1.12, 1)
    ratios, times, start = [], [], time.perf_counter()
    for number, feeds in enumerate(itertools.cycle(samples), 1):
        order = (original, rival) if number % 2 else (rival, original)
        turns = {session: _turn(session, feeds) for session in order}
        ratios.append(turns[original] / turns[rival])
        times.append(turns[original])
        low, high = _interval_of_median(ratios)
        if number >= fewest and (
            high < low * precision or time.perf_counter() - start > seconds or number >= 5 * fewest
        ):
            break
    return Race(statistics.median(ratios), low, statistics.median(times))


def _turn(session: InferenceSession, feeds: Feeds) -> float:
    times: list[float] = []
    while sum(times) < TURN_SECONDS or (len(times) < 2 and sum(times) < LONG_RUN_SECONDS):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return min(times)


def _interval_of_median(values: list[float]) -> tuple[float, float]:
    """Each end has a confidence of about 95%, by the sign test."""
    ordered, outside = sorted(values), max(0, math.floor((len(values) - 1 - 1.64 * math.sqrt(len(values))) / 2))
    return ordered[outside], ordered[-1 - outside]
