"""The samples that an epoch has yet to deliver, before they are put in any order."""

import numpy as np

from stoker.fields import Array
from stoker.loader.order.epoch import Epoch
from stoker.loader.order.row_groups import RowGroups, only_undelivered
from stoker.loader.order.visits import Visits
from stoker.native.hashing import sample_keys
from stoker.sources.model.view import View

_AT_ONCE = 1 << 20


class Roster:
    """Numbers what is left of an epoch from 0 to `count`: by row group, if `groups` is set.

    An epoch has `total` tickets. Each holds the sample of that id, unless `view` has a draw. If it
    was begun elsewhere, only the tickets that are marked in `undelivered` are left.
    """

    def __init__(
        self,
        epoch: Epoch,
        groups: RowGroups | None,
        total: int,
        undelivered: Array | None,
        view: View | None,
    ) -> None:
        self._epoch, self._drawn, self._visits = epoch, None, None
        if view and view.draw is not None:
            self._drawn = view.draw.of_epoch(epoch.seed, epoch.number)
            if groups:
                self._visits = Visits(view, groups, self._drawn, total, epoch.shuffle)
                groups = self._visits.groups
        self.count, self._order = total, None
        if undelivered is not None:
            self.count = int(np.count_nonzero(undelivered))
            if groups:
                groups = only_undelivered(groups, self._by_visit(undelivered))
            else:
                self._order = np.flatnonzero(undelivered)
        self.groups = groups
        if groups:
            self._order = groups.order

    def tickets(self, numbers: Array) -> Array:
        numbers = numbers if self._order is None else self._order[numbers]
        return self._visits.tickets(numbers) if self._visits else numbers

    def ids(self, tickets: Array) -> Array:
        return self._drawn.ids(tickets) if self._drawn else tickets

    def keys(self, tickets: Array) -> Array:
        """A sample that is drawn twice has two tickets, and so other random draws each time."""
        return sample_keys(self._epoch.seed, self._epoch.number, tickets)

    def _by_visit(self, marks: Array) -> Array:
        if not (visits := self._visits):
            return marks
        ends = ((x, min(x + _AT_ONCE, len(marks))) for x in range(0, len(marks), _AT_ONCE))
        return np.concatenate([marks[visits.tickets(np.arange(*pair))] for pair in ends])
