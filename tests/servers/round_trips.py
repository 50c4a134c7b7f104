"""Counts the round trips that follow each other, however busy the machine is."""

import contextlib
import threading
from pathlib import Path

_LOOKS = 4
# A process that never rests gets its answers after so many looks.
_MOST_LOOKS = 200


class RoundTrips:
    """Holds all requests until no more come, and then answers them together, as one round trip.

    No more come once this process has had nothing to do for `quiet_seconds`.
    """

    def __init__(self, quiet_seconds):
        self.sizes = []  # The requests in each.
        self._pause, self._held = quiet_seconds / _LOOKS, 0
        self._released = threading.Condition()

    @property
    def count(self):
        return len(self.sizes)

    def hold(self):
        with self._released:
            self._held += 1
            trip, place, looks, quiet_looks = self.count, self._held, 0, 0
            while not self._released.wait_for(lambda: self.count > trip, self._pause):
                if place < self._held:  # The latest request keeps the watch.
                    self._released.wait_for(lambda: self.count > trip)
                    return
                looks, quiet_looks = looks + 1, 0 if _others_work() else quiet_looks + 1
                if quiet_looks == _LOOKS or looks == _MOST_LOOKS:
                    self.sizes.append(place)
                    self._held = 0
                    self._released.notify_all()


def _others_work():
    """Whether another thread runs, or waits for a processor or a disk. Only Linux tells."""
    for status in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError, IndexError):
            is_other = int(status.parent.name) != threading.get_native_id()
            if is_other and status.read_text().rpartition(") ")[2][0] in "RD":
                return True
    return False
