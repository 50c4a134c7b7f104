"""Wherever a Ctrl-C comes in a wait, it arrives as itself, and other threads can go on."""

import contextlib
import itertools
import sys
import threading
import time

import pytest

from stoker.io.remote import threads as requests
from stoker.prefetch.pool import Pool
from stoker.threads import Condition, Event, Future, Thread

pytestmark = pytest.mark.usefixtures("no_gc_callbacks")

WATCHED = ("stoker.", "threading", "concurrent.futures")


@contextlib.contextmanager
def interrupt_at(moment):
    """Raise KeyboardInterrupt in the `moment`th place at which Python would look for a signal."""
    places, sent = itertools.count(), []

    def watch(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith(WATCHED):
            return
        # A `with` statement does not look between taking its lock and entering its block.
        is_place = event == "call" or (event == "c_return" and argument.__name__ != "__enter__")
        if is_place and next(places) == moment:
            sent.append(True)
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        yield sent
    finally:
        sys.setprofile(None)


def ends(work):
    """Whether another thread gets through `work`."""
    ended = []
    thread = threading.Thread(target=lambda: ended.append(work()), daemon=True)
    thread.start()
    thread.join(30)
    return bool(ended)


def condition():
    changed = Condition()

    def wait():
        with changed:
            changed.wait_for(bool, 0.002)

    return wait, wait


def event():
    happened = Event()
    return lambda: happened.wait(0.002), happened.set


def future():
    answer = Future()

    def wait():
        answer.add_done_callback(id)
        with contextlib.suppress(TimeoutError):
            answer.result(0.002)
        answer.cancel()

    return wait, answer.cancel


def thread():
    ran = threading.Semaphore(0)
    new = Thread(ran.release, "new")

    def finish():
        while new in threading.enumerate() and new.ident:
            time.sleep(0.001)

    return new.start, finish


def pool():
    workers = Pool(2)
    return lambda: workers.submit(int).result(), workers.close


@pytest.mark.parametrize("make", [condition, event, future, thread, pool])
def test_an_interrupt_arrives_as_itself_and_leaves_no_lock_held(make):
    for moment in itertools.count():
        wait, go_on = make()
        try:
            with interrupt_at(moment) as sent:
                wait()
        except KeyboardInterrupt:
            assert ends(go_on)
        else:
            assert not sent and ends(go_on)
            break
    assert moment > 5


def test_requests_are_served_after_an_interrupt_in_one_that_starts_a_thread(monkeypatch):
    monkeypatch.setattr(requests, "_IDLE_SECONDS", 0.001)
    for moment in itertools.count():
        new = requests._RequestThreads()
        monkeypatch.setattr(requests, "submit", new.submit)
        with contextlib.suppress(KeyboardInterrupt), interrupt_at(moment) as sent:
            requests.in_background(int).result()
            assert not sent
        for _ in range(2):  # The second comes when the threads of the first have ended.
            assert requests.in_background(int).result(30) == 0
            time.sleep(0.005)
        new._unfinished = 0  # An interrupt may count work that never came, which keeps a thread.
        if not sent:
            break
    assert moment > 5


def test_requests_are_served_once_the_system_allows_a_thread_again(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(requests, "submit", requests._RequestThreads().submit)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="can't start"):
        patch.setattr(Thread, "start", refuse)
        requests.in_background(int)
    assert requests.in_background(int).result(30) == 0
