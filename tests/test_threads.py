"""Wherever a Ctrl-C comes in a wait, it arrives as itself, and other threads can go on."""

import contextlib
import gc
import itertools
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from stoker import threads
from stoker.io.remote import threads as requests
from stoker.prefetch.pool import Pool
from stoker.threads import Condition, DaemonThread, Future, ThreadEvent
from tests.interrupting import interrupt_at

WATCHED = ("stoker.", "threading", "concurrent.futures")


def ends(work):
    """Whether another thread gets through `work`."""
    ended = []
    thread = threading.Thread(target=lambda: ended.append(work()), daemon=True)
    thread.start()
    thread.join(30)
    return bool(ended)


def condition():
    threads.NAP_SECONDS = threads._LONG_NAP_SECONDS = 0.001
    changed = Condition()

    def wait():
        with changed:
            changed.wait_for(iter([False, False, True]).__next__)

    return wait, wait


def event():
    happened = ThreadEvent()
    return lambda: happened.wait(0.002), happened.set


def future():
    answer = Future()

    def wait():
        answer.add_done_callback(id)
        with contextlib.suppress(TimeoutError):
            answer.result(0.01)
        answer.cancel()

    return wait, answer.cancel


def cancelling():
    threads._LONG_NAP_SECONDS = 0.05
    answer = Future()
    waiter = threading.Thread(target=answer.wait, daemon=True)
    waiter.start()
    while not answer._condition._waiters:
        time.sleep(0.001)
    return answer.cancel, lambda: (answer.cancel(), waiter.join())


def thread():
    new = DaemonThread(int, "new")
    return new.start, lambda: new._started.wait(0)


def pool():
    workers = Pool(1)

    def go_on():
        served_by = {workers.submit(threading.get_ident).result() for _ in range(5)}
        workers.close()
        assert len(served_by) == 1

    return lambda: workers.submit(int).result(), go_on


def request():
    requests._IDLE_SECONDS = 0.001
    requests.submit = requests._RequestThreads().submit

    def ask():
        requests.in_background(int).result()

    def ask_twice():
        ask()
        time.sleep(0.01)  # So that the threads have mostly ended.
        ask()

    return ask, ask_twice


def interrupt_everywhere(make):
    gc.disable()  # Python would drop an interrupt that comes in a finaliser.
    for moment in itertools.count():
        wait, go_on = make()
        try:
            with interrupt_at(moment, WATCHED) as sent:
                wait()
        except KeyboardInterrupt:
            assert ends(go_on), moment
        else:
            assert not sent and ends(go_on), moment
            break
    return moment


@pytest.mark.parametrize("make", [condition, event, future, cancelling, thread, pool, request])
def test_an_interrupt_arrives_as_itself_and_blocks_no_other_thread(make):
    # Python lists a thread for ever if its start was interrupted, which other tests would see.
    command = [sys.executable, "-m", __name__, make.__name__]
    assert int(subprocess.check_output(command, cwd=Path(__file__).parents[1])) > 5


def test_requests_are_served_once_the_system_allows_a_thread_again(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(requests, "submit", requests._RequestThreads().submit)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="can't start"):
        patch.setattr(DaemonThread, "start", refuse)
        requests.in_background(int)
    assert requests.in_background(int).result(30) == 0


if __name__ == "__main__":
    print(interrupt_everywhere(globals()[sys.argv[1]]))
