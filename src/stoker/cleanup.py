"""Lets go of things promptly, without losing a Ctrl-C that comes meanwhile."""

import _thread
import contextlib
import gc
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable, Generator, Iterator
from types import FrameType


class LaterInterrupt:
    """A Ctrl-C that is sent again when the function that holds this object ends.

    Python drops an exception that is raised while an object is being freed.
    """

    # No Python runs here, or the interrupt would be raised, and dropped, at once.
    __del__ = staticmethod(_thread.interrupt_main)


class _Watch(weakref.ref[object]):
    """A weak reference that can be a key even if its object, such as an array, cannot."""

    __hash__ = object.__hash__


_waiting: dict[_Watch, Generator[None, None, None]] = {}


def when_collected(owner: object, release: Callable[[], None]) -> None:
    """Call `release` once `owner` is gone, but not at exit. After a Ctrl-C it is called again.

    `weakref.finalize` would drop a Ctrl-C that is pending as its Python code starts. A generator
    that is being closed is already inside its `try`.
    """
    waiter = _release_on_closing(release)
    next(waiter)
    _waiting[_Watch(owner, _waiting.pop)] = waiter


def _release_on_closing(
    release: Callable[[], None], is_exiting: Callable[[], bool] = sys.is_finalizing
) -> Generator[None, None, None]:
    try:
        yield
    except GeneratorExit:
        try:
            if not is_exiting():
                release()
        except KeyboardInterrupt:
            release()
            _interrupt = LaterInterrupt()


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def clear_own_frames(error: BaseException | None) -> None:
    """Drop the variables of Stoker's finished calls that `error` and its causes refer to.

    They hold data and open files, often in a cycle with the error. The traceback still prints,
    and a user's own frames can still be inspected.
    """
    errors: set[int] = set()
    frames: set[FrameType] = set()
    while error is not None and id(error) not in errors:
        errors.add(id(error))
        passed = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        frames.update(passed[1:])
        # Each frame holds its callers too. Clearing a paused generator would close it.
        callers = (caller for frame in passed for caller, _ in traceback.walk_stack(frame))
        frames.update(x for x in callers if not x.f_code.co_flags & inspect.CO_GENERATOR)
        error = error.__cause__ or error.__context__
    for frame in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "stoker":
            with contextlib.suppress(RuntimeError):  # It is still running.
                frame.clear()
