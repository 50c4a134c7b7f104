"""The row groups of an epoch that streams a draw.

Only groups with a drawn sample are read. One that is drawn from far more than the others enters
the window several times, each a visit with some of its samples. That spreads them over the epoch.
"""

import numpy as np

from stoker.fields import Array
from stoker.loader.order import constants
from stoker.loader.order.costs import cost_of_one_sample, counted_spans
from stoker.loader.order.row_groups import RowGroups
from stoker.sources.model.drawn import Drawn
from stoker.sources.model.ranges import ramps
from stoker.sources.model.spans import stored_row_bytes
from stoker.sources.model.view import View

# A group gets a visit for each time that it holds so many times its share of the draw. All further
# visits together then decode at most half as much again.
CROWDED = 2
# Or so many times its own samples, lest all of a sample's repeats come close together.
REPEATED = 4


class Visits:
    """Numbers the `total` tickets of a draw by visit. `groups` has the visits, so numbered."""

    def __init__(
        self, view: View, groups: RowGroups, drawn: Drawn, total: int, shuffle: bool
    ) -> None:
        self._by_group, bounds = _sort_by_group(groups, drawn, total)
        used = np.flatnonzero(np.diff(bounds))
        counts, own, costs = np.diff(bounds)[used], np.diff(groups.bounds)[used], groups.costs[used]
        alone, repeat = _costs_of_a_sample(view)
        visits = -(-counts // (own + (groups.block_bytes - costs) // repeat))
        if shuffle:
            per_byte = min(
                CROWDED * total / int(costs.sum()),
                REPEATED * len(view.samples) / int(groups.costs.sum()),
            )
            visits = np.maximum(visits, counts // np.ceil(per_byte * costs).astype(np.int64))

        # From here on, arrays have an entry for each visit.
        group, turn = np.arange(len(used)).repeat(visits), ramps(visits)
        sizes = (counts[group] + visits[group] - 1 - turn) // visits[group]
        together = costs[group] + np.maximum(sizes - own[group], 0) * repeat
        self.groups = groups._replace(
            order=None,
            bounds=np.append(0, sizes.cumsum()),
            costs=np.minimum(together, sizes * alone),
        )
        # A group's visits take its samples in turns, so that each gets some of a sample's repeats.
        self._takes_turns = shuffle and len(group) > len(used)
        self._firsts, self._steps = bounds[used][group] + turn, visits[group]

    def tickets(self, numbers: Array) -> Array:
        if self._takes_turns:
            visit = self.groups.bounds.searchsorted(numbers, side="right") - 1
            within = numbers - self.groups.bounds[visit]
            numbers = self._firsts[visit] + within * self._steps[visit]
        return numbers if self._by_group is None else self._by_group[numbers]


def _sort_by_group(groups: RowGroups, drawn: Drawn, total: int) -> tuple[Array | None, Array]:
    """The tickets by group, or None if they are so already, and where each group starts."""
    if groups.order is None:
        return None, drawn.tickets_before(groups.bounds)
    group_of = np.empty_like(groups.order)
    group_of[groups.order] = np.arange(len(groups.costs)).repeat(np.diff(groups.bounds))
    group_of = group_of[drawn.ids(np.arange(total))]
    counts = np.bincount(group_of, minlength=len(groups.costs))
    return group_of.argsort(kind="stable"), np.append(0, counts.cumsum())


def _costs_of_a_sample(view: View) -> tuple[int, int]:
    """The most alone in a block, and as a repeat, which shares its rows but has its own patch."""
    alone = repeat = constants.SAMPLE_OVERHEAD
    for span in counted_spans(view):
        if span.column.needs_whole_group:
            cost = cost_of_one_sample(span)
            if offsets := span.column.offsets:  # Weights may favour the longest rows.
                longest = max(int(np.diff(x).max(initial=0)) for x in offsets)
                cost += span.row_count * longest * stored_row_bytes(span)
            alone, repeat = alone + cost, repeat + cost * bool(span.patch)
    return alone, repeat
