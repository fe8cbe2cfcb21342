"""Reads and writes the files of a model."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TypeAlias

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, external_data_helper, helper, numpy_helper

from ortolan import _core
from ortolan._errors import InvalidArgument, InvalidProtobuf
from ortolan._files import data_locations, replacing, tensors_in
from ortolan._sessions.loading import Request, source_of
from ortolan._sessions.options import SessionOptions
from ortolan._values.types import Array

from ._model import LARGE_BYTES, Model, definitions_in, graphs_in, keep, op_of

Path: TypeAlias = str | os.PathLike[str]
LARGEST_PROTOBUF = 2**31 - 2**24
# The types whose arrays have the bytes that a file has.
ARRAY_TYPES = {
    TensorProto.DataType.Value(name)
    for name in ("BFLOAT16", "DOUBLE", "FLOAT", "FLOAT16", "INT8", "INT32", "INT64", "UINT8")
}


def load(source: Path | ModelProto, is_fed: Callable[[str], bool] = lambda _: True) -> Model:
    """An initializer that is also an input stays one if `is_fed` says that the caller may override it."""
    if isinstance(source, ModelProto):
        proto, folder, files = ModelProto(), "", []
        proto.CopyFrom(source)
    else:
        proto, folder, files = _read(source), os.path.dirname(source), [os.fsdecode(source)]
    if locations := data_locations(proto):
        _check_external_data(proto if isinstance(source, ModelProto) else source)
        files += [os.path.join(folder, location) for location in locations]
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)

    # Before IR version 4, every initializer had to be listed as an input, though none could be overridden.
    fixed = {tensor.name for tensor in proto.graph.initializer if proto.ir_version < 4 or not is_fed(tensor.name)}
    keep(proto.graph.input, lambda value: value.name not in fixed)
    proto.ir_version = max(proto.ir_version, 4)
    constants = take_constants(proto, folder)
    for tensor in filter(external_data_helper.uses_external_data, tensors_in(proto) if locations else ()):
        tensor.raw_data = _external_bytes(tensor, folder).tobytes()
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    # A protobuf keeps the memory of what has been deleted from it, and its copy does not.
    return Model(proto, constants, files).copy()


def _read(path: Path) -> ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InvalidProtobuf(f'cannot read "{os.fsdecode(path)}" as an ONNX model: {error}') from None
    if not proto.HasField("graph"):
        raise InvalidProtobuf(f'cannot read "{os.fsdecode(path)}" as an ONNX model: it has no graph')
    return proto


def _check_external_data(source: Path | ModelProto) -> None:
    """The core refuses data that is missing, cut short or outside the model's folder."""
    options = SessionOptions()
    options.add_session_config_entry("ortolan.map_weights", "1")
    if isinstance(source, ModelProto):
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.getcwd())
    _core.describe_model(Request(source_of(source), options, {}, _core.StopFlag()))


def take_constants(proto: ModelProto, folder: str = "") -> dict[str, Array]:
    """Removes those whose name means one thing throughout the model, and which are no input or output of a graph."""
    graphs, definitions = list(graphs_in(proto.graph)), definitions_in(proto.graph)
    ports = {value.name for graph in graphs for value in (*graph.input, *graph.output)}
    tensors = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    for node in (node for graph in graphs for node in graph.node if op_of(node) == "Constant" and node.output):
        tensors.update((node.output[0], attribute.t) for attribute in node.attribute if attribute.name == "value")
    constants = {
        name: _array_of(name, tensor, folder)
        for name, tensor in tensors.items()
        if tensor.data_type in ARRAY_TYPES and definitions[name] == 1 and name not in ports
    }
    for graph in graphs:
        keep(graph.initializer, lambda tensor: tensor.name not in constants)
        keep(graph.node, lambda node: op_of(node) != "Constant" or constants.keys().isdisjoint(node.output))
    return constants


def _array_of(name: str, tensor: TensorProto, folder: str) -> Array:
    try:
        if not external_data_helper.uses_external_data(tensor):
            return numpy_helper.to_array(tensor)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        data = _external_bytes(tensor, folder, math.prod(tensor.dims) * dtype.itemsize)
        return data.view(dtype).reshape(tuple(tensor.dims))
    except ValueError as error:
        raise InvalidProtobuf(f'cannot read the tensor "{name}": {error}') from None


def _external_bytes(tensor: TensorProto, folder: str, count: int | None = None) -> Array:
    """onnx's own reader refuses links, and every file in Hugging Face's cache is one."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    count = int(entries.get("length", -1)) if count is None else count
    return np.fromfile(os.path.join(folder, entries["location"]), np.uint8, count, offset=int(entries.get("offset", 0)))


def require_spared(output: Path, sources: Iterable[Path]) -> None:
    if os.path.exists(output):
        for source in sources:
            if os.path.exists(source) and os.path.samefile(source, output):
                raise InvalidArgument(f'the output "{os.fsdecode(output)}" would overwrite the source "{source}"')


def save(model: Model, destination: Path, *, external: bool = False) -> None:
    """The weights go to a second file if `external` asks for that, or if one cannot hold them."""
    path, proto = os.fsdecode(destination), model.outline()
    external = external or model.byte_size() > LARGEST_PROTOBUF
    for output in [path, f"{path}.data"] if external else [path]:
        require_spared(output, model.files)
    # Neither file is replaced until both are written.
    with replacing(path) as model_file, ExitStack() as stack:
        data_file = stack.enter_context(replacing(f"{path}.data", like=path)) if external else None
        for tensor in (tensor for graph in graphs_in(proto.graph) for tensor in graph.initializer):
            array = model.constants.get(tensor.name)
            data = tensor.raw_data if array is None else array.tobytes()
            if len(data) < LARGE_BYTES:
                continue
            if data_file is None:
                tensor.raw_data = data
                continue
            data_file.write(bytes(-data_file.tell() % 64))
            entries = {"location": f"{os.path.basename(path)}.data", "offset": data_file.tell(), "length": len(data)}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.ClearField("raw_data")
            data_file.write(data)
        model_file.write(proto.SerializeToString())
        model_file.flush()
