"""What ran where."""

import copy
from collections import Counter
from dataclasses import dataclass, field

from . import _sessions


@dataclass
class GraphReport:
    """One graph that PyTorch has handed to Ortolan."""

    kind: str  # "forward", "backward" or "inference", or "model" for an ORTModule that ran no graph.
    source: str  # Its first line of the user's code, or the model's class.
    provider: str | None = None  # None where the whole graph runs in PyTorch, for `reason`.
    reason: str = ""
    # How many nodes of each operator run on Ortolan, and how many in PyTorch.
    operators: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    # The same for custom autograd functions.
    python_ops: Counter[str] = field(default_factory=Counter)
    runs: int = 0
    runs_in_pytorch: int = 0

    @property
    def title(self) -> str:
        if self.kind == "model":
            return f"model {self.source}"
        return f"{self.kind} graph" + (f" at {self.source}" if self.source else "")

    def __str__(self) -> str:
        if self.provider is None:
            return f"{self.title}: runs in PyTorch, since {self.reason}"
        lines = [f"{self.title}: {self.operators.total()} operators on {self.provider}"]
        for heading, counts in (("in PyTorch", self.fallbacks), ("PythonOp", self.python_ops)):
            lines += [f"  {heading}: {name} x{count}" for name, count in sorted(counts.items())]
        return "\n".join(lines)


@dataclass(frozen=True)
class Report:
    graphs: list[GraphReport]
    sessions: int  # How many are loaded now.

    @property
    def fallbacks(self) -> list[str]:
        """What ran in PyTorch: whole graphs first, and then the names of operators."""
        whole = {f"the whole {graph.title}" for graph in self.graphs if graph.provider is None or graph.runs_in_pytorch}
        return sorted(whole) + sorted({name for graph in self.graphs for name in graph.fallbacks})

    @property
    def python_ops(self) -> list[str]:
        return sorted({name for graph in self.graphs for name in graph.python_ops})

    def __str__(self) -> str:
        lines = [
            f"{graph}\n  runs: {graph.runs} on Ortolan, {graph.runs_in_pytorch} in PyTorch" for graph in self.graphs
        ]
        lines += [f"In PyTorch: {', '.join(self.fallbacks)}"] if self.fallbacks else []
        return "\n".join(lines) or "Ortolan has compiled nothing"


GRAPHS: list[GraphReport] = []


def report(*, clear: bool = False) -> Report:
    """Says what ran where, for each graph compiled so far. After `clear`, later reports leave these graphs out."""
    result = Report(copy.deepcopy(GRAPHS), _sessions.count())
    if clear:
        GRAPHS.clear()
    return result
