"""Joins each field's arrays into columns, with few round trips, and counts absent chunks."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from stoker.errors import DataError, warn
from stoker.sources.formats.conventions.anndata import SPARSE_MEMBERS
from stoker.sources.formats.conventions.arguments import SourceArguments
from stoker.sources.formats.conventions.columns import ColumnJoiner
from stoker.sources.formats.conventions.fields import Kind, Wanted
from stoker.sources.formats.conventions.inquiries import inquiries, readings, variables_of
from stoker.sources.formats.progress import Progress
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.lookups import MOST_AT_ONCE, run_ahead
from stoker.sources.formats.zarr.nodes import StoreGroup, StoreVariable
from stoker.sources.model.columns import Member


def look_up(groups: list[StoreGroup], request: SourceArguments) -> None:
    """Fetch together the metadata at the paths that are named, in the first of the groups."""
    paths, some = [*(request.fields or {}).values(), *request.helpers], groups[:MOST_AT_ONCE]
    run_ahead((x.lookups for x in some), (partial(x.get, path) for x in some for path in paths))


def join_groups(
    groups: list[StoreGroup], wanted: list[Wanted], decode: bool
) -> tuple[list[StoreGroup], list[str], dict[str, Member]]:
    """Those of the groups that have rows, the name of each part, and the fields' members."""
    # At a URL, a warning that may be needless costs less than a search for missing values.
    searches = all(group.lookups.store.is_local for group in groups)
    joiner = ColumnJoiner(wanted, decode, len(groups) > 1, searches)
    with_rows, arrays = [], []
    with Progress(f"Opening {groups[0].label}", len(groups), "stores or groups") as progress:
        for start in range(0, len(groups), MOST_AT_ONCE):
            some = groups[start : start + MOST_AT_ONCE]
            _fetch_ahead(some, groups[0] if len(groups) > 1 else None, wanted, decode)
            for group in progress.counting(some):
                if (opened := joiner.add(group, group.label)) is not None:
                    with_rows.append(group)
                    arrays += [
                        x.variable.array for x in opened if isinstance(x.variable, StoreVariable)
                    ]
            for group in some:
                group.lookups.forget()
    _warn_of_absent_chunks(list(dict.fromkeys(arrays)))
    members = joiner.finish() if with_rows else {}
    for doubt in joiner.doubts if with_rows else ():
        warn(doubt)
    return with_rows, joiner.labels, members


def _fetch_ahead(
    groups: list[StoreGroup], first: StoreGroup | None, wanted: list[Wanted], decode: bool
) -> None:
    remote = [group for group in groups if not group.lookups.store.is_local]
    stores = [group.lookups for group in remote]
    places = [(group, field) for group in remote for field in wanted]
    run_ahead(stores, (partial(_open, group, field) for group, field in places))
    run_ahead(stores, (x for group, field in places for x in _calls(group, first, field, decode)))


def _open(group: StoreGroup, field: Wanted) -> object:
    """Asks for the metadata of all the field's arrays together."""
    if field.offsets:
        group.ask_for([field.path, field.offsets])
    elif field.kind is not Kind.ATTRIBUTE and isinstance(
        found := group.get(field.path), StoreGroup
    ):
        found.ask_for(SPARSE_MEMBERS if field.kind is Kind.SPARSE else ("codes", "categories"))
    return [(x := group.get(stored.path)) and x.attributes for stored in variables_of(group, field)]


def _calls(
    group: StoreGroup, first: StoreGroup | None, field: Wanted, decode: bool
) -> Iterator[Callable[[], object]]:
    with contextlib.suppress(DataError):  # Joining the group reports it.
        yield from (partial(x, group) for x in readings(group, field, first is not None))
        references = variables_of(first, field) if first else []
        for number, stored in enumerate(variables_of(group, field)):
            if isinstance(variable := group.get(stored.path), StoreVariable):
                yield variable.find_chunks
                reference = None
                if first and number < len(references):
                    reference = first.variable(first.label, references[number].path)
                yield from inquiries(stored, variable, reference, decode)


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
