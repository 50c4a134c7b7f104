"""Lets several threads call the simulator, as they may call CUDA."""

import contextlib
import gc
import threading

_calling = threading.Lock()  # Held for each call, except while that waits.
_working = threading.Lock()  # Held by the one thread that takes the streams' steps.
_calls_in_progress = 0
_was_collecting = False


@contextlib.contextmanager
def one_call():
    """No garbage is collected meanwhile, since a finaliser could call CUDA again."""
    global _calls_in_progress, _was_collecting
    with _calling:
        if not _calls_in_progress:
            _was_collecting = gc.isenabled()
            gc.disable()
        _calls_in_progress += 1
        try:
            yield
        finally:
            _calls_in_progress -= 1
            if not _calls_in_progress and _was_collecting:
                gc.enable()


def wait_for(mark):
    """Do the work before `mark`. Other threads may make calls meanwhile."""
    if mark.reached:
        return
    _calling.release()
    try:
        with _working:
            mark.approach(may_work=True)
    finally:
        _calling.acquire()


def is_done(mark):
    """Whether no work is left before `mark`. Asking does none of it."""
    if _working.acquire(blocking=False):
        try:
            mark.approach(may_work=False)
        finally:
            _working.release()
    return mark.reached
