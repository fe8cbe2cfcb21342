"""What a model says about itself."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A free axis is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int
