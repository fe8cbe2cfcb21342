"""The format version that each of Ortolan's pickles carries."""

from typing import Any

from .._errors import Fail

FORMAT_VERSION = 1


def versioned(**state: object) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, **state}


def require_known_version(state: dict[str, Any]) -> None:
    if state["version"] > FORMAT_VERSION:
        raise Fail(f"the pickle has format version {state['version']}, which needs a newer release of Ortolan")
