"""Remote objects, which must stay as they were when they were first seen."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import numpy as np

from stoker.errors import DataError, StokerError
from stoker.fields import Array
from stoker.io.failures import ChangedError, MissingError
from stoker.io.objects import ABSENT, WHOLE, Fetched, Objects, Traffic
from stoker.io.remote import threads
from stoker.io.remote.client import Client, RefusedError, Reply, Status
from stoker.io.remote.merging import Span, merge
from stoker.io.remote.stores import require_no_fork
from stoker.native.records import address

_UNSEEN = 0
_OBJECTS_CHECKED = 16


class RemoteObjects(Objects):
    """The objects at `keys`, each after a common `prefix`.

    `versions` has those that a listing gave. Any other object gets its version, or ABSENT, when
    it is first asked for.
    """

    def __init__(
        self, client: Client, prefix: str, keys: Sequence[str], versions: Array | None = None
    ) -> None:
        self.client, self._prefix, self.keys = client, prefix, keys
        self._versions = np.zeros(len(keys), np.int64) if versions is None else versions

    def __len__(self) -> int:
        return len(self.keys)

    def name(self, number: int) -> str:
        return f"{self.client.name}/{self._key(number)}"

    def read(self, number: int, offset: int, size: int) -> bytes:
        data = self._get(number, offset, offset + size, Traffic()) if size else b""
        if data is None:
            raise MissingError(f"{self.name(number)} does not exist")
        return bytes(data)

    def read_end(self, number: int, size: int) -> tuple[bytes, int] | None:
        """The last `size` bytes of an object, and its whole size. None if it is absent."""
        reply = self._ask(number, size, Traffic(), bool)
        return reply and (bytes(reply.data), reply.status.size)

    def fetch(self, extents: Array) -> Future[Fetched]:
        require_no_fork()
        spans = merge(extents)
        arrivals = _Arrivals(extents, len(spans))
        for span in spans:
            threads.submit(functools.partial(self._fetch_span, span, arrivals))
        return arrivals.future

    def start_check(self) -> list[Future[None]]:
        seen = np.flatnonzero(self._versions > _UNSEEN)
        some = seen[:: len(seen) // _OBJECTS_CHECKED + 1].tolist()
        return [threads.in_background(functools.partial(self._check, number)) for number in some]

    def _check(self, number: int) -> None:
        try:
            status = self.client.head(self._key(number), retries=False)
        except RefusedError:  # What is held of an object that is gone or out of reach is good.
            return
        self._require_version(number, status)

    def _fetch_span(self, span: Span, arrivals: "_Arrivals") -> None:
        traffic, is_cancelled = Traffic(), arrivals.future.cancelled
        if is_cancelled():
            return
        outcome: memoryview | DataError | None
        try:
            outcome = self._get(span.number, span.start, span.end, traffic, is_cancelled)
            if span.end != WHOLE and (outcome is None or len(outcome) < span.end - span.start):
                cause = "does not exist" if outcome is None else f"ends before byte {span.end:,}"
                outcome = DataError(f"{self.name(span.number)} {cause}")
        except Exception as error:  # A new one has no traceback, which would hold on to memory.
            outcome = DataError(str(error) if isinstance(error, StokerError) else repr(error))
        arrivals.add(span, outcome, traffic)

    def _get(
        self,
        number: int,
        start: int,
        end: int,
        traffic: Traffic,
        is_cancelled: Callable[[], bool] = bool,
    ) -> memoryview | None:
        if start == end:
            return memoryview(b"")
        reply = self._ask(number, None if end == WHOLE else (start, end), traffic, is_cancelled)
        return reply and reply.data

    def _ask(
        self,
        number: int,
        span: tuple[int, int] | int | None,
        traffic: Traffic,
        is_cancelled: Callable[[], bool],
    ) -> Reply | None:
        """None if the object is absent, and has never been seen."""
        if self._versions[number] == ABSENT:
            return None
        try:
            reply = self.client.get(self._key(number), span, traffic, is_cancelled)
        except RefusedError as error:
            if error.refusal.status == 416:  # It may have been replaced by a shorter one.
                self._check(number)
            if not error.refusal.is_absent:
                raise
            if self._versions[number] > _UNSEEN:
                raise DataError(f"{self.name(number)} was deleted after opening") from None
            self._versions[number] = ABSENT
            return None
        self._require_version(number, reply.status)
        return reply

    def _require_version(self, number: int, status: Status) -> None:
        if self._versions[number] == _UNSEEN:
            self._versions[number] = status.version
        elif self._versions[number] != status.version:
            raise ChangedError(
                f"{self.name(number)} was replaced after opening; make the source again"
            )

    def _key(self, number: int) -> str:
        return self._prefix + self.keys[number]


class _Arrivals:
    """Collects the answers to the requests of one fetch, and completes its future."""

    def __init__(self, extents: Array, requests: int) -> None:
        self.future: Future[Fetched] = Future()
        self._offsets, self._left, self._lock = extents["offset"], requests, threading.Lock()
        self._memory: list[Array] = []
        self._errors: dict[int, DataError] = {}
        addresses, sizes = np.zeros(len(extents), np.int64), extents["size"].copy()
        self._fetched = Fetched(addresses, sizes, self._memory, self._errors, Traffic())
        if not requests:
            self.future.set_result(self._fetched)

    def add(self, span: Span, outcome: memoryview | DataError | None, traffic: Traffic) -> None:
        fetched, where = self._fetched, span.extents if len(span.extents) > 1 else span.extents[0]
        with self._lock:
            if isinstance(outcome, DataError):
                self._errors.update(dict.fromkeys(span.extents, outcome))
            elif outcome is None:
                fetched.sizes[where] = ABSENT
            else:
                self._memory.append(data := np.frombuffer(outcome or b"\0", np.uint8))
                fetched.addresses[where] = address(data) + self._offsets[where] - span.start
                if span.end == WHOLE:
                    fetched.sizes[where] = len(outcome)
            fetched.traffic.add(traffic)
            self._left -= 1
            is_last = not self._left
        if is_last and self.future.set_running_or_notify_cancel():
            self.future.set_result(fetched)
