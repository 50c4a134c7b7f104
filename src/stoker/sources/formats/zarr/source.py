"""The Zarr source."""

import functools
from collections.abc import Callable

from stoker.errors import DataError
from stoker.io.storage import DEFAULT_CACHE_SIZE, PathOrUrl, Paths, Storage, StorageOptions
from stoker.sources.formats.conventions.arguments import (
    Fields,
    Groups,
    PathsByName,
    SampleAxis,
    SourceArguments,
    parse_groups,
)
from stoker.sources.formats.conventions.fields import FieldsNeeded, Wanted, resolve_fields
from stoker.sources.formats.conventions.meanings import Said, telling, with_meanings
from stoker.sources.formats.conventions.nodes import Group
from stoker.sources.formats.zarr.columns import join_groups, look_up
from stoker.sources.formats.zarr.groups import find_groups
from stoker.sources.formats.zarr.lookups import Lookups, run_ahead
from stoker.sources.formats.zarr.nodes import StoreGroup, name_of, root_of
from stoker.sources.formats.zarr.opening import open_stores
from stoker.sources.formats.zarr.timeline import Timeline
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource


class Zarr(StoredSource):
    """The rows of Zarr stores, of version 2 or 3, counted through the stores in order.

    It needs the extra `zarr`. A store that is one array gives one field, named after the first
    store.

    Args:
        paths: A store's folder or zip, a folder of stores or a glob, or a list of them. Each may be
            a URL. Folders and globs go in natural order.
        fields: Array paths, or a dict from names in the batch to them. `"table.member"` is a member
            of a structured type. By default, the first store's top-level arrays.
        sample_axis: The axis along which samples lie, or a list or dict with one for each field.
            `None` makes each array one sample.
        groups: A pattern such as `"data/demo_*"`, or a list of paths. Each group acts as a store,
            and `fields` are relative to it.
        group_axis: An axis on which each index is a group, such as a trajectory. `sample_axis` then
            counts the axes that remain.
        constants: Attributes (`"@max"`, `"u@nu"`) or arrays to repeat for the rows of each store or
            group, named as `fields` are.
        offsets: For each field of ragged rows that is stored flat, the array of its n + 1 offsets.
        decode: Whether to unpack and mask values as xarray does, and to put them on the first
            store's axes and time scale. Times stay numbers.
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
            StoreGroup.noun, fields, sample_axis, group_axis, offsets, constants
        )
        chosen, named = parse_groups(groups), None
        if request.fields is not None and chosen is None:
            named = [*request.fields.values(), *request.helpers]
        stores = open_stores(paths, Storage(storage_options, cache, cache_size), named)
        found = [root_of(Lookups(store, named or ()), name_of(stores[0])) for store in stores]
        found = found if chosen is None else find_groups(found, chosen)
        look_up(found, request)
        wanted = _resolve(found[0], request)
        told = telling(found[0], wanted)
        with_rows, labels, members = join_groups(found, wanted, bool(decode))
        if not with_rows:
            others = f", nor has any of the other {len(found) - 1}" * (len(found) > 1)
            first = found[0].label
            raise DataError(f"{first} has no rows to give in {fields or 'its arrays'}{others}")
        revisit = functools.partial(_revisit, with_rows[0])
        starts = next(iter(members.values())).column.row_starts
        timeline = Timeline(with_rows, wanted, starts)
        jumps = timeline.jumps if group_axis is None else None
        has_groups = groups is not None or group_axis is not None
        timed = None if has_groups else timeline
        members = with_meanings(members, told, with_rows[0].label, revisit, timed)
        options = {"parts_are_groups": has_groups, "may_map": bool(mmap)}
        super().__init__(stored_view(labels, members, time_jumps=jumps, **options))


def _resolve(group: StoreGroup, request: SourceArguments) -> list[Wanted]:
    try:
        return resolve_fields(group, group.label, request)
    except FieldsNeeded as error:
        if not (pyramid := group.pyramid):
            raise
        raise FieldsNeeded(
            f"{error}. These are the levels of an OME-Zarr image: fields={pyramid.levels[0]!r} is "
            "the finest, and sample_axis=None makes the image one sample"
        ) from None


def _revisit(group: StoreGroup, read: Callable[[Group], Said]) -> Said:
    try:
        run_ahead([group.lookups], [functools.partial(read, group)])
        return read(group)
    finally:
        group.lookups.forget()
