"""The Zarr source."""

from stoker.errors import ConfigError, DataError
from stoker.io.storage import DEFAULT_CACHE_SIZE, PathOrUrl, Paths, Storage, StorageOptions
from stoker.sources.formats.conventions.fields import (
    Fields,
    FieldsNeeded,
    SampleAxis,
    Wanted,
    parse_fields,
    resolve_fields,
)
from stoker.sources.formats.zarr.columns import join_groups
from stoker.sources.formats.zarr.groups import find_groups
from stoker.sources.formats.zarr.lookups import Lookups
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
    each array one sample. Each group that matches `groups` acts as a store. `decode` gives the
    values that xarray gives, on the first store's axes and time scale. `mmap=False` maps no file.
    `storage_options` go to obstore, and the folder `cache` keeps up to `cache_size` of fetched
    bytes and of indexes.
    """

    def __init__(
        self,
        paths: Paths,
        fields: Fields = None,
        *,
        sample_axis: SampleAxis = 0,
        groups: str | None = None,
        decode: bool = False,
        mmap: bool = True,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        if not isinstance(groups, str | None):
            raise ConfigError(f'groups must be a pattern such as "data/demo_*", not {groups!r}')
        named = None if fields is None else list(parse_fields(fields, StoreGroup.noun).values())
        named = named if groups is None else None
        stores = open_stores(paths, Storage(storage_options, cache, cache_size), named)
        found = [root_of(Lookups(store, named or ()), name_of(stores[0])) for store in stores]
        found = found if groups is None else find_groups(found, groups)
        wanted = _resolve(found[0], fields, sample_axis)
        with_rows, members = join_groups(found, wanted, bool(decode))
        if not with_rows:
            others = f", nor has any of the other {len(found) - 1}" * (len(found) > 1)
            first = found[0].label
            raise DataError(f"{first} has no rows to give in {fields or 'its arrays'}{others}")
        timeline = Timeline(with_rows, wanted, next(iter(members.values())).column.starts)
        labels = [group.label for group in with_rows]
        options = {"parts_are_groups": groups is not None, "may_map": bool(mmap)}
        super().__init__(stored_view(labels, members, time_jumps=timeline.jumps, **options))


def _resolve(group: StoreGroup, fields: Fields, sample_axis: SampleAxis) -> list[Wanted]:
    try:
        return resolve_fields(group, group.label, fields, sample_axis)
    except FieldsNeeded as error:
        if not (pyramid := group.pyramid):
            raise
        raise FieldsNeeded(
            f"{error}. These are the levels of an OME-Zarr image: fields={pyramid.levels[0]!r} is "
            "the finest, and sample_axis=None makes the image one sample"
        ) from None
