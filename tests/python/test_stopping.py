"""Ctrl-C, `terminate` and cancellation end a call soon, and leave the session usable."""

import asyncio
import queue
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import ortolan
from small_models import FOREVER, chain, huge_feed, huge_product, loop, loop_feed
from support import load

# Generous, since a busy machine must not fail a test. Left alone, each of these runs takes minutes.
PATIENCE = 10

LONG_RUNS = {
    "endless loop": lambda: (load(loop()), loop_feed(FOREVER), loop_feed(0), loop_feed(0)["x"]),
    "one huge operator": lambda: (load(huge_product()), huge_feed(), huge_feed(1), np.pad([[1]], 300)[None, None]),
}


@contextmanager
def signal_soon(handler):
    previous = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("run", LONG_RUNS)
def test_ctrl_c(run):
    session, long_feed, short_feed, expected = LONG_RUNS[run]()
    start = time.monotonic()
    with signal_soon(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        session.run(None, long_feed)
    assert time.monotonic() - start < PATIENCE
    np.testing.assert_array_equal(session.run(None, short_feed)[0], expected)


def test_a_handlers_own_exception_propagates():
    problem = TimeoutError("too slow")

    def handler(*_):
        raise problem

    session = load(loop())
    with signal_soon(handler), pytest.raises(TimeoutError) as caught:
        session.run(None, loop_feed(FOREVER))
    assert caught.value is problem


def test_a_handler_runs_during_the_run_and_may_use_the_session():
    session, options, results = load(loop()), ortolan.RunOptions(), []

    def handler(*_):
        results.extend(session.run(None, loop_feed(1)))
        options.terminate = True

    with signal_soon(handler), pytest.raises(ortolan.Fail, match="terminated"):
        session.run(None, loop_feed(FOREVER), options)
    np.testing.assert_array_equal(results[0], np.roll(loop_feed(1)["x"], 1, axis=1))


@pytest.mark.parametrize("run", LONG_RUNS)
def test_terminate(run):
    session, long_feed, short_feed, expected = LONG_RUNS[run]()
    options = ortolan.RunOptions()
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(session.run, None, long_feed, options) for _ in range(2)]
        time.sleep(0.05)
        options.terminate = True
        assert all(isinstance(each.exception(PATIENCE), ortolan.Fail) for each in runs)
    with pytest.raises(ortolan.Fail, match="terminated"):
        session.run(None, short_feed, options)
    options.terminate = False
    np.testing.assert_array_equal(session.run(None, short_feed, options)[0], expected)


def test_terminate_stops_run_async():
    session, options, calls = load(loop()), ortolan.RunOptions(), queue.Queue()
    session.run_async(None, loop_feed(FOREVER), lambda *arguments: calls.put(arguments), "mine", options)
    options.terminate = True
    outputs, user_data, error = calls.get(timeout=PATIENCE)
    assert (outputs, user_data) == ([], "mine")
    assert "terminated" in error


def test_cancelling_arun_stops_only_that_run():
    session, options = load(loop()), ortolan.RunOptions()

    async def main():
        other = asyncio.create_task(session.arun(None, loop_feed(FOREVER), options))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.arun(None, loop_feed(FOREVER), options), 0.05)
        async with asyncio.timeout(PATIENCE):
            while len(options._linked) > 1:
                await asyncio.sleep(0.005)
            assert not other.done()
            options.terminate = True
            with pytest.raises(ortolan.Fail, match="terminated"):
                await other

    asyncio.run(main())


def test_load_cancellation():
    options, model = ortolan.SessionOptions(), chain(10).SerializeToString()
    options.set_load_cancellation_flag(True)
    with pytest.raises(ortolan.ModelLoadCanceled):
        ortolan.InferenceSession(model, options)
    options.set_load_cancellation_flag(False)
    assert ortolan.InferenceSession(model, options).get_outputs()[0].name == "y"
