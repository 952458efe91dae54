import _thread
import threading
import time

import pytest

from momentumscan.bench.core.threads import check_stop, run_in_threads


def poll_until_stopped(errors):
    try:
        for _ in range(2000):
            check_stop()
            time.sleep(0.005)
        pytest.fail("never told to stop")
    except BaseException as error:
        errors.append(type(error).__name__)
        raise


def test_check_stop_does_not_raise_without_stop_request():
    done = []
    check_stop()
    run_in_threads(lambda item, report: done.append(check_stop() or item), range(5), 2, None)
    assert sorted(done) == [0, 1, 2, 3, 4]


def test_run_in_threads_stops_nested_workers_after_error():
    errors, barrier = [], threading.Barrier(3)

    def inner(item, report):
        barrier.wait()
        poll_until_stopped(errors)

    def work(item, report):
        if item:
            run_in_threads(inner, "ab", 2, None)
            errors.append("went on with half of its results")
        barrier.wait()
        raise KeyError("the cause")

    with pytest.raises(KeyError, match="the cause"):
        run_in_threads(work, [0, 1], 2, None)
    assert errors == ["_Stopped"] * 2


def test_run_in_threads_stops_single_worker_on_ctrl_c():
    errors = []

    def work(item, report):
        time.sleep(0.05)
        _thread.interrupt_main()
        poll_until_stopped(errors)

    with pytest.raises(KeyboardInterrupt):
        run_in_threads(work, [0], 1, None)
    assert errors == ["_Stopped"]
