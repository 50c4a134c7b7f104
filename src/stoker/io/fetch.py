"""A few megabytes on their way from objects that are not local, as kernels see them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.objects import WHOLE, Fetched, Objects, Traffic
from stoker.native.compile import Kernel
from stoker.native.memory import atomic_store, member_address, record
from stoker.native.records import Record, struct
from stoker.threads import NAP_SECONDS, Future

FETCH = struct(
    "has_arrived",
    "addresses",  # Then those of its `Fetched`, and its traffic.
    "sizes",
    "bytes",
    "requests",
    "retries",
    "uses",  # A word for each extent that says what is to be done with it, or 0 if nothing is.
    "count",  # Of the uses. It is 1 if there are none.
    "claimed",  # How many of them threads have begun.
    "unfinished",  # Once this is 0, the bytes are no longer under way.
    "signal",  # If not 0, the address of a word that is then to be set.
)

# What a request takes beside its bytes.
_REQUEST_BYTES = 4096


class Fetch:
    """Extents of one set of objects that arrive, and are let go of, together.

    `on_arrival` is called on the thread that gets the last of them, before any kernel sees them.
    """

    def __init__(
        self,
        objects: Objects,
        extents: Array,
        nbytes: int,
        on_arrival: Callable[[Fetched], None],
        uses: Array | None = None,
        gap: int = 0,
    ) -> None:
        self.nbytes, self._gap = nbytes, gap
        self._objects, self._extents, self._on_arrival = objects, extents, on_arrival
        self._future: Future[Fetched] | None = None
        self._memory: object = None
        count = 1 if uses is None else len(uses)
        self.record = Record(FETCH, uses=0 if uses is None else uses, count=count, unfinished=count)

    @property
    def has_arrived(self) -> bool:
        return bool(self.record.get("has_arrived"))

    @property
    def is_finished(self) -> bool:
        return not self.record.get("unfinished")

    def start(self) -> None:
        self._request().add_done_callback(self._arrive)  # type: ignore[arg-type]

    def cancel(self) -> None:
        if future := self._future:
            future.cancel()

    def release(self) -> None:
        """Let go of the bytes of a fetch that is finished."""
        self._memory = None

    def _request(self) -> Future[Fetched]:
        try:
            future = self._objects.fetch(self._extents, self._gap)
        except Exception as error:  # Whoever waits for the bytes must hear of it.
            future, nothing = Future(), np.zeros(len(self._extents), np.int64)
            errors = dict.fromkeys(range(len(nothing)), DataError(str(error)))
            future.set_result(Fetched(nothing, nothing, None, errors, Traffic()))
        self._future = future
        return future

    def _arrive(self, future: Future[Fetched]) -> None:
        self._future = None
        if not future.cancelled():
            fetched = future.result()
            self._on_arrival(fetched)
            self._memory = fetched.memory
            self.record.set(
                addresses=fetched.addresses, sizes=fetched.sizes, **vars(fetched.traffic)
            )
            _publish(self.record)


def fetch_now(fetches: Sequence[Fetch], stopping: Array) -> None:
    """Get all the bytes at once, and wait for them unless the word `stopping` is set."""
    try:
        futures = [fetch._request() for fetch in fetches]
        for future in reversed(futures):  # Once the last has come, most others have too.
            while not future.done():
                if stopping[0]:
                    return
                future.wait(NAP_SECONDS)
        for fetch, future in zip(fetches, futures, strict=True):
            fetch._arrive(future)
    finally:
        for fetch in fetches:
            fetch.cancel()


def as_they_arrive(fetches: Iterable[Fetch], most_bytes: int) -> Iterator[list[Fetch]]:
    """The unfinished ones, a few at a time. The list is empty while none of them has arrived."""
    waiting = list(fetches)
    while waiting := [x for x in waiting if not x.is_finished]:
        arrived, room = [], most_bytes
        for fetch in waiting:
            if room > 0 and fetch.has_arrived:
                arrived.append(fetch)
                room -= fetch.nbytes
        waiting = [x for x in waiting if x not in arrived]
        yield arrived


def divide(
    owners: Array, extents: Array, whole_sizes: Array | int, most_bytes: int, gap: int = 0
) -> Iterator[tuple[Array, int]]:
    """The indices of the extents of each fetch, and about how many bytes that takes.

    A fetch has extents of one owner that lie near each other. `whole_sizes` stand in for WHOLE.
    Gaps of up to `gap` bytes count too, since they will be read over.
    """
    order = np.lexsort((extents["offset"], extents["object"], owners))
    sizes = np.where(extents["size"] == WHOLE, whole_sizes, extents["size"])[order]
    is_new_owner = np.diff(owners[order], prepend=-1) != 0
    is_new_object = is_new_owner | (np.diff(extents["object"][order], prepend=-1) != 0)
    # With the objects laid end to end, bytes that several extents share are counted once.
    starts = extents["offset"][order]
    starts = starts + is_new_object.cumsum() * int((starts + sizes).max())
    reach = np.maximum.accumulate(starts + sizes)
    before = np.append(0, reach[:-1])
    is_joined = (starts - before <= gap) & ~is_new_object
    added = reach - np.where(is_joined, before, starts) + is_new_object * _REQUEST_BYTES
    total = added.cumsum()
    firsts = np.flatnonzero(is_new_owner | (np.diff(total // most_bytes, prepend=0) != 0))
    yield from zip(
        np.split(order, firsts[1:]), np.add.reduceat(added, firsts).tolist(), strict=True
    )


@Kernel
def _publish(fetch_at: int) -> None:
    atomic_store(member_address(record(fetch_at, FETCH), "has_arrived"), 1)
