"""The order of samples, computed from position. Stored checkpoints replay it unchanged."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.hashing import make_key, permute, sample_keys
from stoker.sources.reading.groups import Groups
from stoker.sources.reading.shelves import ramps


class Luck(NamedTuple):
    """What an epoch's randomness derives from."""

    seed: int
    epoch: int
    shuffle: bool

    def permute(self, values: Array, size: int, *purpose: int | str) -> Array:
        if self.shuffle:
            permute(values, size, make_key(self.seed, self.epoch, *purpose))
        return values

    def keys(self, ids: Array) -> Array:
        return sample_keys(self.seed, self.epoch, ids)


class Cohort(NamedTuple):
    """Row groups that enter and leave the window together."""

    order: "WindowOrder"
    number: int

    def samples(self) -> tuple[Array, Array]:
        """The ids and keys, by slot."""
        ids = self.order.cohort_ids(self.number)
        return ids, self.order.luck.keys(ids)


@dataclass(slots=True)
class Draw:
    """Samples in order. If they are streamed, each is at `slots` of `cohorts[cohort_of]`."""

    ids: Array
    keys: Array
    cohorts: Sequence[Cohort] = ()
    cohort_of: Array | None = None
    slots: Array | None = None
    upcoming: Cohort | None = None

    @classmethod
    def joined(cls, draws: Sequence["Draw"]) -> "Draw":
        if len(draws) == 1:
            return draws[0]
        ids, keys = np.concatenate([x.ids for x in draws]), np.concatenate([x.keys for x in draws])
        cohorts = list(dict.fromkeys(cohort for draw in draws for cohort in draw.cohorts))
        if not cohorts:
            return cls(ids, keys)
        places = [np.array([cohorts.index(c) for c in x.cohorts])[x.cohort_of] for x in draws]
        slots = np.concatenate([x.slots for x in draws])
        return cls(ids, keys, cohorts, np.concatenate(places), slots, draws[-1].upcoming)


class Order(abc.ABC):
    @abc.abstractmethod
    def take(self, positions: Array) -> Draw:
        """The samples at `positions`, which never fall, and may be overwritten."""


class FullOrder(Order):
    """Any sample may follow any other. Without `ids`, they are range(`count`)."""

    def __init__(self, luck: Luck, count: int, ids: Array | None) -> None:
        self._luck, self._count, self._ids = luck, count, ids

    def take(self, positions: Array) -> Draw:
        ids = self._luck.permute(positions, self._count, "samples", self._count)
        ids = ids if self._ids is None else self._ids[ids]
        return Draw(ids, self._luck.keys(ids))


class _Stretch(NamedTuple):
    number: int
    ids: Array
    keys: Array
    cohort_of: Array
    slots: Array


class WindowOrder(Order):
    """Samples `first` to `end` of the row groups, shuffled and joined, mixed in a sliding window.

    The groups are cut into cohorts that fit one step of the window. The order is a series of
    stretches, each a shuffle of an even part of every cohort then in the window. From one stretch
    to the next, one cohort leaves and one enters.
    """

    def __init__(self, luck: Luck, groups: Groups, first: int, end: int) -> None:
        self.luck, self._groups, self._first = luck, groups, first
        total = len(groups.costs)
        drawn = luck.permute(np.arange(total), total, "groups", int(groups.bounds[-1]))
        sizes = np.diff(groups.bounds)[drawn]
        starts = sizes.cumsum() - sizes
        low, high = starts.clip(first, end), (starts + sizes).clip(first, end)
        ours = high > low
        self._starts = (groups.bounds[drawn] + low - starts)[ours]
        self._sizes = (high - low)[ours]
        self._cuts = _cut_into_cohorts(groups.costs[drawn[ours]], groups.cohort_bytes)
        self._cohort_sizes = np.add.reduceat(self._sizes, self._cuts[:-1])

        count = len(self._cohort_sizes)
        self._width = width = min(groups.cohorts - 1, count) if luck.shuffle else 1
        # The window starts and ends half full, lest a cohort be drawn far faster than the rest.
        lead = 0 if width == count else width // 2
        last = count - width + 2 * lead
        self._leaves = np.minimum(np.arange(count) + lead, last)
        self._enters = np.maximum(np.arange(count) + lead - width + 1, 0)
        self._ends = self._stretch_ends(last + 1)
        self._stretch: _Stretch | None = None
        self._members: dict[int, tuple[Array, Array]] = {}

    def cohort_ids(self, number: int) -> Array:
        chosen = slice(*self._cuts[number : number + 2])
        places: Array = self._starts[chosen].repeat(self._sizes[chosen]) + ramps(
            self._sizes[chosen]
        )
        return places if self._groups.order is None else self._groups.order[places]

    def take(self, positions: Array) -> Draw:
        draws = []
        while len(positions):
            number = int(self._ends.searchsorted(positions[0], side="right"))
            stretch, live = self._mix(number), self._live(number)
            inside = positions.searchsorted(self._ends[number])
            at = positions[:inside] - (self._ends[number] - len(stretch.ids))
            cohorts = [Cohort(self, cohort) for cohort in live]
            upcoming = Cohort(self, live.stop) if live.stop < len(self._enters) else None
            ids, keys, cohort_of, slots = (values[at] for values in stretch[1:])
            draws.append(Draw(ids, keys, cohorts, cohort_of, slots, upcoming))
            positions = positions[inside:]
        return Draw.joined(draws)

    def _live(self, stretch: int) -> range:
        first = self._leaves.searchsorted(stretch)
        return range(first, self._enters.searchsorted(stretch, side="right"))

    def _drawn(self, cohorts: int | slice, stretches: int | Array) -> Array:
        """How many samples of a cohort its first so many stretches hold."""
        life = self._leaves[cohorts] - self._enters[cohorts] + 1
        counts: Array = self._cohort_sizes[cohorts] * np.minimum(stretches, life) // life
        return counts

    def _stretch_ends(self, count: int) -> Array:
        sizes, everyone = np.zeros(count + self._width, np.int64), slice(None)
        for age in range(self._width):
            parts = self._drawn(everyone, age + 1) - self._drawn(everyone, age)
            np.add.at(sizes, self._enters + age, parts)
        return sizes[:count].cumsum()

    def _mix(self, number: int) -> _Stretch:
        if self._stretch and self._stretch.number == number:
            return self._stretch
        live = self._live(number)
        self._members = {c: self._members.get(c) or Cohort(self, c).samples() for c in live}
        parts = []
        for place, (cohort, (ids, keys)) in enumerate(self._members.items()):
            age = number - self._enters[cohort]
            slots = np.arange(*self._drawn(cohort, np.array([age, age + 1])))
            self.luck.permute(slots, len(ids), "cohort", self._first, cohort)
            parts.append((ids[slots], keys[slots], np.full(len(slots), place), slots))
        size = sum(len(part[0]) for part in parts)
        mixed = self.luck.permute(np.arange(size), size, "stretch", self._first, number)
        self._stretch = _Stretch(
            number, *(np.concatenate(x)[mixed] for x in zip(*parts, strict=True))
        )
        return self._stretch


def _cut_into_cohorts(costs: Array, cohort_bytes: int) -> Array:
    spent, cuts = np.concatenate([[0], costs.cumsum()]), [0]
    while cuts[-1] < len(costs):
        cuts.append(int(spent.searchsorted(spent[cuts[-1]] + cohort_bytes, side="right")) - 1)
    return np.array(cuts)
