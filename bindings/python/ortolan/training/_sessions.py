"""The cache of loaded sessions. One goes with its graph, when it is the least recently used, or on `unregister`."""

import itertools
import os
import threading
import weakref
from typing import Any

import torch

from .. import _core
from .._errors import InvalidArgument
from .._providers.choice import CPU
from .._sessions.loading import Request
from .._sessions.options import SessionOptions
from ._devices import DeviceRunner
from ._plan import Plan
from ._threads import openmp

registered = True
_loaded: "weakref.WeakSet[Session]" = weakref.WeakSet()
_lock = threading.RLock()
_clock = itertools.count()


def load(plan: Plan) -> _core.Runner | DeviceRunner:
    if plan.provider != CPU:
        return DeviceRunner(plan)
    options = SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("ortolan.training", "1")
    options.add_session_config_entry("ortolan.use_arena", "0")
    # A backward graph compares what it recomputes with what the forward one has saved, so both must round alike.
    options.add_session_config_entry("ortolan.round_halves", "1")
    request = Request(plan.model, options, {plan.provider: {}}, _core.StopFlag())
    request.operators = {}
    runner = _core.Runner(request, plan)
    runner._share_threads(*openmp())
    return runner


def session_limit() -> int | None:
    text = os.environ.get("ORTOLAN_MAX_SESSIONS", "")
    if text and not (text.isascii() and text.isdigit()):
        raise InvalidArgument(f"ORTOLAN_MAX_SESSIONS must be a whole number, got {text!r}")
    return int(text) if text else None


class Session:
    """A plan's place in the cache."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._runner: _core.Runner | DeviceRunner | None = None
        self._used = 0

    def runner(self) -> _core.Runner | DeviceRunner:
        self._used = next(_clock)
        runner = self._runner
        if runner is None:
            limit = session_limit()
            runner = self._runner = load(self.plan)
            with _lock:
                _loaded.add(self)
                _keep_newest(limit)
        return runner

    def run(self, arguments: list[Any]) -> list[Any]:
        """Empties `arguments`, so that the run holds the last reference to what is donated."""
        plan, runner = self.plan, self.runner()
        state = {name: arguments[index] for name, index in plan.kept.items()}
        inputs = [arguments[index] for index in plan.inputs]
        arguments.clear()
        if plan.seeded:
            inputs.append(torch.randint(2**62, (), device="cpu"))
        return plan.epilogue(state, runner.run(inputs, state))


def _keep_newest(limit: int | None) -> None:
    if limit is None:
        return
    for session in sorted(_loaded, key=lambda session: -session._used)[limit:]:
        _loaded.discard(session)
        session._runner = None
        _core.log_verbose("dropped the session of a PyTorch graph")


def count() -> int:
    return len(_loaded)


def unregister() -> None:
    """Frees the sessions. Until `register`, compiled code runs in PyTorch, even in the middle of a step."""
    global registered  # noqa: PLW0603
    registered = False
    with _lock:
        _keep_newest(0)


def register() -> None:
    """Brings compiled code back to Ortolan. Each session is loaded again at its next call."""
    global registered  # noqa: PLW0603
    registered = True
