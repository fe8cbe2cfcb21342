from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import torch

# The objects of one run that stay in Python, by the names of their nodes.
State: TypeAlias = dict[str, Any]
# Takes the state, and tensors from the core.
Call: TypeAlias = Callable[[State, list[torch.Tensor]], list[Any]]


@dataclass
class Plan:
    """An FX graph as an ONNX model, and how its runs begin and end. src/runner.cc reads it."""

    tensor_class: ClassVar[type] = torch.Tensor

    model: bytes
    device: torch.device
    provider: str
    # Which of the graph's arguments are the model's inputs, before the seed if it has one, and which go in the state.
    inputs: list[int]
    seeded: bool
    kept: dict[str, int]
    # Whether inputs that nothing else refers to are freed, or written over, during the run.
    donates: bool
    # For each result, the order of its axes in memory, or None if any will do.
    orders: list[tuple[int, ...] | None]
    # The model's next outputs are new values for these of its inputs.
    written: list[int]
    # What its ATen and PythonOp nodes run, and what makes the graph's outputs of the results.
    calls: list[Call]
    epilogue: Call = field(repr=False)
