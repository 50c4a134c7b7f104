"""What the first file or store of a source holds, beside or in place of the source's fields."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.cli import sources
from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.catalog import Entry, attributes_along
from stoker.sources.formats.conventions.nodes import Group
from stoker.sources.formats.hdf5.access import open_file
from stoker.sources.formats.hdf5.catalog import datasets_in
from stoker.sources.formats.hdf5.nodes import H5Group
from stoker.sources.formats.hdf5.paths import find_files
from stoker.sources.formats.zarr import Zarr
from stoker.sources.formats.zarr.catalog import list_arrays
from stoker.sources.formats.zarr.lookups import Lookups
from stoker.sources.formats.zarr.nodes import root_of
from stoker.sources.formats.zarr.opening import locate_stores, open_stores
from stoker.sources.opening import recognise, storage_of

LISTED_VARIABLES, LISTED_ATTRIBUTES = 200, 40


class Contents(NamedTuple):
    """Each list has one more than is shown, if there are more."""

    noun: str
    label: str
    entries: list[Entry]
    attributes: list[tuple[str, Array]]


def contents_of(paths: list[str], options: dict[str, Any], *, must_list: bool) -> Contents:
    """If the fields are named, nothing is listed, and only their attributes are looked at."""
    named = None if must_list or "groups" in options else options.get("fields")
    with _first_of(paths, options) as (root, label, found):
        entries = []
        with contextlib.suppress(*() if must_list else (DataError,)):  # A web server lists nothing.
            entries = [] if named else list(itertools.islice(found, LISTED_VARIABLES + 1))
        attributes = attributes_along(root, named or [entry.path for entry in entries])
        return Contents(
            root.noun, label, entries, [*itertools.islice(attributes, LISTED_ATTRIBUTES + 1)]
        )


@contextlib.contextmanager
def _first_of(
    paths: list[str], options: dict[str, Any]
) -> Iterator[tuple[Group, str, Iterator[Entry]]]:
    reach = storage_of(options)
    if recognise(sources.one_or_all(paths), options).kind is Zarr:
        location = locate_stores(reach.expand(paths)[0])[0]
        store = open_stores(location, reach, options.get("fields"))[0]
        yield root_of(Lookups(store)), store.label, list_arrays(store)
        return
    path = find_files(paths, reach)[0]
    with open_file(path.absolute()) as file:
        yield H5Group(file), str(path), datasets_in(file)
