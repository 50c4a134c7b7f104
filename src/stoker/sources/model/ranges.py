"""Runs of rows, as arrays."""

from typing import NamedTuple

import numpy as np

from stoker.fields import Array


class Ranges(NamedTuple):
    """Runs of rows. Run `i` goes from row `first[i]` up to, but not including, `end[i]`."""

    first: Array
    end: Array

    def merged(self, gap: int) -> "Ranges":
        """The same rows as sorted, disjoint runs, with gaps of up to `gap` rows filled in."""
        first, end = self
        if (first[1:] < first[:-1]).any():
            order = first.argsort(kind="stable")
            first, end = first[order], end[order]
        reach = np.maximum.accumulate(end)
        apart = first[1:] > reach[:-1] + gap
        return Ranges(first[np.append(True, apart)], reach[np.append(apart, True)])

    def touches(self, others: "Ranges") -> Array:
        """Which runs share a row with `others`, which are sorted, disjoint and end no sooner."""
        shares: Array = others.first[others.end.searchsorted(self.first, side="right")] < self.end
        return shares

    def cut_at(self, starts: Array) -> tuple["Ranges", Array]:
        """The runs cut wherever one of `starts` falls, and the number of pieces of each run."""
        low = starts.searchsorted(self.first, side="right") - 1
        counts = starts.searchsorted(self.end) - low
        piece = low.repeat(counts) + ramps(counts)
        first = np.maximum(self.first.repeat(counts), starts[piece])
        return Ranges(first, np.minimum(self.end.repeat(counts), starts[piece + 1])), counts


def ramps(counts: Array) -> Array:
    """`arange(n)` for each n in `counts`, joined."""
    ends = counts.cumsum()
    joined: Array = np.arange(ends[-1]) - (ends - counts).repeat(counts)
    return joined
