"""From the paths and URLs that users give to stores."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from natsort import natsorted

from stoker.errors import ConfigError, DataError
from stoker.io.failures import naming_errors
from stoker.io.file import status_of
from stoker.io.remote.client import RefusedError
from stoker.io.remote.url import Url
from stoker.io.storage import Location, Paths, Storage, file_at
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.folders import Folder
from stoker.sources.formats.zarr.metadata import import_zarr
from stoker.sources.formats.zarr.places import Place, each
from stoker.sources.formats.zarr.stores import ROOT_DOCUMENTS, Store
from stoker.sources.formats.zarr.urls import Prefix, is_forbidden
from stoker.sources.formats.zarr.zips import Zip
from stoker.sources.formats.zip_directory import ZIP_START

_SUFFIXES = (".zarr", ".zarr.zip")
# So many of a folder's members are looked into, where no name tells that they are stores.
_MEMBERS_TRIED = 8


def open_stores(paths: Paths, storage: Storage, wanted: Sequence[str] | None) -> list[Store]:
    """The stores in lists, globs and folders of stores, all opened at once.

    The metadata of the arrays at `wanted` comes in the same round trip.
    """
    if isinstance(paths, import_zarr().Group):  # It would pass for a list of its members' names.
        raise ConfigError("a path or URL is needed, not an open Zarr group")
    if not (locations := storage.expand(paths)):
        raise ConfigError("the list of Zarr stores is empty")
    return _open_all(locations, wanted, may_hold_stores=True)


def find_stores(paths: Paths, storage: Storage) -> list[Location]:
    """Where the stores in lists, globs and folders lie. None of them needs to be sound."""
    places = storage.expand(paths)
    is_local = all(isinstance(x, Path) for x in places)
    return [store for found in each(_locate_stores, places, is_local) for store in found]


def _locate_stores(location: Location) -> list[Location]:
    """The stores in a folder of them, or else `location`."""
    import_zarr()
    try:
        place = _place_at(location)
        return _inner_stores(location, place, Store(place, lists=True), True) or [location]
    except RefusedError:
        raise
    except DataError:  # Opening it says what is wrong.
        return [location]


def looks_like_zarr(location: Location) -> bool:
    """Whether it is a store or a folder of stores. zarr-python is not needed for this."""
    if _is_store(location):
        return True
    members = _members(location)
    if any(map(looks_like_zarr_name, members)):
        return True
    with naming_errors(location):
        likely = (x for x in members if x.suffix.lower() == ".zip" or not x.is_file())
        tried = list(islice(likely, _MEMBERS_TRIED))
    return any(each(_is_store, tried, isinstance(location, Path)))


def looks_like_zarr_name(location: Location) -> bool:
    return location.name.lower().endswith(_SUFFIXES)


def has_root_document(location: Location) -> bool:
    """Whether it is the folder of a group or an array. At a URL it takes one round trip."""

    def has(name: str) -> bool:
        try:
            with naming_errors(location):
                return (location / name).is_file()
        except DataError as error:
            if isinstance(location, Url) and not is_forbidden(error):
                raise
            return False

    return any(each(has, ROOT_DOCUMENTS, isinstance(location, Path)))


def _is_store(location: Location) -> bool:
    if not _is_zip(location):
        return looks_like_zarr_name(location) or has_root_document(location)
    if location.name.lower().endswith(".zarr.zip"):
        return True
    try:
        names = Zip(file_at(location), str(location)).names
    except RefusedError:
        raise
    except DataError:
        return False
    return any(name.rpartition("/")[2] in ROOT_DOCUMENTS for name in names)


def _open_all(
    locations: list[Location], wanted: Sequence[str] | None, *, may_hold_stores: bool
) -> list[Store]:
    is_local = all(isinstance(x, Path) for x in locations)
    opened = each(lambda x: _open(x, wanted, may_hold_stores), locations, is_local)
    return [store for stores in opened for store in stores]


def _open(location: Location, wanted: Sequence[str] | None, may_hold_stores: bool) -> list[Store]:
    """The store at a location, or else those in it."""
    place = _place_at(location)
    store = Store(place, wanted or (), lists=wanted is None)
    # Some writers make arrays side by side, with no group around them.
    if store.has_root or any(store.node(path) for path in wanted or () if path.strip("/")):
        return [store]
    inner = _inner_stores(location, place, store, may_hold_stores)
    if inner is None:
        return [store]
    if inner and may_hold_stores:
        return _open_all(inner, wanted, may_hold_stores=False)
    if isinstance(place, Prefix) and _is_unnamed_zip(location):
        return [Store(Zip(file_at(location), str(location)), wanted or ())]
    raise store.refusal or DataError(
        f"{location} is no Zarr store: it has no zarr.json, .zgroup or .zarray"
    )


def _inner_stores(
    location: Location, place: Place, store: Store, may_hold_stores: bool
) -> list[Location] | None:
    """What may be stores in a folder, in order. None if it is a store itself."""
    if store.has_root:
        return None
    members = [] if isinstance(place, Zip) else _members(location)
    inner = [x for x in members if x.name.lower().endswith((*_SUFFIXES, ".zip"))]
    if not inner and place.folders(""):
        names = store.children("")
        has_groups = any(not isinstance(store.node(name), ZarrArray) for name in names)
        if names and (isinstance(place, Zip) or not (has_groups and may_hold_stores)):
            return None
        inner = [location / name for name in names]
    return natsorted(inner, key=str)


def _is_unnamed_zip(location: Location) -> bool:
    """A link for downloading may not tell what it leads to."""
    try:
        return isinstance(location, Url) and location.read_start(len(ZIP_START)) == ZIP_START
    except DataError:
        return False


def _place_at(location: Location) -> Place:
    if isinstance(location, Path):
        status_of(location)  # It names a path that does not exist.
    if _is_zip(location):
        return Zip(file_at(location), str(location))
    return Prefix(location) if isinstance(location, Url) else Folder(location)


def _is_zip(location: Location) -> bool:
    """Any local file must be one. At a URL the name decides, which saves a round trip."""
    with naming_errors(location):
        return (
            location.suffix.lower() == ".zip" if isinstance(location, Url) else location.is_file()
        )


def _members(location: Location) -> list[Location]:
    """What a folder visibly holds, if it can be listed."""
    try:
        with naming_errors(location):
            found: list[Location] = [*location.iterdir()] if location.is_dir() else []
    except DataError as error:
        if not is_forbidden(error):
            raise
        return []
    return [x for x in found if not x.name.startswith(".")]
