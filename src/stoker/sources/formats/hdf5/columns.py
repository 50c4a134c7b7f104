"""Joins each field's datasets into columns, and notes those that were not written in full."""

import collections
from typing import Any

from stoker.io.storage import Storage
from stoker.sources.formats.conventions.columns import ColumnJoiner, FindPlain
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.hdf5.known import Known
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
        self._known, self._file = Known(), None
        self._unwritten: dict[str, list[str]] = collections.defaultdict(list)

    @property
    def labels(self) -> list[str]:
        return self._joiner.labels

    @property
    def was_plain(self) -> bool:
        return self._joiner.was_plain

    def add(self, group: Any, label: str, find_plain: FindPlain | None = None) -> bool:
        """Says whether it has rows."""
        if group.id.fileno != self._file:
            self._known, self._file = Known(self._known.types), group.id.fileno
        found = self._joiner.add(H5Group(group, self._known, self._cache), label, find_plain)
        for opened in found or ():
            path, variable = opened.path, opened.variable
            assert isinstance(variable, H5Variable)
            if share := variable.unwritten_share:
                bare = ", a dimension that is no variable," * variable.is_placeholder
                self._unwritten[path].append(f"{share:.1%} of {path!r} in {label}{bare}")
        return found is not None

    def finish(self) -> dict[str, Member]:
        return self._joiner.finish()

    @property
    def doubts(self) -> list[str]:
        """After `finish`: what to warn of."""
        missing = [
            f"chunks are missing: {places[0]} was never written and reads as its fill value"
            + f", as in {len(places) - 1} more files or groups" * (len(places) > 1)
            for places in self._unwritten.values()
        ]
        return missing + self._joiner.doubts
