"""Conversions among the names that onnxruntime, ONNX, NumPy and PyTorch have for an element type."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ortolan import InferenceSession, InvalidArgument, NodeArg
from ortolan._values.types import NUMBERS, dtype_of


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if (number := NUMBERS.get(ort_type.removeprefix("tensor(").removesuffix(")"))) is None:
            raise InvalidArgument(f"{ort_type} is not the type of a tensor")
        return number

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _scalar_type(dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        name = np.dtype(numpy_type).name
        if (torch_type := getattr(importlib.import_module("torch"), name, None)) is None:
            raise InvalidArgument(f"PyTorch has no type like {name}")
        return torch_type

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        importlib.import_module("ml_dtypes")  # NumPy then knows the names of its types.
        return _scalar_type(np.dtype(str(torch_type).removeprefix("torch.")))

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _types_by_name(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _types_by_name(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _types_by_name(ort_session, TypeHelper.ort_type_to_torch_type)


def _scalar_type(dtype: np.dtype[Any]) -> Any:
    return bool if dtype.kind == "b" else dtype.type


def _type_of(ports: list[NodeArg], name: str) -> str:
    types = {port.name: port.type for port in ports}
    if name not in types:
        raise InvalidArgument(f'"{name}" is none of {list(types)}')
    return types[name]


def _types_by_name(session: InferenceSession, convert: Callable[[str], object]) -> dict[str, Any]:
    return {port.name: convert(port.type) for port in session.get_inputs() + session.get_outputs()}
