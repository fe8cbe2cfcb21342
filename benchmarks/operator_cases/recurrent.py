"""LSTM and GRU."""

from collections.abc import Iterator

from operator_cases import Case, normal


def layer(label: str, op: str, steps: int, batch: int, size: int, directions: int = 1) -> Case:
    width = size * (4 if op == "LSTM" else 3)
    weights = normal(directions, width, size) / size**0.5
    attributes: dict[str, object] = {"hidden_size": size, "direction": ["forward", "bidirectional"][directions - 1]}
    if op == "GRU":
        attributes["linear_before_reset"] = 1
    inputs = [normal(steps, batch, size), weights, weights, normal(directions, 2 * width)]
    return Case(f"recurrent {op} {label}", op, inputs, attributes, constants=[1, 2, 3], outputs=2)


def cases(scale: int) -> Iterator[Case]:
    for op in ("LSTM", "GRU"):
        yield layer("streaming", op, scale, 1, 128)
        yield layer("bidirectional", op, 50 * scale, 1, 256, 2)
        yield layer("batch", op, 10 * scale, 32, 128)
        yield layer("wide", op, 10 * scale, 1, 640)
