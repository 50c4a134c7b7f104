"""Remote objects, which must stay as they were when they were first seen."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from stoker.errors import DataError, StokerError, warn_once
from stoker.fields import Array
from stoker.io.cache.entries import CacheEntry
from stoker.io.cache.folder import NO_END, object_id
from stoker.io.cache.holding import Holding
from stoker.io.cache.ledger import ANY_VERSION, Lookup
from stoker.io.failures import ChangedError, MissingError
from stoker.io.objects import ABSENT, WHOLE, Fetched, Objects, Traffic
from stoker.io.remote import threads
from stoker.io.remote.arrivals import Arrivals
from stoker.io.remote.cached import divide
from stoker.io.remote.client import ByteRange, Client, RefusedError, Reply, Status, tells_content
from stoker.io.remote.forks import require_no_fork
from stoker.io.remote.merging import Span, merge
from stoker.threads import Future, Lock

_UNSEEN = ANY_VERSION
_OBJECTS_CHECKED = 16
# Enough threads read from the cache to keep a disk busy, without one for each span.
_MOST_READERS, _READER_BYTES, _SMALL_READ = 16, 2 << 20, 128 << 10
# Of two first answers with different versions, one must fail.
_first_seeing = Lock()


class RemoteObjects(Objects):
    """The objects at `keys`, each after a common `prefix`.

    `versions` has those that a listing gave. Any other object gets its version, or ABSENT, when
    it is first asked for. All bytes pass through the client's cache, if it has one.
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
        return bytes(self.reply(number, offset, size).data) if size else b""

    def reply(self, number: int, offset: int, size: int) -> Reply:
        """What `read` gives for a size other than 0, with the object's status."""
        end = WHOLE if size == WHOLE else offset + size
        if holding := self._find([Span(number, offset, end, [])]).get(number):
            last = holding.size if end == WHOLE else min(end, holding.size)
            if data := self._recall(number, holding, offset, last, Traffic()):
                return Reply(Status(self._key(number), holding.size, holding.version), offset, data)
        if reply := self._ask(number, None if end == WHOLE else (offset, end), Traffic(), bool):
            return reply
        raise MissingError(f"{self.name(number)} does not exist")

    def read_end(self, number: int, size: int) -> tuple[bytes, int] | None:
        """The last `size` bytes of an object, and its whole size. None if it is absent."""
        if holding := self._find([Span(number, 0, WHOLE, [])], touches=False).get(number):
            start = max(holding.size - size, 0)
            if data := self._recall(number, holding, start, holding.size, Traffic()):
                self._find([Span(number, start, holding.size, [])])
                return bytes(data), holding.size
        reply = self._ask(number, size, Traffic(), bool)
        return reply and (bytes(reply.data), reply.status.size)

    def fetch(self, extents: Array, gap: int = 0) -> Future[Fetched]:
        require_no_fork()
        arrivals = Arrivals(extents)
        if self.client.cache:
            threads.submit(functools.partial(self._fetch_through_cache, arrivals, gap))
        else:
            self._request(merge(extents, gap), arrivals)
        return arrivals.future

    def check(self) -> int:
        require_no_fork()
        return 0

    def identity(self) -> object:
        versions = self._versions.copy()
        if not all(x == ABSENT or tells_content(x) for x in versions.tolist()):
            return None
        first = self._prefix + next(iter(self.keys), "")
        return self.client.origin.identity(first), self.keys, versions

    def start_check(self) -> list[Future[None]]:
        seen = np.flatnonzero(self._versions > _UNSEEN)
        some = seen[:: len(seen) // _OBJECTS_CHECKED + 1].tolist()
        return [threads.in_background(functools.partial(self._check, number)) for number in some]

    def _check(self, number: int) -> None:
        try:
            status = self.client.head(self._key(number), is_cancelled=lambda: True)
        except RefusedError:  # What is held of an object that is gone or out of reach is good.
            return
        self.require_status(number, status)

    def _request(self, spans: list[Span], arrivals: Arrivals) -> None:
        for span in spans:
            threads.submit(functools.partial(self._fetch_span, span, arrivals, Traffic()))

    def _fetch_span(self, span: Span, arrivals: Arrivals, traffic: Traffic) -> None:
        if (is_cancelled := arrivals.future.cancelled)():
            return
        number, start, end, _ = span
        outcome: memoryview | DataError | None = memoryview(b"")
        try:
            if start != end:
                reply = self._ask(
                    number, None if end == WHOLE else (start, end), traffic, is_cancelled
                )
                outcome = reply and reply.data
        except BaseException as error:
            outcome = _detached(error)
        if isinstance(outcome, memoryview) and len(outcome) < end - start:
            ends = {x: sum(arrivals.extents[x].tolist()[1:]) for x in span.extents}
            for index in (x for x in span.extents if ends[x] > start + len(outcome)):
                short = DataError(f"{self.name(number)} ends before byte {ends.pop(index):,}")
                arrivals.add(span._replace(extents=[index]), short, traffic)
                traffic = Traffic()
            span = span._replace(extents=list(ends))
        if span.extents:
            arrivals.add(span, outcome, traffic)

    def _fetch_through_cache(self, arrivals: Arrivals, gap: int) -> None:
        if arrivals.future.cancelled():
            return
        spans = merge(arrivals.extents, gap)
        try:
            holdings = self._find(spans)
            held, missing = divide(arrivals.extents, spans, holdings, gap)
        except Exception as error:
            for span in spans:
                arrivals.add(span, _detached(error), Traffic())
            return
        self._request(missing, arrivals)
        # An unseen object is checked with the server: once, and beside all the others.
        unseen = {x.number for x in held if self._versions[x.number] == _UNSEEN}
        by_object = itertools.groupby((x for x in held if x.number in unseen), lambda x: x.number)
        shares = [list(share) for _, share in by_object]
        others = [x for x in held if x.number not in unseen]
        readers = sum(max(x.end - x.start, _SMALL_READ) for x in others) // _READER_BYTES + 1
        readers = min(readers, len(others), _MOST_READERS)
        shares += [others[k::readers] for k in range(readers)]
        for share in shares:
            threads.submit(functools.partial(self._recall_spans, share, holdings, arrivals))

    def _recall_spans(
        self, spans: list[Span], holdings: dict[int, Holding], arrivals: Arrivals
    ) -> None:
        failures: dict[int, DataError] = {}
        for span in spans:
            if arrivals.future.cancelled():
                return
            number, holding, traffic, data = span.number, holdings[span.number], Traffic(), None
            end = holding.size if span.end == WHOLE else span.end
            try:
                if number not in failures:
                    data = self._recall(
                        number, holding, span.start, end, traffic, arrivals.future.cancelled
                    )
            except BaseException as error:
                failures[number] = _detached(error)
            if data is None and number not in failures:
                threads.submit(functools.partial(self._fetch_span, span, arrivals, traffic))
            else:
                arrivals.add(span, failures.get(number, data), traffic)

    def _find(self, spans: list[Span], touches: bool = True) -> dict[int, Holding]:
        """What the cache has in those spans, by object. An unseen object's may be out of date."""
        if not (cache := self.client.cache):
            return {}
        names = {number: self._cache_name(number) for number in {x.number for x in spans}}
        wanted = [
            Lookup(names[x], start, NO_END if end == WHOLE else end, int(self._versions[x]))
            for x, start, end, _ in spans
        ]
        entries: dict[int, list[CacheEntry]] = {}
        for span, found in zip(spans, cache.find(wanted, touches=touches), strict=True):
            entries.setdefault(span.number, []).extend(found)
        return {number: Holding(found) for number, found in entries.items() if found}

    def _recall(
        self,
        number: int,
        holding: Holding,
        start: int,
        end: int,
        traffic: Traffic,
        is_cancelled: Callable[[], bool] = bool,
    ) -> memoryview | None:
        """A range from the cache, or None unless it has that of the object's own version."""
        if not (cache := self.client.cache) or start == end or not holding.covers(start, end):
            return None
        if self._versions[number] == _UNSEEN:
            try:
                status = self.client.head(self._key(number), traffic, is_cancelled)
            except RefusedError as error:
                if not error.refusal.is_absent:  # That is believed only of the GET that follows.
                    raise
            else:
                self.require_status(number, status)
            if self._versions[number] != holding.version:
                cache.discard(holding.entries)
        if self._versions[number] != holding.version:
            return None
        return cache.read(holding, start, end)

    def _ask(
        self,
        number: int,
        span: ByteRange,
        traffic: Traffic,
        is_cancelled: Callable[[], bool],
    ) -> Reply | None:
        """None if the object is absent, and has never been seen."""
        if self._versions[number] == ABSENT:
            return None
        try:
            reply = self.client.get(self._key(number), span, traffic, is_cancelled)
        except RefusedError as error:
            if not error.refusal.is_absent:
                raise
            if self._versions[number] > _UNSEEN:
                raise DataError(f"{self.name(number)} was deleted after opening") from None
            self.admit(None)
            self._versions[number] = ABSENT
            return None
        self.admit(reply)
        self.require_status(number, reply.status)
        self._keep(number, reply)
        return reply

    def _keep(self, number: int, reply: Reply) -> None:
        if not (cache := self.client.cache):
            return
        _, size, version = reply.status
        if tells_content(version):
            cache.keep(self._cache_name(number), version, size, reply.start, reply.data)
        else:
            warn_once(
                f"{self.client.name} gives neither ETags nor times, by which a changed file could "
                "be told, so its files are not cached"
            )

    def require_status(self, number: int, status: Status) -> None:
        """Every answer passes here, so a subclass can ask more of it than the same version."""
        with _first_seeing:
            if self._versions[number] == _UNSEEN:
                self._versions[number] = status.version
        if self._versions[number] != status.version:
            raise ChangedError(
                f"{self.name(number)} was replaced after opening; make the source again"
            )

    def admit(self, reply: Reply | None) -> None:
        """A subclass can refuse an answer here, or an absence, before it is remembered."""

    def _key(self, number: int) -> str:
        return self._prefix + self.keys[number]

    def _cache_name(self, number: int) -> str:
        return object_id(self.client.origin.identity(self._key(number)))


def _detached(error: BaseException) -> DataError:
    """The same failure without its traceback, which would hold on to memory."""
    kind = ChangedError if isinstance(error, ChangedError) else DataError
    return kind(str(error) if isinstance(error, StokerError) else repr(error))
