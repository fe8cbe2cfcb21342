"""Which provider has each node of a session."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class NodeAssignment(NamedTuple):
    node: str  # In words, as errors name it.
    op: str  # After its domain and a colon, if it has one.
    provider: str
    region: int | None  # None on the CPU.
    declined: dict[str, str]  # The reason of each provider that came before.


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: list[OrtEpAssignedNode]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self._nodes)


def as_subgraphs(report: Iterable[NodeAssignment]) -> list[OrtEpAssignedSubgraph]:
    """One for each region, and one for all that the CPU has."""
    groups: dict[tuple[str, int | None], list[OrtEpAssignedNode]] = {}
    for row in report:
        domain, _, op_type = row.op.rpartition(":")
        named = re.fullmatch(r'node "(.*)" \(.*\)', row.node)
        node = OrtEpAssignedNode(named[1] if named else "", domain, op_type)
        groups.setdefault((row.provider, row.region), []).append(node)
    return [OrtEpAssignedSubgraph(provider, nodes) for (provider, _), nodes in groups.items()]
