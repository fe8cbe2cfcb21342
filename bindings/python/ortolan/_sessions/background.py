"""The threads behind `run_async` and `arun`.

ThreadPoolExecutor would not do: it hangs in a forked child, and makes the process wait at exit for runs of any length.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from .. import _core
from .options import RunOptions

MAX_THREADS = min(32, (os.cpu_count() or 1) + 4)
IDLE_SECONDS = 1.0
EXIT_SECONDS = 2.0


class Job:
    """A run that `stop`, or its options' `terminate`, can end."""

    def __init__(self, run: Callable[[_core.StopFlag], list[Any]], options: RunOptions | None) -> None:
        self.future: Future[list[Any]] = Future()
        self.stop = _core.StopFlag()
        self.abandoned = False
        self._run = run
        self._options = options or RunOptions()
        self._options._linked.add(self.stop)
        if self._options.terminate:
            self.stop.set = True

    def start(self) -> None:
        _workers.submit(self)

    def perform(self) -> None:
        try:
            if self.future.set_running_or_notify_cancel():
                self._finish()
        finally:
            self._options._linked.discard(self.stop)

    def _finish(self) -> None:
        try:
            results = self._run(self.stop)
        except BaseException as error:
            if not self.abandoned:
                self.future.set_exception(error)
        else:
            self.future.set_result(results)


class _Workers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[Job] = deque()
        self._busy: dict[threading.Thread, Job] = {}
        self._threads = 0

    def submit(self, job: Job) -> None:
        with self._changed:
            if self._threads < MAX_THREADS and self._threads <= len(self._busy) + len(self._waiting):
                threading.Thread(target=self._work, name="ortolan", daemon=True).start()
                self._threads += 1
            self._waiting.append(job)
            self._changed.notify()

    def abandon(self) -> None:
        """Drops the unfinished runs, and lets callbacks in progress end: one may hold a lock that the exit needs."""
        with self._changed:
            self._waiting.clear()
            for job in self._busy.values():
                job.abandoned = job.stop.set = True
        deadline = time.monotonic() + EXIT_SECONDS
        while self._busy and time.monotonic() < deadline:
            with self._changed:
                self._waiting.clear()
            time.sleep(0.001)

    def _work(self) -> None:
        me = threading.current_thread()
        try:
            while self._take(me):
                self._busy[me].perform()
                with self._changed:
                    finished = self._busy.pop(me)
                del finished  # Outside the lock, since freeing its inputs may run any code.
        except BaseException:
            with self._changed:
                self._busy.pop(me, None)
                self._threads -= 1
            raise

    def _take(self, me: threading.Thread) -> bool:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, IDLE_SECONDS):
                self._threads -= 1
                return False
            self._busy[me] = self._waiting.popleft()
            return True


_workers = _Workers()
atexit.register(_workers.abandon)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.reset)
