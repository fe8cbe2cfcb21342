"""Brings a model up to a newer version of the standard."""

from dataclasses import replace

from onnx import helper, version_converter

from ortolan import _errors

from ._model import LARGE_BYTES, Model, keep
from ._storage import take_constants


def with_opset(model: Model, least: int) -> Model:
    """The model at that version of the standard, unless it is newer."""
    if all(each.version >= least for each in model.proto.opset_import if each.domain in ("", "ai.onnx")):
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
    return replace(model, proto=proto, constants=model.constants | take_constants(proto))
