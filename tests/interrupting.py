"""A Ctrl-C at an exact place."""

import contextlib
import inspect
import itertools
import sys


@contextlib.contextmanager
def interrupt_at(moment, modules=("stoker.",)):
    """Raise KeyboardInterrupt in the `moment`th place at which Python would look for a signal.

    Only places in `modules` count. The list that it gives is empty until the interrupt is sent.
    """
    places, sent = itertools.count(), []

    def watch(frame, event, argument):
        is_watched = frame.f_globals.get("__name__", "").startswith(modules)
        # A generator that is being closed starts inside its `finally`, without looking.
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        is_place = event == "c_return" or (event == "call" and not is_generator)
        if is_watched and is_place and next(places) == moment:
            sent.append(True)
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        yield sent
    finally:
        sys.setprofile(None)
