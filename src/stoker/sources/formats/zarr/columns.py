"""Joins each field's arrays into columns, with few round trips, and counts absent chunks."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from stoker.errors import DataError, warn
from stoker.sources.formats.conventions.columns import ColumnJoiner
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.inquiries import inquiries
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.lookups import MOST_AT_ONCE, run_ahead
from stoker.sources.formats.zarr.nodes import StoreGroup, StoreVariable
from stoker.sources.model.columns import Member


def join_groups(
    groups: list[StoreGroup], wanted: list[Wanted], decode: bool
) -> tuple[list[StoreGroup], dict[str, Member]]:
    """Those of the groups that have rows, and the members of their fields."""
    # At a URL, a warning that may be needless costs less than a search for missing values.
    searches = all(group.lookups.store.is_local for group in groups)
    joiner = ColumnJoiner(wanted, decode, len(groups) > 1, searches)
    with_rows, arrays = [], []
    for start in range(0, len(groups), MOST_AT_ONCE):
        some = groups[start : start + MOST_AT_ONCE]
        _fetch_ahead(some, groups[0] if len(groups) > 1 else None, wanted, decode)
        for group in some:
            if opened := joiner.add(group, group.label):
                with_rows.append(group)
                arrays += [
                    x.variable.array for x in opened if isinstance(x.variable, StoreVariable)
                ]
        for group in some:
            group.lookups.forget()
    _warn_of_absent_chunks(list(dict.fromkeys(arrays)))
    return with_rows, joiner.finish() if with_rows else {}


def _fetch_ahead(
    groups: list[StoreGroup], first: StoreGroup | None, wanted: list[Wanted], decode: bool
) -> None:
    remote = [group for group in groups if not group.lookups.store.is_local]
    stores = [group.lookups for group in remote]
    places = [(group, field) for group in remote for field in wanted]
    run_ahead(stores, (partial(_open, group, field.path) for group, field in places))
    run_ahead(stores, (x for group, field in places for x in _calls(group, first, field, decode)))


def _open(group: StoreGroup, path: str) -> object:
    return (found := group.get(path)) and found.attributes


def _calls(
    group: StoreGroup, first: StoreGroup | None, field: Wanted, decode: bool
) -> Iterator[Callable[[], object]]:
    with contextlib.suppress(DataError):  # Joining the group reports it.
        if isinstance(variable := group.get(field.path), StoreVariable):
            yield variable.find_chunks
            reference = first.variable(first.label, field.path) if first else None
            yield from inquiries(field, variable, reference, decode)


def _warn_of_absent_chunks(arrays: list[ZarrArray]) -> None:
    """An array that has no chunk at all has given a warning of its own."""
    counts = {array: array.absent for array in arrays}
    gaps = {
        array: (absent, total) for array, (absent, total) in counts.items() if 0 < absent < total
    }
    if not gaps:
        return
    absent, total = map(sum, zip(*gaps.values(), strict=True))
    others = f" and {len(gaps) - 1:,} more {'arrays' if len(gaps) > 2 else 'array'}"
    warn(
        f"{absent:,} of {total:,} chunks of {next(iter(gaps)).what}{others * (len(gaps) > 1)} are "
        "absent, and read as the fill value; writers leave out chunks that hold nothing else, but "
        "so does a copy that was cut short"
    )
