"""One epoch's draw. Its samples have numbered tickets, by rising id, one for each repeat."""

import abc
from collections.abc import Callable, Sequence

import numpy as np

from stoker.fields import Array


class Drawn(abc.ABC):
    """The samples of one epoch. Both methods take and give int64."""

    @abc.abstractmethod
    def ids(self, tickets: Array) -> Array:
        """The sample in each ticket."""

    @abc.abstractmethod
    def tickets_before(self, ids: Array) -> Array:
        """How many tickets hold a lower id. An id may be the one after the last."""


class Repeated(Drawn):
    """Every sample so many times."""

    def __init__(self, times: int) -> None:
        self._times = times

    def ids(self, tickets: Array) -> Array:
        return tickets // self._times

    def tickets_before(self, ids: Array) -> Array:
        return ids * self._times


class Listed(Drawn):
    """The id in each ticket, held in any type of integer."""

    def __init__(self, ids: Array) -> None:
        self._ids = ids

    def ids(self, tickets: Array) -> Array:
        return self._ids[tickets].astype(np.int64, copy=False)

    def tickets_before(self, ids: Array) -> Array:
        # Searching for a wider type would convert the whole list.
        return self._ids.searchsorted(ids.astype(self._ids.dtype, copy=False))


class Counted(Drawn):
    """Each sample's first ticket and then their number, which is less to hold if most repeat."""

    def __init__(self, firsts: Array) -> None:
        self._firsts = firsts

    def ids(self, tickets: Array) -> Array:
        return self._firsts.searchsorted(tickets, side="right") - 1

    def tickets_before(self, ids: Array) -> Array:
        tickets: Array = self._firsts[ids]
        return tickets


class Children(Drawn):
    """All the children of each drawn sample, which has `each` of them."""

    def __init__(self, parents: Drawn, each: int, count: int) -> None:
        self._parents, self._each, self._count = parents, each, count

    def ids(self, tickets: Array) -> Array:
        parents = self._parents.ids(tickets // self._each)
        first, times = self._tickets_of(parents)
        ids: Array = parents * self._each + (tickets - first) // times
        return ids

    def tickets_before(self, ids: Array) -> Array:
        parents, child = np.divmod(ids, self._each)
        first, times = self._tickets_of(parents)
        tickets: Array = first + child * times
        return tickets

    def _tickets_of(self, parents: Array) -> tuple[Array, Array]:
        """The first ticket of each one's children, and how often it was drawn."""
        first = self._parents.tickets_before(parents)
        end = self._parents.tickets_before(np.minimum(parents + 1, self._count))
        return first * self._each, end - first


class DrawnInTurn(Drawn):
    """Several draws, one after the other, each with its first id and its first ticket."""

    def __init__(self, links: Sequence[Drawn], first_ids: Array, first_tickets: Array) -> None:
        self._links, self._first_ids, self._first_tickets = links, first_ids, first_tickets

    def ids(self, tickets: Array) -> Array:
        return _by_link([x.ids for x in self._links], tickets, self._first_tickets, self._first_ids)

    def tickets_before(self, ids: Array) -> Array:
        lookups = [x.tickets_before for x in self._links]
        return _by_link(lookups, ids, self._first_ids, self._first_tickets)


def _by_link(
    lookups: Sequence[Callable[[Array], Array]], values: Array, starts: Array, shifts: Array
) -> Array:
    links, found = starts.searchsorted(values, side="right") - 1, np.empty_like(values)
    for link in np.flatnonzero(np.bincount(links)).tolist():
        ours = np.flatnonzero(links == link)
        found[ours] = lookups[link](values[ours] - starts[link]) + shifts[link]
    return found
