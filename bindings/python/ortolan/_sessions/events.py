"""The steps that a profile has recorded."""

from typing import NamedTuple

from .. import _core


class Event(NamedTuple):
    """One step of a run, as ortolan/tools.h describes it."""

    node: str
    op: str
    provider: str
    inputs: list[str]
    outputs: list[str]
    start_ns: int
    duration_ns: int
    step: int
    depth: int
    kernel: str
    operations: float
    bytes: float


def events_of(profile: _core.Profile) -> list[Event]:
    return [Event(*fields) for fields in profile.events()]
