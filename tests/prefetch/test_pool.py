import functools
import os
import sys
import threading
import time

import numpy as np
import pytest

from stoker import StokerError
from stoker.loader.order.errand import Errand
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, atomic_load, atomic_store, call
from stoker.native.program import Meter, Program
from stoker.prefetch.pool import Pool
from stoker.prefetch.work_queue import WorkQueue
from tests.devices.support import run_python


@pytest.fixture
def make_pool():
    pools = []

    def make(threads):
        pools.append(Pool(threads))
        return pools[-1]

    yield make
    for pool in pools:
        pool.close()


def test_results_come_in_order_when_work_ends_in_reverse(make_pool):
    ended = [threading.Event() for _ in range(4)]
    ended[3].set()

    def work(index):
        assert ended[index + 1].wait(30)
        ended[index].set()
        return index

    works = (functools.partial(work, index) for index in range(3))
    assert list(make_pool(3).ordered(works, ahead=2)) == [0, 1, 2]


@pytest.mark.parametrize("ahead", [0, 3])
def test_work_is_taken_only_so_far_ahead(make_pool, ahead):
    works = iter([int] * 10)
    next(make_pool(2).ordered(works, ahead))
    assert len(list(works)) == 9 - ahead


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_an_error_arrives_in_its_place_and_the_worker_lives(make_pool, error):
    def fail():
        raise error("second")

    pool = make_pool(1)
    results = pool.ordered([lambda: "first", fail, lambda: "third"], ahead=2)
    assert next(results) == "first"
    with pytest.raises(error, match="second"):
        next(results)
    assert pool.submit(lambda: "later").result() == "later"


def test_closing_stops_running_work_and_cancels_the_rest(make_pool):
    pool, started = make_pool(1), threading.Event()

    def poll():
        started.set()
        while not pool.stopping[0]:
            time.sleep(0.001)
        return "stopped"

    running, queued = pool.submit(poll), pool.submit(int)
    started.wait()
    pool.close()
    assert running.result() == "stopped"
    with pytest.raises(StokerError, match="cancelled"):
        queued.result()
    with pytest.raises(StokerError, match="closed"):
        pool.submit(int)


def test_a_worker_can_close_its_own_pool(make_pool):
    pool = make_pool(1)
    assert pool.submit(pool.close).result() is None
    assert pool.stopping[0] == 1


def test_a_dropped_pool_ends_its_threads():
    pool = Pool(2)
    workers = {pool.submit(threading.current_thread).result() for _ in range(20)}
    assert len(workers) <= 2
    del pool
    for worker in workers:
        worker.join(30)
        assert not worker.is_alive()


STUCK = """
import os, signal, threading, stoker
from stoker.prefetch.pool import Pool
stoker.prefetch.pool._EXIT_PATIENCE_SECONDS = 1e6  # It must not matter.
pool = Pool(1)
task = pool.submit(threading.Event().wait)
if os.fork() == 0:
    try:
        task.result()
    except stoker.StokerError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    task.result()
except KeyboardInterrupt:
    print("interrupted")
"""


def test_stuck_work_hangs_neither_a_fork_nor_ctrl_c_nor_the_exit():
    forked, interrupted = run_python(STUCK).splitlines()
    assert "before a fork" in forked
    assert interrupted == "interrupted"


SLOW = """
import atexit, threading, time
from stoker.prefetch import pool
pool._PATIENCE_SECONDS, pool._EXIT_PATIENCE_SECONDS, pool._EXIT_NAP_SECONDS = 0, 100, 5
started, exiting = threading.Event(), threading.Event()
def work():
    started.set()
    exiting.wait()
    while time.thread_time() < 0.5:
        pass
    print("finished", flush=True)
workers = pool.Pool(1)
workers.submit(work)
started.wait()
atexit.register(exiting.set)
"""


@pytest.mark.parametrize("ending", ["", "workers.close()"])
def test_the_exit_waits_for_slow_work(ending):
    """Python would end its thread, which aborts the process if that is inside PyTorch."""
    assert run_python(SLOW + ending) == "finished\n"


@Kernel
def _note_turn(turns: Int64s, place: int, microseconds: int) -> None:
    call("usleep", (microseconds,))
    turns[0] += 1
    turns[place] = turns[0]


def _program(turns, place, microseconds=0):
    program = Program()
    program.add(Meter.READ, _note_turn, turns, place, microseconds)
    return program


