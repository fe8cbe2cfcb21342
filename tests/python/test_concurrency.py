"""Threads, background runs and forks."""

import asyncio
import gc
import multiprocessing
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ortolan
from small_models import FOREVER, WIDTH, affine, assert_affine, custom, features, loop, loop_feed
from support import load, single_node

pytestmark = pytest.mark.filterwarnings("ignore:.*is multi-threaded, use of fork:DeprecationWarning")


def threaded_session():
    session = ortolan.InferenceSession(affine(WIDTH), ortolan.SessionOptions(intra_op_num_threads=2))
    assert_affine(session, features(2048, WIDTH))
    return session


def use_from_threads(session, runs=200):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: assert_affine(session, features(1 + 7 * i, WIDTH) + i), range(runs)))


def assert_fork_succeeds(target, *arguments):
    child = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    child.start()
    child.join(60)
    code = child.exitcode
    child.kill()
    assert code == 0


def test_threads_share_a_session():
    use_from_threads(threaded_session())


def test_threads_make_use_and_drop_sessions_that_hold_python_objects():
    """Where Python has no GIL, they meet in the binding's registry of references and in its table of dtypes."""
    ortolan.custom_op("test", "Doubled")(lambda x: 2 * x)
    narrow = [
        features().astype(dtype) for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn)
    ]
    copies = [single_node("Identity", [array])[0].SerializeToString() for array in narrow]
    model, feed, shared = custom("Doubled").SerializeToString(), {"x": features()}, load(affine())

    def work(number):
        np.testing.assert_array_equal(ortolan.InferenceSession(model).run(None, feed)[0], 2 * feed["x"])
        np.testing.assert_array_equal(shared.run(None, feed)[0], 2 * feed["x"] + 1)
        session, array = ortolan.InferenceSession(copies[number % 3]), narrow[number % 3]
        assert session.run(None, {session.get_inputs()[0].name: array})[0].tobytes() == array.tobytes()
        if number % 50 == 0:
            shared.set_providers(["CPUExecutionProvider"])

    gc.collect()
    before = ortolan._core.reference_count()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(400)))
    gc.collect()
    assert ortolan._core.reference_count() == before


def test_run_async_keeps_its_inputs_and_passes_user_data():
    session, calls, feed = load(loop()), queue.Queue(), {}
    for trips in range(50):
        feed.update(loop_feed(trips))
        session.run_async(["y"], feed, lambda *arguments: calls.put((*arguments, threading.current_thread())), trips)
    feed.clear()
    del session
    for _ in range(50):
        (y,), trips, error, thread = calls.get(timeout=30)
        assert (error, thread is threading.current_thread()) == ("", False)
        np.testing.assert_array_equal(y, np.roll(loop_feed(0)["x"], trips, axis=1))


def test_run_async_errors():
    session, errors = load(affine()), queue.Queue()
    with pytest.raises(ValueError, match=r"\['x'\] are missing"):
        session.run_async(None, {}, print, None)
    session.run_async(None, {"x": features(width=5)}, lambda _, __, error: errors.put(error), None)
    assert '"x"' in errors.get(timeout=30)


def test_a_failing_callback_is_logged_and_harms_no_later_run(caplog):
    session, calls = load(affine()), queue.Queue()
    for _ in range(40):
        session.run_async(None, {"x": features()}, lambda *_: calls.put(None) or 1 / 0, None)
    for _ in range(40):
        calls.get(timeout=30)
    assert "ZeroDivisionError" in caplog.text


def test_arun():
    session = load(affine())

    async def main():
        with pytest.raises(ortolan.InvalidArgument, match="float64"):
            await session.arun(None, {"x": np.ones((1, 4))})
        return await asyncio.gather(*(session.arun(None, {"x": features(rows)}) for rows in range(20)))

    for rows, (y,) in enumerate(asyncio.run(main())):
        np.testing.assert_array_equal(y, 2 * features(rows) + 1)


def test_forked_child_uses_the_parents_session_on_all_its_threads():
    session = threaded_session()
    assert_fork_succeeds(use_from_threads, session, 40)
    assert_fork_succeeds(threaded_session)
    assert_affine(session, features(2048, WIDTH))


def test_fork_while_other_threads_run():
    session, busy, options, ended = threaded_session(), load(loop()), ortolan.RunOptions(), threading.Event()
    busy.run_async(None, loop_feed(FOREVER), lambda *_: ended.set(), None, options)

    def child():
        use_from_threads(session, 10)
        assert asyncio.run(busy.arun(None, loop_feed(1)))[0].shape == (8, WIDTH)

    try:
        for _ in range(3):
            assert_fork_succeeds(child)
    finally:
        options.terminate = True
    assert ended.wait(30)


def test_ctrl_c_in_the_child_of_another_thread():
    session = load(loop())

    def child():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            session.run(None, loop_feed(FOREVER))

    passed = []
    thread = threading.Thread(target=lambda: passed.append(assert_fork_succeeds(child)))
    thread.start()
    thread.join()
    assert passed
