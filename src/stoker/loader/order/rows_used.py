"""Which stored rows a subset of samples needs, found in one pass over what may be a billion."""

from collections.abc import Iterator, Sequence

import numpy as np

from stoker.fields import Array
from stoker.loader.order.costs import gap_rows
from stoker.sources.model.columns import Column
from stoker.sources.model.positions import Positions
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.samples import Samples, id_type
from stoker.sources.model.spans import RowSpan

_AT_ONCE = 1 << 20


def rows_used(samples: Samples, spans: Sequence[RowSpan]) -> dict[Column, Ranges]:
    """For each column of the spans: sorted runs, with the gaps filled that are cheaper to hold."""
    pieces: dict[Column, list[Ranges]] = {span.column: [] for span in spans}
    gaps = {column: gap_rows(column) for column in pieces}
    plain = [x for x in spans if not samples.has_limits and _follows_the_table(x.column)]
    others = [span for span in spans if span not in plain]
    for rows in _sorted_rows(samples, int(plain[0].column.starts[-1])) if plain else ():
        steps = np.diff(rows)
        for column, offset, count, _ in plain:
            lasts = np.flatnonzero(steps > count + gaps[column])
            first, last = rows[np.append(0, lasts + 1)], rows[np.append(lasts, -1)]
            run = Ranges(first + np.int64(offset), last + np.int64(offset + count))
            pieces[column].append(run)
    for ids in samples.scan_ids() if others else ():
        positions = Positions.of(samples, ids)
        for span in others:
            pieces[span.column].append(span.stored_rows(positions).merged(gaps[span.column]))
    return {
        column: Ranges(*map(np.concatenate, zip(*pieces.pop(column), strict=True))).merged(gap)
        for column, gap in gaps.items()
    }


def _follows_the_table(column: Column) -> bool:
    return column.offsets is None and column.row_map is None


def _sorted_rows(samples: Samples, row_count: int) -> Iterator[Array]:
    """Those at which the samples start, many at a time."""
    if samples.ascending:
        yield from (rows for _, rows in samples.scan())
        return
    every: Array = np.empty(len(samples), id_type(row_count))
    for first, rows in samples.scan():
        every[first : first + len(rows)] = rows
    every.sort()
    yield from (every[first : first + _AT_ONCE] for first in range(0, len(every), _AT_ONCE))
