"""Joins extents that lie near each other into requests."""

import itertools
from typing import NamedTuple

from stoker.fields import Array
from stoker.io.objects import WHOLE

# Larger requests gain nothing, and several at once come sooner.
_MOST_BYTES = 8 << 20
# Reading over a gap beats another request, up to a page plus this part of the next extent.
_PAGE, _GAP_SHARE = 4096, 16


class Span(NamedTuple):
    """The bytes of one request. `end` is WHOLE for all of an object whose size is unknown."""

    number: int
    start: int
    end: int
    extents: list[int]  # The indices of those that it holds.


def merge(extents: Array, gap: int = 0) -> list[Span]:
    """Requests that together hold all the extents, which may overlap and come in any order.

    Gaps of up to `gap` bytes are read over, however small the extents are.
    """
    spans: list[Span] = []
    # NumPy would let go of the GIL to sort them, and might then wait 5 ms to get it back.
    for (number, offset, size), index in sorted(zip(extents.tolist(), itertools.count())):
        end = WHOLE if size == WHOLE else offset + size
        last = spans[-1] if spans and spans[-1].number == number else None
        if last and _belongs(last, offset, end, gap):
            last.extents.append(index)
            spans[-1] = Span(number, last.start, max(end, last.end), last.extents)
        else:
            spans.append(Span(number, offset, end, [index]))
    return spans


def _belongs(span: Span, start: int, end: int, gap: int) -> bool:
    if WHOLE in (span.end, end):
        return span.end == end
    is_near = start - span.end <= max(_PAGE + (end - start) // _GAP_SHARE, gap)
    mostly_overlaps = end - span.end < span.end - start
    return mostly_overlaps or (is_near and end - span.start <= _MOST_BYTES)
