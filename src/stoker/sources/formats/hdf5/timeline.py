"""Opens a source's files again, to read their times."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.timeline import Times, find_jumps, times_of
from stoker.sources.formats.hdf5.access import open_file
from stoker.sources.formats.hdf5.nodes import H5Group
from stoker.sources.formats.hdf5.paths import FileName, location_of
from stoker.sources.formats.hdf5.remote.sparse_copy import FetchError
from stoker.sources.formats.hdf5.remote.trials import fetched_ahead


@dataclass(frozen=True, eq=False)
class FileTimeline:
    """The files of a source, whose times are read only for a join, or windows across them."""

    files: tuple[FileName, ...]
    labels: tuple[str, ...]
    fields: list[Wanted]
    starts: Array

    def jumps(self) -> dict[int, str]:
        # If the first file has no times, the others are not looked at.
        numbers = range(len(self.files))
        times = itertools.chain(self.read(numbers[:1]), self.read(numbers[1:]))
        return find_jumps(times, self.starts)

    def read(self, numbers: Sequence[int]) -> Iterator[Times | None]:
        def step(place: int, file: Any) -> None:
            self._times_in(file, numbers[place])

        places = fetched_ahead((location_of(self.files[k]) for k in numbers), step)
        for number, place in zip(numbers, places, strict=True):
            try:
                with open_file(place) as file:
                    times = self._times_in(file, number)
            except FetchError:
                raise
            except DataError:  # Reading the samples reports it, and those that are sound go on.
                times = None
            yield times

    def _times_in(self, file: Any, number: int) -> Times | None:
        count = int(self.starts[number + 1] - self.starts[number])
        return times_of(H5Group(file), self.labels[number], self.fields, count)
