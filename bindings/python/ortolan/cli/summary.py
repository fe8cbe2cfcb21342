"""What a model holds, read without running or even supporting it."""

import os
from dataclasses import dataclass
from pathlib import Path

from ortolan import SessionOptions, _core
from ortolan._sessions.loading import Request, source_of


@dataclass(frozen=True)
class Port:
    name: str
    type: str
    shape: list[int | str | None] | None  # None where not even the rank is declared.
    has_default: bool


@dataclass(frozen=True)
class Summary:
    path: Path
    files: dict[str, int]  # Their sizes, the model's own first.
    producer: str
    ir_version: int
    opsets: dict[str, int]
    inputs: list[Port]
    outputs: list[Port]
    operators: dict[str, int]
    parameters: dict[str, int]  # By element type.
    table_lengths: dict[str, int]  # For inputs such as token ids, which pick rows from a table.


def summarize(path: Path) -> Summary:
    options = SessionOptions()
    # Weights then need not be read just to be counted.
    options.add_session_config_entry("ortolan.map_weights", "1")
    found = _core.describe_model(Request(source_of(path), options, {}, _core.StopFlag()))
    unranked = set(found["unranked"])
    inputs, outputs = (
        [Port(name, kind, None if name in unranked else shape, default) for name, kind, shape, default in found[side]]
        for side in ("inputs", "outputs")
    )
    return Summary(
        path=path,
        files={os.fsdecode(name): size for name, size, _ in found["files"]},
        producer=" ".join(found["producer"]).strip(),
        ir_version=found["ir_version"],
        opsets={domain or "ai.onnx": version for domain, version in found["opsets"].items()},
        inputs=inputs,
        outputs=outputs,
        operators=found["operators"],
        parameters=found["parameters"],
        table_lengths=found["table_lengths"],
    )
