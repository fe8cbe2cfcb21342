"""The last step of each quantiser."""

import warnings

from ._halves import as_they_were, narrowed
from ._layers import Index, Selection, find_layers
from ._model import Model, nodes_in, op_of
from ._storage import Path, save


def write(original: Model, result: Model, count: int, selection: Selection, path: Path, external: bool) -> int:
    """`count` nodes have been changed. If that is none, the original is written, with a warning that says why."""
    save(narrowed(result, as_they_were(result)) if count else original, path, external=external)
    if not count:
        warnings.warn(f"nothing was quantised, since {_reason(original, selection)}", stacklevel=3)
    return count


def _reason(model: Model, selection: Selection) -> str:
    graph = model.proto.graph
    nodes = [node for node in nodes_in(graph) if op_of(node) in selection.op_types]
    selected = [node for node in nodes if node in selection]
    overridable = {tensor.name for tensor in graph.initializer} & {value.name for value in graph.input}
    if nodes and not selected:
        return "nodes_to_quantize and nodes_to_exclude leave no node"
    if any(name in overridable for node in selected for name in node.input):
        return "the weights are listed among the model's inputs, so that a caller may replace them"
    if any(word in node.op_type for node in nodes_in(graph) for word in ("Integer", "NBits", "QLinear", "uantize")):
        return "the model is quantised already"
    if selection.of(find_layers(Index(model))):
        return "its layers lie within an If or a Loop, or have values that are out of range"
    kinds = [kind for kind in ("Conv", "Gather", "Gemm", "MatMul") if kind in selection.op_types]
    return (
        f"the model has no {' or '.join(kinds or selection.op_types) or 'node'} with constant weights that would shrink"
    )
