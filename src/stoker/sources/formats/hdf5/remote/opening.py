"""What opening a source reads of each file, as steps that can be tried side by side."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py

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

    def in_file(self, file: Any) -> list[Step]:
        return self._in_group("/", [x for x in (self.groups or "").split("/") if x], file)

    def _in_group(self, place: str, patterns: list[str], file: Any) -> list[Step]:
        if not isinstance(group := follow(file, place), h5py.Group):
            return []
        if patterns:
            places = [f"{place.rstrip('/')}/{name}" for name in names_like(group, patterns[0])]
            return [partial(self._in_group, x, patterns[1:]) for x in places]
        paths = (
            {x: x for x in names_in(group)} if self.fields is None else parse_fields(self.fields)
        )
        try:
            axes = parse_axes(self.sample_axis, list(paths))
        except ValueError:
            axes = dict.fromkeys(paths, 0)
        return [partial(self._open_field, place, paths[name], axes[name]) for name in paths]

    def _open_field(self, place: str, path: str, axis: int | None, file: Any) -> None:
        group = follow(file, place)
        if self.fields is None and not isinstance(follow(group, path), h5py.Dataset):
            return
        wanted = resolve_fields(group, "", path, axis)
        ColumnBuilder(wanted, self.decode, self.several, searches=False).add(group, "")
