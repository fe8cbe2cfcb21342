"""Ortolan behind the interface of `onnx.backend`. Needs the onnx package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._errors import InvalidArgument
from ._providers.choice import CUDA, get_available_providers
from ._sessions.loading import Model
from ._sessions.options import SessionOptions
from ._sessions.session import InferenceSession


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._outputs = base.namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict by name, a list in the model's order, or the only input. Outputs go by place or by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self.session.get_inputs() + self.session.get_overridable_initializers()]
            if len(values) > len(names):
                raise InvalidArgument(f"got {len(values)} inputs, but the model has only {names}")
            inputs = dict(zip(names, values, strict=False))
        return self._outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0].upper()
        return kind == "CPU" or (kind == "CUDA" and CUDA in get_available_providers())

    @classmethod
    def is_compatible(cls, model: Model, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Model | InferenceSession, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """A keyword that names an attribute of SessionOptions sets it."""
        if not cls.supports_device(device):
            raise InvalidArgument(f'the device "{device}" is not supported')
        if isinstance(model, InferenceSession):
            return BackendRep(model)
        options = SessionOptions()
        for name, value in kwargs.items():
            if hasattr(options, name):
                setattr(options, name, value)
        kind, _, number = device.partition(":")
        if kind.upper() == "CUDA":
            options.add_provider(CUDA, {"device_id": number or "0"})
        return BackendRep(InferenceSession(model, options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Takes an array for each input that the node names. `opset_version` is the newest unless given."""
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))[1]
        opsets = [onnx.helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))]
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, outputs), opset_imports=opsets)
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
