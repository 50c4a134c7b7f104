"""The fields of several sources, side by side."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.sources.model.columns import Column
from stoker.sources.model.composed import OwnRows, Through
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.meanings import Meaning
from stoker.sources.model.numbering import Numbering
from stoker.sources.model.samples import AllRows, Samples
from stoker.sources.model.table import Table
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.ops.computed import as_stored
from stoker.sources.ops.groups import Grouped, own_groups
from stoker.sources.ops.paired_times import warn_of_other_times


def joined(views: Sequence[View]) -> View:
    _require_fit(views)
    _warn_of_misordered_axes(views)
    warn_of_other_times(views)
    views = [labelled(as_stored(view)) for view in views]
    if len({(x.table.row_count, x.row_step, x.samples.describe()) for x in views}) > 1:
        views = [with_a_row_each(view) for view in views]
    leader = next((view for view in views if view.patch), views[0])
    samples, groups = leader.samples, [x for x in map(own_groups, views) if x]
    if groups:
        samples = Grouped(samples, Numbering.crossed(groups))
    layouts: dict[str, FieldLayout] = {}
    for view in views:
        layouts |= view.layouts
    table = _side_by_side([view.table for view in views])
    return replace(leader, table=table, samples=samples).with_layouts(layouts)


def labelled(view: View) -> View:
    """With columns that know their own files, and so can stand in another table."""
    return view.with_columns(lambda column: replace(column, labels=view.table.labels_of(column)))


def with_a_row_each(view: View) -> View:
    """The same samples in a table whose rows they are. Each column maps those to its own rows."""
    table, samples = view.table, view.samples
    while isinstance(samples, Grouped):
        samples = samples.parent
    if isinstance(samples, AllRows):
        return view

    @functools.cache  # Columns with one map share the work of following it.
    def row_map(old: Samples | None) -> Samples:
        return samples if old is None else Through(samples, old)

    def mapped(column: Column) -> Column:
        return replace(column, row_map=row_map(column.row_map))

    parts = Numbering.of(table.part_of(rows) for _, rows in samples.scan())
    labels = tuple(table.labels[k] for k in table.part_of(samples.rows(parts.first_rows())))
    jumps = table.time_jumps and functools.partial(_jumps_by_sample, table.time_jumps, samples)
    moved = view.with_columns(mapped)
    own = replace(moved.table, labels=labels, own_parts=parts, time_jumps=jumps)
    return replace(moved, table=own, samples=OwnRows(view.samples), row_step=1)


def jumps_of_all(tables: Sequence[Table], shifts: Sequence[int]) -> dict[int, str]:
    found = (
        (table.time_jumps(), k) for table, k in zip(tables, shifts, strict=True) if table.time_jumps
    )
    return {row + shift: how for jumps, shift in found for row, how in jumps.items()}


def describe_source(view: View) -> str:
    """For messages: its fields and its first file."""
    others = len(view.table.labels) - 1
    return f"{list(view.layouts)} of {view.table.labels[0]}{f' and {others:,} more' * bool(others)}"


def _require_fit(views: Sequence[View]) -> None:
    owners: dict[str, View] = {}
    for view in views:
        view.require_no_draw("a join")
        if len(view.samples) != len(views[0].samples):
            advice = "take the samples that they share with subset()"
            if 1 in (len(view.samples), len(views[0].samples)):
                advice = "to give every sample the single one, repeat it with subset([0] * n)"
            raise DataError(
                f"a join needs sources of one length, but {describe_source(views[0])} has "
                f"{len(views[0].samples):,} samples and {describe_source(view)} has "
                f"{len(view.samples):,}; {advice}"
            )
        for name in view.fields:
            if name == ORIGIN and name in owners:
                raise ConfigError("join first and take patches afterwards, so that they line up")
            if name in owners:
                raise ConfigError(
                    f"the field {name!r} is in both {owners[name].table.labels[0]} and "
                    f"{view.table.labels[0]}; rename or drop one with select()"
                )
            owners[name] = view
    if not len(views[0].samples):
        raise ConfigError("the sources have no samples to join")


def _warn_of_misordered_axes(views: Sequence[View]) -> None:
    """Other coordinates may be meant, as with a coarse input and a fine target. These are not."""
    earlier: list[Meaning] = []
    for view in views:
        members = (x for layout in view.layouts.values() for x in layout.members)
        own = [*dict.fromkeys(x.meaning for x in members if x.meaning and x.shape)]
        if found := next(filter(None, (x.misordered(earlier) for x in own)), ""):
            warn(f"{found}; join() leaves the values as they are, and slice() can reorder them")
        earlier += own


def _side_by_side(tables: Sequence[Table]) -> Table:
    parts = Numbering.crossed([table.parts for table in tables])
    rows = parts.first_rows()
    names = zip(*([x.labels[k] for k in x.part_of(rows).tolist()] for x in tables), strict=True)
    return replace(
        tables[0],
        labels=tuple(" and ".join(dict.fromkeys(x)) for x in names),
        parts_are_groups=any(table.parts_are_groups for table in tables),
        may_map=all(table.may_map for table in tables),
        time_jumps=functools.partial(jumps_of_all, tables, [0] * len(tables)),
        own_parts=parts,
    )


def _jumps_by_sample(find: Callable[[], dict[int, str]], samples: Samples) -> dict[int, str]:
    jumps, found = find(), {}
    for first, rows in samples.scan() if jumps else ():
        for place in np.flatnonzero(np.isin(rows, list(jumps))).tolist():
            found[first + place] = jumps[int(rows[place])]
    return found
