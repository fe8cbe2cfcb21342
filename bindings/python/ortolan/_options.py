"""The options of a session and of a run."""

from enum import IntEnum

from . import _core


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class SessionOptions:
    def __init__(self) -> None:
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.intra_op_num_threads = 0
        self.log_severity_level = -1


class RunOptions:
    def __init__(self) -> None:
        self._stop = _core.StopFlag()

    @property
    def terminate(self) -> bool:
        """Setting it, from any thread, ends the runs that were given these options."""
        return self._stop.set

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._stop.set = bool(terminate)
