"""Brings a model up to a newer version of the standard."""

from dataclasses import replace

import numpy as np
from onnx import NodeProto, helper, version_converter

from ortolan import _errors

from ._builder import Builder, rewrite
from ._model import LARGE_BYTES, Model, attributes_of, keep, op_of
from ._storage import take_constants


def with_opset(model: Model, least: int) -> Model:
    """The model at that version of the standard, unless it is newer."""
    versions = [each.version for each in model.proto.opset_import if each.domain in ("", "ai.onnx")]
    if all(version >= least for version in versions):
        return model
    proto = model.outline()
    for tensor in proto.graph.initializer:
        if tensor.name in model.constants and model.constants[tensor.name].nbytes >= LARGE_BYTES:
            proto.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    inputs = {value.name for value in proto.graph.input} & model.constants.keys()
    keep(proto.graph.initializer, lambda tensor: tensor.name not in inputs)
    try:
        proto = version_converter.convert_version(proto, least)
    except Exception as error:  # The converter's errors have no common base.
        reason = str(error).strip().rpartition(": ")[2].replace("\n", " ")
        raise _errors.NotImplemented(f"this needs opset {least}, and onnx cannot convert to it: {reason}") from None
    for values in (proto.graph.input, proto.graph.initializer):
        keep(values, lambda value: value.name not in model.constants)
    # The converter adds the shapes that it infers, with names of its own for the free axes.
    for declared in ("output", "value_info"):
        proto.graph.ClearField(declared)
        getattr(proto.graph, declared).extend(getattr(model.proto.graph, declared))
    proto.ir_version = max(proto.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", least)]))
    result = replace(model, proto=proto, constants=model.constants | take_constants(proto))
    return rewrite(result, _shrink_as_in_opset_10) if 10 in versions else result


def _shrink_as_in_opset_10(graph: Builder, node: NodeProto) -> bool:
    """There a nearest Resize rounds positions up along the axes that shrink. The converter rounds them all down."""
    if op_of(node) != "Resize" or (settings := attributes_of(node)).get("mode", b"nearest") != b"nearest":
        return False
    x, region, scales = node.input[:3]
    if np.all(graph.model.constants.get(scales, 0) >= 1):
        return False
    one = graph.constant("one", np.array(1, np.float32))
    shrunk = graph.op("Resize", x, region, graph.op("Min", scales, one), **settings | {"nearest_mode": "ceil"})
    inputs = [shrunk, region, graph.op("Max", scales, one)]
    graph.copy(node).input[:] = inputs
    return True
