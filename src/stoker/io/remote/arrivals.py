"""Collects the answers to the requests of one fetch."""

import threading

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.objects import ABSENT, WHOLE, Fetched, Traffic
from stoker.io.remote.merging import Span
from stoker.native.records import address
from stoker.threads import Future


class Arrivals:
    """It completes its future when each extent has come, failed or proved absent."""

    def __init__(self, extents: Array) -> None:
        self.future: Future[Fetched] = Future()
        self.extents, self._left, self._lock = extents.copy(), len(extents), threading.Lock()
        addresses, sizes = np.zeros(len(extents), np.int64), extents["size"].copy()
        # Single words are several times as quick to reach through a memoryview as through NumPy.
        self._addresses, self._sizes = addresses.data, sizes.data
        self._offsets: list[int] = extents["offset"].tolist()
        self._memory: list[Array] = []
        self._errors: dict[int, DataError] = {}
        self._fetched = Fetched(addresses, sizes, self._memory, self._errors, Traffic())
        if not self._left:
            self.future.set_result(self._fetched)

    def add(self, span: Span, outcome: memoryview | DataError | None, traffic: Traffic) -> None:
        with self._lock:
            if isinstance(outcome, DataError):
                self._errors.update(dict.fromkeys(span.extents, outcome))
            elif outcome is None:
                for index in span.extents:
                    self._sizes[index] = ABSENT
            else:
                self._memory.append(data := np.frombuffer(outcome or b"\0", np.uint8))
                start = address(data) - span.start
                for index in span.extents:
                    self._addresses[index] = start + self._offsets[index]
                    if span.end == WHOLE:
                        self._sizes[index] = len(outcome)
            self._fetched.traffic.add(traffic)
            self._left -= len(span.extents)
            is_last = not self._left
        if is_last and self.future.set_running_or_notify_cancel():
            self.future.set_result(self._fetched)
