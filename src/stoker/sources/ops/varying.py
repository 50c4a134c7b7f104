"""Lets transforms bring stored arrays of varying height and width to one size."""

import functools
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array, VaryingArrays
from stoker.native.numbers import number_code
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.parts import ArrayPart
from stoker.sources.model.samples import AllRows
from stoker.sources.model.view import View
from stoker.sources.ops.one_part import around
from stoker.sources.reading.immediate import read_now
from stoker.sources.reading.reader import Reader, open_reader, row_fault

_OPEN_READERS = 16


def can_defer(view: View, name: str) -> bool:
    """Whether a field is of the kind that earlier releases deferred: an array for each sample.

    Their checkpoints replay the order of that view. For all else, `View.boxing` does better.
    """
    table, layout = view.table, view.layouts[name]
    is_plain = table.own_parts is None and view.draw is None and not layout.joint
    has_rows_alone = all(not x.offsets and (x.shapes[:, 0] == 1).all() for x in layout.columns)
    is_unpadded = not view.samples.has_limits
    return is_plain and has_rows_alone and is_unpadded and number_code(layout.dtype) is not None


def defer_varying(view: View, names: Collection[str]) -> tuple[View, dict[str, VaryingArrays]]:
    """Leave the fields in `names`, whose shapes vary, to their transforms.

    In the new view such a field holds row numbers, and its `VaryingArrays` reads one such row.
    """
    rows = {view.layouts[name]: _VaryingRows(view, name) for name in names}
    deferred = {x: VaryingArrays(view.fields[x], rows[view.layouts[x]].read) for x in names}
    if not deferred:
        return view, {}
    starts = view.table.parts.starts
    parts = tuple(map(ArrayPart, np.split(np.arange(starts[-1]), starts[1:-1])))
    numbers = FieldLayout.of(Member.whole(Column("row", parts)))
    return replace(view, layouts={**view.layouts, **dict.fromkeys(deferred, numbers)}), deferred


class _VaryingRows:
    """Reads single rows of a field whose shape differs from part to part."""

    def __init__(self, view: View, name: str) -> None:
        self._name = name
        rows = AllRows(view.table.row_count)
        self._view = replace(view, samples=rows, layouts={name: view.layouts[name]})
        self._reader = functools.lru_cache(_OPEN_READERS)(functools.partial(_open, self._view))

    def read(self, row: int) -> Array:
        table = self._view.table
        first_row = int(table.parts.first_rows()[table.part_of(row)])
        reader = self._reader(first_row)
        try:
            values: Array = read_now(reader, np.array([row]))[self._name][0]
        except DataError as error:  # The loader names the sample itself.
            place = str(row_fault(reader.view, row, self._name, ""))
            raise DataError(str(error).removeprefix(place)) from error
        return values


def _open(view: View, first_row: int) -> Reader:
    return open_reader(around(view, first_row))
