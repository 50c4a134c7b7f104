"""One rank's batches from a cursor on, several to a lot."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.loader.order.cursor import Cursor
from stoker.loader.order.deal import Deal
from stoker.loader.order.orders import Draw, Luck
from stoker.loader.order.terms import LOOP, Terms
from stoker.sources.model.view import View
from stoker.sources.reading.groups import Groups, plan_groups
from stoker.sources.reading.residency import plan_residency


class Lot(NamedTuple):
    """Consecutive batches of the given `sizes`. Samples from `real` on are padding."""

    draw: Draw
    sizes: list[int]
    real: int


@dataclass(frozen=True)
class Schedule:
    """`groups` are those of the cursor's own terms."""

    view: View
    groups: Groups | None
    seed: int
    shuffle: bool
    rank: int

    def lots(self, cursor: Cursor, batches: int) -> Iterator[Lot]:
        """Lots of up to so many batches. Later moves of `cursor` do not change them."""
        start = replace(cursor)
        return (self._endless if start.terms.last == LOOP else self._one_epoch)(start, batches)

    def _one_epoch(self, cursor: Cursor, batches: int) -> Iterator[Lot]:
        if cursor.finished:
            return
        terms, count, rank = cursor.terms, cursor.count, self.rank
        terms.require_no_empty_batch(count)
        deal, steps, size = self._deal_rest(cursor), terms.length(count), terms.batch_size
        share = terms.share(count, rank)
        for first in range(cursor.progress, steps, batches):
            end = min(first + batches, steps)
            if end < steps - 1:
                draw = deal.draw(rank, first * size, end * size)
                yield Lot(draw, [size] * (end - first), len(draw.ids))
            elif terms.last == "pad":
                # Padding repeats a real sample, so that any transform and any model can take it.
                positions = np.arange(first * size, end * size).clip(max=max(share - 1, 0))
                real = min(max(share - first * size, 0), len(positions))
                draw = deal.take(rank if share else 0, positions).draw(0, len(positions))
                yield Lot(draw, [size] * (end - first), real)
            else:
                cuts = [terms.delivered(count, rank, step) for step in range(first, end + 1)]
                draw = deal.draw(rank, cuts[0], cuts[-1])
                yield Lot(draw, np.diff(cuts).tolist(), len(draw.ids))

    def _endless(self, cursor: Cursor, batches: int) -> Iterator[Lot]:
        terms, samples = cursor.terms, batches * cursor.terms.batch_size
        later = (self._deal(epoch, terms, None) for epoch in itertools.count(cursor.epoch + 1))
        deal = self._deal_rest(cursor) if cursor.count else next(later)
        # This rank's next place in the running count, from the start of the current deal.
        place = cursor.progress + self.rank
        while True:
            draws, wanted = [], samples
            while wanted:
                while place >= deal.count:
                    place, deal = place - deal.count, next(later)
                first, rank = divmod(place, terms.world_size)
                count = min(wanted, terms.share(deal.count, rank) - first)
                draws.append(deal.draw(rank, first, first + count))
                place, wanted = place + count * terms.world_size, wanted - count
            yield Lot(Draw.joined(draws), [terms.batch_size] * batches, samples)

    def _deal_rest(self, cursor: Cursor) -> Deal:
        """Replays the epoch's earlier segments on ids alone."""
        undelivered = None
        for terms, progress in cursor.past:
            groups = None
            if terms.window:
                residency = plan_residency(self.view, terms.window)
                groups = plan_groups(self.view, residency, terms.batch_size, self.shuffle)
            luck = Luck(self.seed, cursor.epoch, self.shuffle)
            deal = Deal(luck, terms, groups, cursor.total, undelivered)
            undelivered = np.ones(cursor.total, bool) if undelivered is None else undelivered
            deal.strike_delivered(undelivered, progress)
        return self._deal(cursor.epoch, cursor.terms, undelivered)

    def _deal(self, epoch: int, terms: Terms, undelivered: Array | None) -> Deal:
        luck = Luck(self.seed, epoch, self.shuffle)
        return Deal(luck, terms, self.groups, len(self.view.samples), undelivered)
