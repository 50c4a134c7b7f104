"""Reads the times of a source's stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.timeline import Times, find_jumps, times_of
from stoker.sources.formats.zarr.lookups import MOST_AT_ONCE, run_ahead
from stoker.sources.formats.zarr.nodes import StoreGroup


@dataclass(frozen=True, eq=False)
class Timeline:
    """The stores or groups of a source, whose times are read only for a join or for windows."""

    groups: list[StoreGroup]
    fields: list[Wanted]
    starts: Array

    def jumps(self) -> dict[int, str]:
        return find_jumps(self.read(range(len(self.groups))), self.starts)

    def read(self, numbers: Sequence[int]) -> Iterator[Times | None]:
        for first in range(0, len(numbers), MOST_AT_ONCE):
            some = numbers[first : first + MOST_AT_ONCE]
            stores = [self.groups[number].lookups for number in some]
            try:
                run_ahead(stores, (partial(self._read, number) for number in some))
                times = [self._read(number) for number in some]
            finally:
                for lookups in stores:
                    lookups.forget()
            yield from times

    def _read(self, number: int) -> Times | None:
        group, count = self.groups[number], int(self.starts[number + 1] - self.starts[number])
        try:
            return times_of(group, group.label, self.fields, count)
        except DataError:
            if not group.lookups.store.is_local:  # A failed request must not switch the check off.
                raise
            return None  # Damage is reported by the samples that need the array.
