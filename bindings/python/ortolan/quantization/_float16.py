"""Weights of 16 bits, with all arithmetic left in float32."""

from collections.abc import Collection

from onnx import ModelProto

from ._builder import Progress
from ._halves import WEIGHTED_TYPES, in_float16, narrowed
from ._layers import Index, Selection
from ._result import write
from ._storage import Path, load


def quantize_float16(
    model_input: Path | ModelProto,
    model_output: Path,
    *,
    nodes_to_exclude: Collection[str] | None = None,
    use_external_data_format: bool = False,
    progress: Progress | None = None,
) -> int:
    """Stores weights as float16, unless they are out of its range, and returns how many nodes read such weights."""
    model, selection = load(model_input), Selection(WEIGHTED_TYPES, excluded=nodes_to_exclude)
    halves, count = in_float16(Index(model), selection)
    return write(model, narrowed(model, halves, progress), count, selection, model_output, use_external_data_format)
