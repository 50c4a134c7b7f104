"""One epoch's draw. Its samples fill numbered slots, by rising id, with a slot for each repeat."""

import abc
from collections.abc import Callable, Sequence

import numpy as np

from stoker.fields import Array


class Drawn(abc.ABC):
    """The samples of one epoch. Both methods take and give int64."""

    @abc.abstractmethod
    def ids(self, slots: Array) -> Array:
        """The sample in each slot."""

    @abc.abstractmethod
    def slots_before(self, ids: Array) -> Array:
        """How many slots hold a lower id. An id may be the one after the last."""


class Repeated(Drawn):
    """Every sample so many times."""

    def __init__(self, times: int) -> None:
        self._times = times

    def ids(self, slots: Array) -> Array:
        return slots // self._times

    def slots_before(self, ids: Array) -> Array:
        return ids * self._times


class Listed(Drawn):
    """The id in each slot, held in any type of integer."""

    def __init__(self, ids: Array) -> None:
        self._ids = ids

    def ids(self, slots: Array) -> Array:
        return self._ids[slots].astype(np.int64, copy=False)

    def slots_before(self, ids: Array) -> Array:
        # Searching for a wider type would convert the whole list.
        return self._ids.searchsorted(ids.astype(self._ids.dtype, copy=False))


class Counted(Drawn):
    """Each sample's first slot and then their number, which is less to hold if most repeat."""

    def __init__(self, firsts: Array) -> None:
        self._firsts = firsts

    def ids(self, slots: Array) -> Array:
        return self._firsts.searchsorted(slots, side="right") - 1

    def slots_before(self, ids: Array) -> Array:
        slots: Array = self._firsts[ids]
        return slots


class Children(Drawn):
    """All the children of each drawn sample, which has `each` of them."""

    def __init__(self, parents: Drawn, each: int, count: int) -> None:
        self._parents, self._each, self._count = parents, each, count

    def ids(self, slots: Array) -> Array:
        parents = self._parents.ids(slots // self._each)
        first, times = self._slots_of(parents)
        ids: Array = parents * self._each + (slots - first) // times
        return ids

    def slots_before(self, ids: Array) -> Array:
        parents, child = np.divmod(ids, self._each)
        first, times = self._slots_of(parents)
        slots: Array = first + child * times
        return slots

    def _slots_of(self, parents: Array) -> tuple[Array, Array]:
        """The first slot of each one's children, and how often it was drawn."""
        first = self._parents.slots_before(parents)
        end = self._parents.slots_before(np.minimum(parents + 1, self._count))
        return first * self._each, end - first


class Chain(Drawn):
    """Several draws, one after the other, each with its first id and its first slot."""

    def __init__(self, links: Sequence[Drawn], first_ids: Array, first_slots: Array) -> None:
        self._links, self._first_ids, self._first_slots = links, first_ids, first_slots

    def ids(self, slots: Array) -> Array:
        return _by_link([x.ids for x in self._links], slots, self._first_slots, self._first_ids)

    def slots_before(self, ids: Array) -> Array:
        lookups = [x.slots_before for x in self._links]
        return _by_link(lookups, ids, self._first_ids, self._first_slots)


def _by_link(
    lookups: Sequence[Callable[[Array], Array]], values: Array, starts: Array, shifts: Array
) -> Array:
    links, found = starts.searchsorted(values, side="right") - 1, np.empty_like(values)
    for link in np.flatnonzero(np.bincount(links)).tolist():
        ours = np.flatnonzero(links == link)
        found[ours] = lookups[link](values[ours] - starts[link]) + shifts[link]
    return found
