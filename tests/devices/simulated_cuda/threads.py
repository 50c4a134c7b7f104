"""Lets several threads call the simulator, as they may call CUDA."""

import gc
import threading

_calling = threading.Lock()  # Held for each call, except while that waits.
_working = threading.Lock()  # Held by the one thread that takes the streams' steps.


class _OneCall:
    """No garbage is collected in this `with` block, since a finaliser could call CUDA again."""

    in_progress = 0
    was_collecting = False

    def __enter__(self):
        _calling.acquire()
        if not self.in_progress:
            self.was_collecting = gc.isenabled()
            gc.disable()
        self.in_progress += 1

    def __exit__(self, kind, error, traceback):
        self.in_progress -= 1
        if not self.in_progress and self.was_collecting:
            gc.enable()
        _calling.release()


one_call = _OneCall()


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
