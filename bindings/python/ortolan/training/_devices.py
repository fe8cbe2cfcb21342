"""The provider follows the tensors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .. import _core
from .._providers.choice import CPU
from .._sessions.options import SessionOptions
from .._sessions.session import InferenceSession
from .._values.ort_value import OrtValue
from ._nodes import arranged
from ._plan import Plan
from ._support import FallbackPolicy, Unsupported

PROVIDERS = {"cpu": CPU, "cuda": "CUDAExecutionProvider"}
_NO_WORK = ("Identity", "Shape", "Size", "ortolan:Sizes")


def _unsupported(reason: str) -> Unsupported:
    return Unsupported(reason, FallbackPolicy.FALLBACK_UNSUPPORTED_DEVICE)


def has_provider(device: torch.device) -> bool:
    provider = PROVIDERS.get(device.type)
    return provider is not None and (provider == CPU or _core.why_unavailable(provider) is None)


def place(devices: Iterable[torch.device]) -> tuple[torch.device, str]:
    """Where a graph runs whose tensors lie on these devices. Beside a GPU's, the CPU's tensors are only scalars."""
    device, *more = sorted({each for each in devices if each.type != "cpu"}, key=str) or [torch.device("cpu")]
    if more:
        raise _unsupported(f"one graph has tensors on {device} and on {more[0]}")
    provider = PROVIDERS.get(device.type)
    if provider is None:
        raise _unsupported(f"it has no provider for the device {device}")
    if provider != CPU and (reason := _core.why_unavailable(provider)):
        raise _unsupported(f"the device {device} needs {provider}: {reason}")
    return device, provider


class DeviceRunner:
    """Like the core's Runner, for a provider with memory of its own.

    It takes only a graph that can stay on the device: PyTorch is faster there than Ortolan is with the CPU's help.
    """

    def __init__(self, plan: Plan) -> None:
        if plan.calls:
            raise _unsupported(f"a graph on {plan.device} cannot call back to PyTorch")
        providers = [(plan.provider, {"device_id": plan.device.index or 0})]
        self._session = InferenceSession(plan.model, SessionOptions(), providers, enable_fallback=False)
        self._plan = plan
        for row in self._session.get_provider_report():
            if (reason := row.declined.get(plan.provider)) and row.op not in _NO_WORK:
                raise _unsupported(f"{plan.provider} declines {row.op}: {reason}")

    def run(self, inputs: list[Any], _: object) -> list[torch.Tensor]:
        session, device, orders = self._session, self._plan.device, self._plan.orders
        binding = session.io_binding()
        for port, given in zip(session.get_inputs(), inputs, strict=True):
            if isinstance(given, torch.Tensor):
                binding.bind_ortvalue_input(port.name, OrtValue.from_dlpack(given.detach().contiguous()))
            else:
                binding.bind_cpu_input(port.name, np.array(given))
        for port in session.get_outputs():
            binding.bind_output(port.name, device.type, device.index or 0)
        session.run_with_iobinding(binding)
        results = zip(map(torch.from_dlpack, binding.get_outputs()), orders, strict=False)
        return [result if order is None else arranged(result, order) for result, order in results]
