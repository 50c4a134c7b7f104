"""What the first file or store of a source holds, beside or in place of the source's fields."""

import contextlib
import itertools
from typing import Any, NamedTuple

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.catalog import Entry, attributes_along
from stoker.sources.opening import ArrayFormat, storage_of

LISTED_VARIABLES, LISTED_ATTRIBUTES = 200, 40


class Contents(NamedTuple):
    """Each list has one more than is shown, if there are more."""

    noun: str
    label: str
    entries: list[Entry]
    attributes: list[tuple[str, Array]]


def contents_of(
    stored_as: ArrayFormat, paths: list[str], options: dict[str, Any], *, must_list: bool
) -> Contents:
    """If the fields are named, nothing is listed, and only their attributes are looked at."""
    assert stored_as.open_catalog
    named = None if must_list or "groups" in options else options.get("fields")
    first = stored_as.find(paths[:1], storage_of(options))[0]
    with stored_as.open_catalog(first, options.get("fields")) as (root, label, found):
        entries = []
        with contextlib.suppress(*() if must_list else (DataError,)):  # A web server lists nothing.
            entries = [] if named else list(itertools.islice(found, LISTED_VARIABLES + 1))
        attributes = attributes_along(root, named or [entry.path for entry in entries])
        return Contents(
            root.noun, label, entries, [*itertools.islice(attributes, LISTED_ATTRIBUTES + 1)]
        )
