"""Values kept by key within a byte budget."""

import collections
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


@dataclass
class _Held(Generic[Value]):
    """A cached value, its size, and how many users have it pinned."""

    value: Value
    nbytes: int
    pins: int = 0


class Cache(Generic[Key, Value]):
    """Values by key, within a budget of bytes.

    It evicts the least recently pinned value that is not pinned now, and never waits for room.
    `make` and `on_evict` run under the cache's lock. To load on a worker, cache its task.
    """

    def __init__(self, budget: int, on_evict: Callable[[Key, Value], None] | None = None) -> None:
        self.budget = budget
        self.nbytes = 0
        self._on_evict = on_evict
        self._entries: collections.OrderedDict[Key, _Held[Value]] = collections.OrderedDict()
        self._pinned_bytes = 0
        self._lock = threading.RLock()

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def pin(
        self, key: Key, nbytes: int, make: Callable[[], Value], *, overdraw: bool = False
    ) -> Value | None:
        """The value for `key`, made if it is absent, and kept until a matching `unpin`.

        None if pinned values leave no room for it, unless it may `overdraw` the budget.
        """
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                if self._pinned_bytes + nbytes > self.budget and not overdraw:
                    return None
                self._shrink_to(self.budget - nbytes)
                entry = self._entries[key] = _Held(make(), nbytes)
                self.nbytes += nbytes
            self._entries.move_to_end(key)
            self._pinned_bytes += 0 if entry.pins else entry.nbytes
            entry.pins += 1
            return entry.value

    def get(self, key: Key, nbytes: int, make: Callable[[], Value]) -> Value:
        """The value for `key`, made if it is absent, even beyond the budget. It is not pinned."""
        value = self.pin(key, nbytes, make, overdraw=True)
        self.unpin(key)
        assert value is not None
        return value

    def unpin(self, key: Key) -> None:
        with self._lock:
            entry = self._entries[key]
            entry.pins -= 1
            self._pinned_bytes -= 0 if entry.pins else entry.nbytes

    def clear(self) -> None:
        """Evict everything that is not pinned."""
        with self._lock:
            self._shrink_to(-1)

    def _shrink_to(self, nbytes: int) -> None:
        while self.nbytes > nbytes:
            unpinned = (key for key, entry in self._entries.items() if not entry.pins)
            key = next(unpinned, None)
            if key is None:
                return
            # If writing back fails, the value stays.
            if self._on_evict:
                self._on_evict(key, self._entries[key].value)
            self.nbytes -= self._entries.pop(key).nbytes
