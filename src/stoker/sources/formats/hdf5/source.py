"""The HDF5 source."""

import functools
from collections.abc import Callable
from typing import Any

import h5py

from stoker.errors import DataError
from stoker.io.storage import (
    DEFAULT_CACHE_SIZE,
    Location,
    PathOrUrl,
    Paths,
    Storage,
    StorageOptions,
)
from stoker.sources.formats.conventions.arguments import (
    Fields,
    Groups,
    PathsByName,
    SampleAxis,
    SourceArguments,
    parse_groups,
)
from stoker.sources.formats.conventions.meanings import Said, telling, with_meanings
from stoker.sources.formats.conventions.nodes import Group
from stoker.sources.formats.hdf5.access import ITSELF, find_groups, follow, open_file
from stoker.sources.formats.hdf5.columns import ColumnBuilder
from stoker.sources.formats.hdf5.fields import resolve_fields
from stoker.sources.formats.hdf5.image_datasets import image_datasets
from stoker.sources.formats.hdf5.nodes import H5Group
from stoker.sources.formats.hdf5.paths import find_files
from stoker.sources.formats.hdf5.remote.opening import OpeningSteps
from stoker.sources.formats.hdf5.remote.trials import fetched_ahead
from stoker.sources.formats.hdf5.timeline import FileTimeline
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource


class HDF5(StoredSource):
    """The rows of HDF5 files, counted through the files in order.

    `paths` is a file, list, glob, folder or Caffe list file. `fields` lists datasets, or maps
    names in the batch to them; "table.member" is a member of a compound. `sample_axis` is an int
    or one for each field; None makes each dataset one sample. Each group that `groups` matches or
    lists acts as a file, as does each index on `group_axis`. `constants` names attributes ("@max")
    and datasets that are repeated for a file's rows, and `offsets` what cuts a flat field into
    ragged rows. `decode` gives netCDF's variables as their users see them, on the first file's
    axes and time scale. `mmap=False` maps no file. Any path may be a URL: `storage_options` go to
    obstore, and the folder `cache` keeps up to `cache_size` of fetched bytes and of indexes.
    """

    def __init__(
        self,
        paths: Paths,
        fields: Fields = None,
        *,
        sample_axis: SampleAxis = 0,
        groups: Groups = None,
        group_axis: int | None = None,
        constants: Fields = None,
        offsets: PathsByName = None,
        decode: bool = False,
        mmap: bool = True,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        request = SourceArguments.of(
            H5Group.noun, fields, sample_axis, group_axis, offsets, constants
        )
        named = parse_groups(groups)
        storage = Storage(storage_options, cache, cache_size)
        files, builder = find_files(paths, storage), None
        if view := image_datasets(files, request, named):
            super().__init__(view)
            return
        kind = h5py.Dataset if ITSELF in (request.fields or {}).values() else h5py.Group
        several = len(files) > 1 or groups is not None
        places: list[tuple[Location, str]] = []
        keeper = None if cache is None else storage
        steps = OpeningSteps(request, named, bool(decode), several, keeper)
        for path, place in zip(files, fetched_ahead(files, steps.in_file), strict=True):
            with open_file(place) as file:
                for name, group in (
                    [("", file)] if named is None else find_groups(file, named, kind)
                ):
                    label = f"{path}:{name}" if name else str(path)
                    if builder is None:
                        wanted = resolve_fields(group, label, request)
                        builder = ColumnBuilder(wanted, bool(decode), several, keeper)
                    if builder.add(group, label):
                        if not places:
                            told = telling(H5Group(group), wanted)
                            revisit = functools.partial(_revisit, path.absolute(), name)
                        places.append((path.absolute(), label))
        if builder is None or not places:
            others = f", nor has any of the other {len(files) - 1} files" * (len(files) > 1)
            raise DataError(f"{files[0]} has no rows to give in {fields or 'its datasets'}{others}")
        members = with_meanings(builder.finish(), told, places[0][1], revisit)
        starts = next(iter(members.values())).column.row_starts
        jumps = FileTimeline(tuple(places), wanted, starts).jumps if group_axis is None else None
        has_groups = groups is not None or group_axis is not None
        options = {"parts_are_groups": has_groups, "may_map": bool(mmap)}
        super().__init__(stored_view(builder.labels, members, time_jumps=jumps, **options))


def _revisit(path: Location, name: str, read: Callable[[Group], Said]) -> Said:
    def in_file(file: Any) -> Said:
        return read(H5Group(follow(file, name) if name else file))

    def trial(_: int, file: Any) -> None:
        in_file(file)

    (place,) = fetched_ahead([path], trial)
    with open_file(place) as file:
        return in_file(file)