def test_programs_run_in_order_while_another_thread_keeps_the_gil():
    pool, turns = Pool(1), np.zeros(4, np.int64)
    # Once it has run a program, the thread has left Python.
    pool.submit_program(_program(first := np.zeros(2, np.int64), 1), first).result()
    programs, interval = (
        [_program(turns, place, 1000) for place in (3, 1, 2)],
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1000)
    try:
        tasks = [pool.submit_program(program, turns) for program in programs]
        deadline = time.monotonic() + 20
        while turns[0] < 3 and time.monotonic() < deadline:
            pass
    finally:
        sys.setswitchinterval(interval)
    assert [task.succeeded for task in tasks[:2]] == [True, True]
    tasks[2].result()
    assert turns.tolist() == [3, 2, 3, 1]


def test_a_burst_of_work_wakes_every_sleeping_thread():
    pool, all_awake = Pool(8), threading.Barrier(8, timeout=20)
    for _ in range(20):
        tasks = [pool.submit(all_awake.wait) for _ in range(8)]
        assert sorted(task.result() for task in tasks) == list(range(8))
    pool.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has SCHED_BATCH")
def test_only_the_workers_are_scheduled_as_batch_work():
    pool, ours = Pool(1), os.sched_getscheduler(0)
    theirs = pool.submit(lambda: os.sched_getscheduler(0)).result()
    assert theirs == (os.SCHED_BATCH if ours == os.SCHED_OTHER else ours)
    assert os.sched_getscheduler(0) == ours
    pool.close()


@pytest.mark.parametrize("taken_back", [[1], [2], [3], [3, 2], [1, 2, 3]])
def test_an_errand_runs_once_and_never_waits_for_other_work(taken_back):
    pool, turns, busy, go_on = Pool(1), np.zeros(5, np.int64), threading.Event(), threading.Event()
    pool.submit(lambda: (busy.set(), go_on.wait()))
    busy.wait()
    errands = {place: Errand(_program(turns, place)) for place in (1, 2, 3)}
    for errand in errands.values():
        errand.task = pool.submit_program(errand.program, None)
    for place in taken_back:
        errands[place].finish()
    assert turns[0] == len(taken_back)
    last = pool.submit_program(_program(turns, 4), turns)
    go_on.set()
    last.result()
    for errand in errands.values():
        errand.finish()
    order = list(dict.fromkeys([*taken_back, 1, 2, 3, 4]))
    assert turns.tolist() == [4, *(order.index(place) + 1 for place in (1, 2, 3, 4))]
    assert not pool._queue.posted


@Kernel
def _wait_at_gate(has_come: Address, is_open: Address) -> None:
    atomic_store(has_come, 1)
    while not atomic_load(is_open):
        call("usleep", (1000,))


def test_closing_waits_for_a_running_program_and_cancels_the_others(monkeypatch):
    pool, turns, (has_come, is_open) = Pool(1), np.zeros(3, np.int64), np.zeros((2, 1), np.int64)
    program, close = Program(), pool._queue.close
    program.add(Meter.READ, _wait_at_gate, has_come, is_open)
    program.add(Meter.READ, _note_turn, turns, 1, 50_000)
    running, queued = (pool.submit_program(x, turns) for x in (program, _program(turns, 2)))
    while not has_come[0]:
        time.sleep(0.001)
    monkeypatch.setattr(pool._queue, "close", lambda: (close(), is_open.fill(1)))
    pool.close()
    assert (running.succeeded, queued.succeeded) == (True, False)
    with pytest.raises(StokerError, match="cancelled"):
        queued.result()
    assert turns.tolist() == [1, 1, 0]


def test_closing_cancels_programs_that_a_thread_still_starting_would_find(monkeypatch):
    """Their memory is freed on closing, so no thread may look at them afterwards."""
    pool, turns, late = Pool(1), np.zeros(2, np.int64), []
    monkeypatch.setattr(threading.Thread, "start", lambda thread: late.append(thread))
    task = pool.submit_program(_program(turns, 1), turns)
    pool.close()
    with pytest.raises(StokerError, match="cancelled"):
        task.result()
    late[0].run()
    assert not turns.any()


@pytest.mark.usefixtures("no_earlier_garbage")
def test_threads_end_though_closing_was_interrupted(monkeypatch):
    def interrupt(queue):
        raise KeyboardInterrupt

    pool = Pool(1)
    worker = pool.submit(threading.current_thread).result()
    with monkeypatch.context() as patch:
        patch.setattr(WorkQueue, "close", interrupt)
        with pytest.raises(KeyboardInterrupt):
            pool.close()
    del pool
    worker.join(5)
    assert not worker.is_alive()
