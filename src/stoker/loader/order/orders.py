"""The order of samples, computed from position. Stored checkpoints replay it unchanged."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.hashing import make_key, permute, sample_keys


class Luck(NamedTuple):
    """What an epoch's randomness derives from."""

    seed: int
    epoch: int
    shuffle: bool

    def key(self, *purpose: int | str) -> int:
        return make_key(self.seed, self.epoch, *purpose)

    def permute(self, values: Array, size: int, *purpose: int | str) -> Array:
        return permute(values, size, self.key(*purpose)) if self.shuffle else values

    def keys(self, ids: Array) -> Array:
        return sample_keys(self.seed, self.epoch, ids)


@dataclass(frozen=True, eq=False)
class Intake:
    """The row groups of several cohorts, whose reading is planned at once."""

    luck: Luck
    firsts: Array  # Of each group, as an index into `order`.
    sizes: Array
    order: Array | None
    cohort_sizes: list[int]

    def samples(self) -> tuple[Array, Array]:
        """The ids and keys, cohort after cohort."""
        ends = self.sizes.cumsum()
        places = np.arange(ends[-1]) + (self.firsts + self.sizes - ends).repeat(self.sizes)
        ids = places if self.order is None else self.order[places]
        return ids, self.luck.keys(ids)


class Cohort(NamedTuple):
    """Row groups that enter and leave the window together. A sample's slot is its place in them."""

    intake: Intake
    place: int


@dataclass(slots=True)
class Draw:
    """Samples in order. Streamed ones are placed in `cohorts` as in a reader's `Request`."""

    ids: Array
    keys: Array
    cohorts: Sequence[Cohort] = ()
    cohort_of: Array | None = None
    slots: Array | None = None
    first_cohort: int = 0
    upcoming: Sequence[Cohort] = ()

    @classmethod
    def joined(cls, draws: Sequence["Draw"]) -> "Draw":
        if len(draws) == 1:
            return draws[0]
        ids, keys = np.concatenate([x.ids for x in draws]), np.concatenate([x.keys for x in draws])
        cohorts = list(dict.fromkeys(cohort for draw in draws for cohort in draw.cohorts))
        if not cohorts:
            return cls(ids, keys)
        places = [
            np.take([cohorts.index(c) for c in x.cohorts], np.asarray(x.cohort_of) - x.first_cohort)
            for x in draws
        ]
        slots = np.concatenate([x.slots for x in draws])
        return cls(ids, keys, cohorts, np.concatenate(places), slots, 0, draws[-1].upcoming)


class Block:
    """The samples at many positions, worked out at once and drawn a few at a time."""

    def __init__(self, ids: Array, keys: Array) -> None:
        self.ids, self.keys = ids, keys

    def draw(self, first: int, end: int) -> Draw:
        return Draw(self.ids[first:end], self.keys[first:end])


class Order(abc.ABC):
    @abc.abstractmethod
    def take(self, positions: Array) -> Block:
        """The samples at `positions`, which never fall, and may be overwritten."""


class FullOrder(Order):
    """Any sample may follow any other. Without `ids`, they are range(`count`)."""

    def __init__(self, luck: Luck, count: int, ids: Array | None) -> None:
        self._luck, self._count, self._ids = luck, count, ids

    def take(self, positions: Array) -> Block:
        ids = self._luck.permute(positions, self._count, "samples", self._count)
        ids = ids if self._ids is None else self._ids[ids]
        return Block(ids, self._luck.keys(ids))
