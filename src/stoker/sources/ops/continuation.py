"""Continues each field of one source with the same field of the next, part after part."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stoker.fields import VARIES, Array
from stoker.sources.model.columns import Column, Member, Sparse
from stoker.sources.model.composed import Chained
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.samples import AllRows, Samples
from stoker.sources.model.view import View


def can_continue(layouts: Sequence[FieldLayout]) -> bool:
    """Whether they put their fields together in one way, from members of one kind."""
    first = layouts[0]
    fills = {x.fill.tobytes() for x in layouts if x.fill is not None}
    return len(fills) < 2 and all(
        np.array_equal(x.offsets, first.offsets)
        and (x.joint, x.patched, x.boxed) == (first.joint, first.patched, first.boxed)
        and x.pads_with_zero == first.pads_with_zero
        and all(_kind(a) == _kind(b) for a, b in _members_by_element([first, x])[0])
        for x in layouts
    )


class Continuation:
    """Makes the layouts of views that `can_continue`, each column and member once."""

    def __init__(self, views: Sequence[View]) -> None:
        self._views = views
        self._columns: dict[tuple[Column, ...], Column] = {}
        self._row_maps: dict[tuple[object, ...], Samples] = {}
        self._layouts: dict[tuple[FieldLayout, ...], FieldLayout] = {}

    def layout(self, name: str) -> FieldLayout:
        layouts = tuple(view.layouts[name] for view in self._views)
        if layouts not in self._layouts:
            members, which = _members_by_element(layouts)
            sides = zip(*(layout.element_shape for layout in layouts), strict=True)
            self._layouts[layouts] = replace(
                layouts[0],
                members=tuple(map(self._member, members)),
                which=which.reshape(layouts[0].which.shape),
                element_shape=tuple(x[0] if len({*x}) == 1 else VARIES for x in sides),
                fill=next((x.fill for x in layouts if x.fill is not None), None),
            )
        return self._layouts[layouts]

    def _member(self, members: Sequence[Member]) -> Member:
        first, sparse = members[0], [x.sparse for x in members if x.sparse]
        return replace(
            first,
            column=self._column(tuple(member.column for member in members)),
            stored=tuple(as_stored for member in members for as_stored in member.stored),
            unpacked=any(x.unpacked and x.has_packing for x in members),
            ragged=first.ragged if len({member.ragged for member in members}) == 1 else None,
            sparse=first.sparse
            and Sparse(
                self._member([x.indices for x in sparse]),
                first.sparse.width,
                tuple(width for x in sparse for width in x.widths),
                tuple(places for x in sparse for places in x.places),
            ),
        )

    def _column(self, columns: tuple[Column, ...]) -> Column:
        if columns not in self._columns:
            self._columns[columns] = Column(
                columns[0].name,
                tuple(part for column in columns for part in column.parts),
                "; ".join(dict.fromkeys(column.storage for column in columns)),
                offsets=columns[0].offsets and tuple(x for y in columns for x in y.offsets or ()),
                row_map=self._row_map(columns),
                labels=tuple(label for column in columns for label in column.labels),
            )
        return self._columns[columns]

    def _row_map(self, columns: Sequence[Column]) -> Samples | None:
        if all(column.row_map is None for column in columns):
            return None
        counts = [int(column.row_starts[-1]) for column in columns]
        pieces = [
            AllRows(n) if x.row_map is None else x.row_map
            for x, n in zip(columns, counts, strict=True)
        ]
        chained = Chained(pieces, np.cumsum([0, *counts[:-1]]).tolist())
        return self._row_maps.setdefault((*pieces, *counts), chained)


def _members_by_element(layouts: Sequence[FieldLayout]) -> tuple[list[list[Member]], Array]:
    """The distinct lists of each layout's member for one element, and which each element has."""
    which = np.stack([layout.which.ravel() for layout in layouts], axis=1)
    distinct, found = np.unique(which, return_inverse=True, axis=0)
    members = [
        [x.members[k] for x, k in zip(layouts, row, strict=True)] for row in distinct.tolist()
    ]
    return members, found


def _kind(member: Member) -> tuple[object, ...]:
    column = member.column
    is_flat = column.offsets is not None
    return len(column.row_shape), member.inner_shape, column.is_variable, is_flat, not member.sparse
