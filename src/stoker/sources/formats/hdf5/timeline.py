"""Opens a source's files again, to see where their time jumps."""

import contextlib
from dataclasses import dataclass

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.storage import Location
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.timeline import Times, find_jumps, times_of
from stoker.sources.formats.hdf5.access import open_file
from stoker.sources.formats.hdf5.nodes import H5Group


@dataclass(frozen=True, eq=False)
class Timeline:
    """The files of a source, whose times are read only when windows cross between them."""

    files: tuple[tuple[Location, str], ...]  # With their labels.
    fields: list[Wanted]
    starts: Array

    def jumps(self) -> dict[int, str]:
        return find_jumps(map(self._read, range(len(self.files))), self.starts)

    def _read(self, number: int) -> Times | None:
        path, label = self.files[number]
        count = int(self.starts[number + 1] - self.starts[number])
        # Damage is reported when samples are read, and need not stop those that are sound.
        with contextlib.suppress(DataError), open_file(path) as file:
            return times_of(H5Group(file), label, self.fields, count)
        return None
