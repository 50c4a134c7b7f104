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

    `paths` is a folder, zip or URL, a glob, or a list of them. `fields` lists arrays, or maps names
    in the batch to them; "table.member" is a member of a structured type. A store that is one array
    gives a field of the store's name. `sample_axis` is an int or one for each field; None makes
    each array one sample. Each group that `groups` matches or lists acts as a store, as does each
    index on `group_axis`. `constants` names attributes ("@max") and arrays that are repeated for a
    store's rows, and `offsets` what cuts a flat field into ragged rows. `decode` gives the values
    that xarray gives, on the first store's axes and time scale. `mmap=False` maps no file.
    `storage_options` go to obstore, and the folder `cache` keeps up to `cache_size` of fetched
    bytes and of indexes.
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
        members = with_meanings(members, told, with_rows[0].label, revisit)
        starts = next(iter(members.values())).column.row_starts
        jumps = Timeline(with_rows, wanted, starts).jumps if group_axis is None else None
        has_groups = groups is not None or group_axis is not None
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
