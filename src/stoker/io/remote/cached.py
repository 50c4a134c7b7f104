"""Divides a fetch between what the disk cache holds and what must be asked for."""

from collections.abc import Mapping

import numpy as np

from stoker.fields import Array
from stoker.io.cache.holding import Holding
from stoker.io.objects import WHOLE
from stoker.io.remote.merging import Span, merge


def divide(
    extents: Array, spans: list[Span], holdings: Mapping[int, Holding], gap: int
) -> tuple[list[Span], list[Span]]:
    """The spans that are held, and those to request. `holdings` goes by the objects' numbers.

    Which extents share a span differs from fetch to fetch, so each extent counts alone.
    """
    held, missing, leftovers = list[Span](), list[Span](), list[int]()
    for span in spans:
        holding = holdings.get(span.number)
        if holding and holding.covers(span.start, holding.size if span.end == WHOLE else span.end):
            held.append(span)
        elif not holding or span.end == WHOLE:
            missing.append(span)
        else:
            runs: list[Span] = []
            for index, (_, start, size) in zip(
                span.extents, extents[span.extents].tolist(), strict=True
            ):
                if not holding.covers(start, start + size):
                    leftovers.append(index)
                elif runs and holding.covers(runs[-1].start, start + size):
                    runs[-1].extents.append(index)
                    runs[-1] = runs[-1]._replace(end=max(runs[-1].end, start + size))
                else:
                    runs.append(Span(span.number, start, start + size, [index]))
            held += runs
    for span in merge(extents[np.array(leftovers, np.int64)], gap):
        missing.append(span._replace(extents=[leftovers[x] for x in span.extents]))
    return held, missing
