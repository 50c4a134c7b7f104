"""Gets the stored bytes of chunks that are not local, before their loads are queued."""

import threading

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.fetch import Fetch
from stoker.io.objects import EXTENT
from stoker.native.records import Record, address, entry_addresses, entry_indices
from stoker.sources.model.ranges import ramps
from stoker.sources.reading.chunks import find_extents
from stoker.sources.reading.column_info import ColumnInfo
from stoker.sources.reading.structs import READY

_ON_ITS_WAY = -1  # As a load's `fetched`.


class ChunkFetcher:
    """The fetches of one buffer. It holds each one's bytes until all its loads are done.

    `load_lists` is the array into which the regions' `loads` point.
    """

    def __init__(self, info: ColumnInfo, regions: Record, loads: Record, load_lists: Array) -> None:
        self._info, self._regions, self._loads, self._lists = info, regions, loads, load_lists
        self._objects = [part.objects[0] for part in info.column.parts]
        # Each fetch with the numbers of its loads.
        self._pending: dict[Fetch, Array] = {}
        self._arrived: dict[Fetch, Array] = {}
        self._errors: dict[int, DataError] = {}
        self._lock = threading.Lock()

    def start(self, regions: Array) -> None:
        """Ask for whatever the regions still lack, and return at once."""
        records, loads = self._loads, self._loads_of(regions)
        with self._lock:
            for fetch, its_loads in list(self._arrived.items()):
                if (records["state"][its_loads] == READY).all():
                    del self._arrived[fetch]
            parts = entry_indices(self._info.records, records["part"][loads])
            extents = np.zeros(len(loads), EXTENT)
            find_extents(len(loads), entry_addresses(records, loads), extents)
            wanted = (records["fetched"][loads] == 0) & (extents["size"] > 0)
            wanted &= self._info.records["files"][parts] == 0
            if wanted.any():
                self._pending[Fetch(self._objects, parts[wanted], extents[wanted])] = loads[wanted]
                records["fetched"][loads[wanted]] = _ON_ITS_WAY

    def is_done(self) -> bool:
        """Whether `wait` would return at once."""
        with self._lock:
            return all(fetch.done() for fetch in self._pending)

    def wait(self, regions: Array) -> None:
        """Return once each load of the regions has its bytes, or has failed to get them."""
        loads = self._loads_of(regions)
        with self._lock:
            needed = [fetch for fetch, its in self._pending.items() if np.isin(its, loads).any()]
        for fetch in needed:
            addresses, _, _, errors, _ = fetch.result()
            with self._lock:
                if (its_loads := self._pending.pop(fetch, None)) is not None:
                    self._errors |= {int(its_loads[k]): error for k, error in errors.items()}
                    self._loads["fetched"][its_loads] = addresses
                    self._arrived[fetch] = its_loads[addresses != 0]

    def error(self, region: int) -> DataError | None:
        loads = self._loads_of(np.array([region])).tolist()
        return next((self._errors[load] for load in loads if load in self._errors), None)

    def _loads_of(self, regions: Array) -> Array:
        counts = self._regions["load_count"][regions]
        if not counts.any():
            return np.zeros(0, np.int64)
        firsts = (self._regions["loads"][regions] - address(self._lists)) // self._lists.itemsize
        listed = self._lists[firsts.repeat(counts) + ramps(counts)]
        return np.unique(entry_indices(self._loads, listed))
