"""What a view needs of each column, for every sample."""

import math
from typing import NamedTuple

from stoker.sources.model.storage import Column
from stoker.sources.model.view import View

# Taps that are further apart than this many row groups are read apart, skipping the rows between.
_WIDEST_GAP = 2


class Strand(NamedTuple):
    """`span` rows of a column, from `offset` rows after the sample's first."""

    column: Column
    offset: int
    span: int
    patch: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        """The most that one of the rows, or its patch, takes as it is stored."""
        column = self.column
        if not self.patch:
            return int(column.row_bytes.max())
        elements = column.shapes[:, -len(self.patch) :].prod(axis=1)
        return int((column.row_bytes // elements).max()) * math.prod(self.patch)

    def covers(self, column: Column, offset: int) -> bool:
        return column is self.column and self.offset <= offset < self.offset + self.span


def strands_of(view: View) -> list[Strand]:
    """Each stored row is in one strand, however many fields use it. Objects are read apart."""
    needs: dict[tuple[Column, bool], list[tuple[int, int]]] = {}
    for layout in view.layouts.values():
        for tap in () if layout.dtype.hasobject or view.store.read else layout.taps():
            ranges = needs.setdefault((tap.member.column, layout.patched), [])
            ranges.append((tap.offset, tap.offset + tap.rows))
    strands = []
    for (column, patched), ranges in needs.items():
        gap = _WIDEST_GAP * column.parts[0].group_rows
        joined = [list(min(ranges))]
        for first, end in sorted(ranges):
            if first > joined[-1][1] + gap:
                joined.append([first, end])
            joined[-1][1] = max(joined[-1][1], end)
        patch = view.patch if patched else ()
        strands += [Strand(column, first, end - first, patch) for first, end in joined]
    return strands
