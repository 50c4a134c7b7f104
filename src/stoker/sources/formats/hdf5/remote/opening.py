"""What opening a source reads of each file, as steps that can be tried side by side."""

import posixpath
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py

from stoker.errors import ConfigError
from stoker.io.storage import Storage
from stoker.sources.formats.conventions.fields import Fields, SampleAxis, parse_axes, parse_fields
from stoker.sources.formats.hdf5.access import follow, names_in, names_like
from stoker.sources.formats.hdf5.columns import ColumnBuilder
from stoker.sources.formats.hdf5.fields import resolve_fields
from stoker.sources.formats.hdf5.remote.trials import Step


@dataclass(frozen=True)
class OpeningSteps:
    """It has the source's arguments. Each field of each group is opened alone, and thrown away."""

    fields: Fields
    sample_axis: SampleAxis
    groups: str | None
    decode: bool
    several: bool
    cache: Storage | None

    def in_file(self, number: int, file: Any) -> list[Step]:
        patterns = [x for x in (self.groups or "").split("/") if x]
        return self._in_group("/", patterns, not number, file)

    def _in_group(self, place: str, patterns: list[str], is_first: bool, file: Any) -> list[Step]:
        if not isinstance(group := follow(file, place), h5py.Group):
            return []
        if patterns:
            names = enumerate(names_like(group, patterns[0]))
            return [
                partial(self._in_group, posixpath.join(place, x), patterns[1:], is_first and not k)
                for k, x in names
            ]
        paths = parse_fields(names_in(group) if self.fields is None else self.fields)
        try:
            axes = parse_axes(self.sample_axis, list(paths))
        except ConfigError:  # A list of axes counts only the datasets among a group's names.
            axes = dict.fromkeys(paths, 0)
        return [partial(self._open_field, place, paths[x], axes[x], is_first) for x in paths]

    def _open_field(
        self, place: str, path: str, axis: int | None, is_first: bool, file: Any
    ) -> None:
        group = follow(file, place)
        if self.fields is None and not isinstance(follow(group, path), h5py.Dataset):
            return
        wanted = resolve_fields(group, "", path, axis)
        builder = ColumnBuilder(wanted, self.decode, self.several, self.cache, searches=is_first)
        builder.add(group, "")
