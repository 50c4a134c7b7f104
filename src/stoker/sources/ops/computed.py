"""Lets sources that compute their samples stand beside stored ones."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from stoker.sources.model.columns import Column, Member
from stoker.sources.model.computed import ComputedPart
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.table import Table
from stoker.sources.model.view import View
from stoker.sources.reading.stored import open_stored


def as_stored(view: View) -> View:
    """The same samples, in columns that can be sliced, and joined with any others."""
    table = view.table
    if table.open_reader is open_stored:
        return view
    rows = View.of(table, {column.name: Member.whole(column) for column in table.columns})

    def computed(column: Column) -> Column:
        runs = itertools.pairwise(column.starts.tolist())
        parts = tuple(ComputedPart(rows, column.name, first, end - first) for first, end in runs)
        return replace(column, parts=parts)

    stored = view.with_columns(computed)
    return replace(stored, table=replace(stored.table, open_reader=open_stored))


def computed_layouts(view: View, names: Sequence[str], table: Table) -> dict[str, FieldLayout]:
    """Fields of `view` as plain columns, for a `table` whose rows are its samples."""
    own = replace(view, layouts={name: view.layouts[name] for name in names}, draw=None)
    label, layouts = " and ".join(dict.fromkeys((table.labels[0], table.labels[-1]))), {}
    for name, layout in own.layouts.items():
        column = Column(name, (ComputedPart(own, name, 0, table.row_count),), labels=(label,))
        categories = layout.members[0].categories
        member = replace(Member.whole(column), ragged=layout.content, categories=categories)
        layouts[name] = FieldLayout.of(member)
    return layouts
