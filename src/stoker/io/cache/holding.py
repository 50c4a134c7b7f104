"""Which ranges of an object some entries hold between them."""

import bisect
from collections.abc import Collection, Iterator

from stoker.io.cache.entries import CacheEntry


class Holding:
    """Entries of one version of one object. Of several versions, it takes the first entry's."""

    def __init__(self, entries: Collection[CacheEntry]) -> None:
        first = next(iter(entries))
        self.version, self.size = first.version, first.size
        self.entries: list[CacheEntry] = []  # Both their starts and their ends rise.
        self._runs: list[int] = []  # For each, where the gapless run that it is in starts.
        for entry in sorted(entries, key=lambda x: (x.start, -x.end)):
            reach = self.entries[-1].end if self.entries else -1
            if (entry.version, entry.size) == (self.version, self.size) and entry.end > reach:
                self._runs.append(self._runs[-1] if entry.start <= reach else entry.start)
                self.entries.append(entry)
        self._ends = [x.end for x in self.entries]

    def covers(self, start: int, end: int) -> bool:
        last = bisect.bisect_left(self._ends, end)
        return last < len(self._ends) and self._runs[last] <= start <= end

    def pieces(self, start: int, end: int) -> Iterator[tuple[CacheEntry, int, int]]:
        """A range that it covers, as ranges of single entries."""
        while start < end:
            entry = self.entries[bisect.bisect_right(self._ends, start)]
            yield entry, start, min(end, entry.end)
            start = entry.end
