"""What opening a source reads of each file, as steps that can be tried side by side."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py

from stoker.errors import ConfigError
from stoker.io.storage import Storage
from stoker.sources.formats.conventions.arguments import SourceArguments, parse_axes
from stoker.sources.formats.conventions.fields import Wanted, resolve_constant, resolve_one
from stoker.sources.formats.conventions.inquiries import readings, variables_of
from stoker.sources.formats.conventions.nodes import Group
from stoker.sources.formats.hdf5.access import follow, names_in, names_like
from stoker.sources.formats.hdf5.columns import ColumnBuilder
from stoker.sources.formats.hdf5.nodes import H5Group
from stoker.sources.formats.hdf5.remote.trials import Step


@dataclass(frozen=True)
class OpeningSteps:
    """It has the source's arguments. Each field of each group is opened alone, and thrown away."""

    request: SourceArguments
    groups: str | list[str] | None
    decode: bool
    several: bool
    cache: Storage | None

    def in_file(self, number: int, file: Any) -> list[Step]:
        if isinstance(self.groups, list):
            places = enumerate(self.groups)
            return [partial(self._in_group, x, [], not (number or k)) for k, x in places]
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
        request = self.request
        paths = request.with_default_fields(names_in(group) if request.fields is None else ())
        try:
            axes = parse_axes(request.sample_axis, list(paths))
        except ConfigError:  # A list of axes counts only the datasets among a group's names.
            axes = dict.fromkeys(paths, 0)
        asked = (Wanted(name, path, (), axes[name]) for name, path in paths.items())
        constants = request.constants.items()
        return [
            *(partial(self._in_field, place, field, is_first) for field in asked),
            *(partial(self._in_constant, place, *pair, is_first) for pair in constants),
        ]

    def _in_field(self, place: str, asked: Wanted, is_first: bool, file: Any) -> list[Step]:
        group = follow(file, place)
        is_default = self.request.fields is None and asked.path != "X"
        if is_default and not isinstance(follow(group, asked.path), h5py.Dataset):
            return []
        wanted = resolve_one(H5Group(group), "", self.request, asked)
        return self._steps_for(place, wanted, is_first, group)

    def _in_constant(
        self, place: str, name: str, path: str, is_first: bool, file: Any
    ) -> list[Step]:
        group = follow(file, place)
        wanted = resolve_constant(H5Group(group), "", name, path)
        return self._steps_for(place, wanted, is_first, group)

    def _steps_for(self, place: str, wanted: list[Wanted], is_first: bool, h5: Any) -> list[Step]:
        """One for each variable that the fields are read from, and for each other reading."""
        group, by_path = H5Group(h5), dict[str, list[Wanted]]()
        for field in (x for asked in wanted for x in variables_of(group, asked)):
            by_path.setdefault(field.path, []).append(field)
        return [
            *(partial(self._open, place, fields, is_first) for fields in by_path.values()),
            *(partial(_read, place, x) for x in readings(group, wanted[0], self.several)),
        ]

    def _open(self, place: str, wanted: list[Wanted], is_first: bool, file: Any) -> None:
        builder = ColumnBuilder(wanted, self.decode, self.several, self.cache, searches=is_first)
        builder.add(follow(file, place), "")


def _read(place: str, reading: Callable[[Group], object], file: Any) -> None:
    reading(H5Group(follow(file, place)))
