"""The HDF5 source."""

import functools
from collections.abc import Callable
from typing import Any

from stoker.errors import DataError, warn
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
from stoker.sources.formats.conventions.meanings import Said, with_meanings
from stoker.sources.formats.conventions.nodes import Group
from stoker.sources.formats.hdf5.access import follow, open_file
from stoker.sources.formats.hdf5.image_datasets import image_datasets
from stoker.sources.formats.hdf5.joining import join_files
from stoker.sources.formats.hdf5.nodes import H5Group
from stoker.sources.formats.hdf5.paths import find_names, location_of
from stoker.sources.formats.hdf5.remembered import RememberedDigests, file_set, remembered
from stoker.sources.formats.hdf5.remote.trials import fetched_ahead
from stoker.sources.formats.hdf5.timeline import FileTimeline
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource


class HDF5(StoredSource):
    """The rows of HDF5 files, counted through the files in order.

    netCDF-4, MATLAB v7.3 and AnnData files are HDF5 too. Each file is compared with the first, and
    a warning says where its values would mean something else.

    Args:
        paths: A file, folder, glob or Caffe list file, or a list of them. Each may be a URL.
            Folders and globs go in natural order.
        fields: Dataset paths, or a dict from names in the batch to them. `"table.member"` is a
            member of a compound. By default, the first file's top-level datasets.
        sample_axis: The axis along which samples lie, or a list or dict with one for each field.
            `None` makes each dataset one sample.
        groups: A pattern such as `"data/demo_*"`, or a list of paths. Each group acts as a file,
            and `fields` are relative to it.
        group_axis: An axis on which each index is a group, such as a trajectory. `sample_axis` then
            counts the axes that remain.
        constants: Attributes (`"@max"`, `"u@nu"`) or datasets to repeat for the rows of each file
            or group, named as `fields` are.
        offsets: For each field of ragged rows that is stored flat, the dataset of its n + 1
            offsets.
        decode: Whether to unpack netCDF's variables, with NaN for missing values, and to put them
            on the first file's axes and time scale.
        mmap: `False` maps no file into memory, for files that may change or mounts that map badly.
        storage_options: obstore's settings for URLs, such as keys, a region or an endpoint.
        cache: A local folder that keeps fetched bytes and indexes from one run to the next.
        cache_size: The most that `cache` holds, in bytes or as text such as `"20GB"`.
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
        files = find_names(paths, storage)
        if view := image_datasets(files, request, named):
            super().__init__(view)
            return
        keeper, kept = None if cache is None else storage, None
        join = functools.partial(join_files, files, request, named, bool(decode), keeper)
        if keeper and (len(files) > 1 or named):
            kept = file_set(files, keeper, (request.described(), named, bool(decode)))
        if not (joined := remembered(kept, join) if kept else join()):
            others = f", nor has any of the other {len(files) - 1} files" * (len(files) > 1)
            raise DataError(f"{files[0]} has no rows to give in {fields or 'its datasets'}{others}")
        for doubt in joined.doubts:
            warn(doubt)

        revisit = functools.partial(_revisit, location_of(joined.paths[0]), joined.first_group)
        columns = tuple(x for member in joined.members.values() for x in member.columns)
        timeline = FileTimeline(joined.paths, joined.labels, joined.wanted, columns[0].row_starts)
        has_groups = groups is not None or group_axis is not None
        timed = None if has_groups else timeline
        members = with_meanings(joined.members, joined.told, joined.labels[0], revisit, timed)
        view = stored_view(
            joined.part_labels,
            members,
            time_jumps=timeline.jumps if group_axis is None else None,
            parts_are_groups=has_groups,
            may_map=bool(mmap),
            recall_digest=RememberedDigests(kept, columns)
            if kept and joined.is_self_contained
            else None,
        )
        super().__init__(view)


def _revisit(path: Location, name: str, read: Callable[[Group], Said]) -> Said:
    def in_file(file: Any) -> Said:
        return read(H5Group(follow(file, name) if name else file))

    def trial(_: int, file: Any) -> None:
        in_file(file)

    (place,) = fetched_ahead([path], trial)
    with open_file(place) as file:
        return in_file(file)
