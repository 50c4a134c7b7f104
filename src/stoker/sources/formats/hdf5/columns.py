"""Joins each field's datasets into columns, and notes those that were not written in full."""

import collections
from typing import Any

from stoker.errors import warn
from stoker.io.storage import Storage
from stoker.sources.formats.conventions.columns import ColumnJoiner
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.hdf5.dimensions import Dimensions
from stoker.sources.formats.hdf5.nodes import H5Group, H5Variable
from stoker.sources.model.columns import Member


class ColumnBuilder:
    """Takes h5py's files or groups one by one, and gives the members of the source's fields."""

    def __init__(
        self,
        wanted: list[Wanted],
        decode: bool,
        several: bool,
        cache: Storage | None,
        *,
        searches: bool = True,
    ) -> None:
        self._joiner = ColumnJoiner(wanted, decode, several, searches)
        self._cache = cache
        self._dimensions, self._file = Dimensions(), None
        self._unwritten: dict[str, list[str]] = collections.defaultdict(list)

    @property
    def labels(self) -> list[str]:
        return self._joiner.labels

    def add(self, group: Any, label: str) -> bool:
        """Says whether it has rows."""
        if group.id.fileno != self._file:
            self._dimensions, self._file = Dimensions(), group.id.fileno
        found = self._joiner.add(H5Group(group, self._dimensions, self._cache), label)
        for opened in found or ():
            path, variable = opened.path, opened.variable
            assert isinstance(variable, H5Variable)
            if share := variable.unwritten_share:
                bare = ", a dimension that is no variable," * variable.is_placeholder
                self._unwritten[path].append(f"{share:.1%} of {path!r} in {label}{bare}")
        return found is not None

    def finish(self) -> dict[str, Member]:
        for places in self._unwritten.values():
            others = f", as in {len(places) - 1} more files or groups" * (len(places) > 1)
            warn(
                f"chunks are missing: {places[0]} was never written and reads as its fill "
                f"value{others}"
            )
        return self._joiner.finish()
