from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ._custom_ops import Operator
from ._loading import Request

# Name, type, shape, and whether the model has an initial value.
Port: TypeAlias = tuple[str, str, list[int | str | None], bool]
# Path, size, and time of the last change in nanoseconds.
Stamp: TypeAlias = tuple[bytes, int, int]
# Node, operator, provider, inputs, outputs, and start and duration in nanoseconds.
Event: TypeAlias = tuple[str, str, str, list[str], list[str], int, int]

VERSION: str

class StopFlag:
    set: bool

class Session:
    def __init__(self, request: Request, /) -> None: ...
    def run(
        self,
        names: Iterable[str] | None,
        feed: Mapping[str, object],
        operators: dict[str, Operator],
        stop: StopFlag | None,
        events: list[Event] | None,
        /,
    ) -> list[Any]: ...
    def inputs(self) -> list[Port]: ...
    def outputs(self) -> list[Port]: ...
    def metadata(self) -> dict[str, Any]: ...
    def providers(self) -> list[str]: ...
    def files(self) -> list[Stamp]: ...

def describe_graph(request: Request, /) -> str: ...
def available_providers() -> list[str]: ...
def set_log_severity(severity: int, /) -> None: ...
def dlpack_type_code(capsule: object, /) -> int: ...
def set_dlpack_type_code(capsule: object, code: int, /) -> None: ...
