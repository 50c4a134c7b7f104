"""Warns where a join pairs rows of different dates."""

from collections.abc import Iterator, Sequence

import numpy as np

from stoker.errors import warn
from stoker.fields import Array
from stoker.sources.model.columns import Column
from stoker.sources.model.meanings import Meaning, RowDates
from stoker.sources.model.view import View

_MOST_SAMPLES = 1 << 16
# In seconds. Less than this may be rounding.
_LEAST_GAP = 1e-3


def warn_of_other_times(views: Sequence[View]) -> None:
    """Only sources that give the same stored rows are compared: others were shifted on purpose."""
    telling = [view for view in views if any(_meanings(view))]
    if len(telling) < 2:
        return
    count = len(views[0].samples)
    ids = np.arange(0, count, -(-count // _MOST_SAMPLES))
    by_rows: dict[bytes, list[tuple[View, Column, Meaning, Array]]] = {}
    for view in telling:
        if dated := next((x for x in _meanings(view) if x[1].is_dated), None):
            rows = dated[0].own_rows(view.samples.rows(ids)).astype(np.int64)
            if (rows != rows[0]).any():  # A single row is a map, of any date.
                by_rows.setdefault(rows.tobytes(), []).append((view, *dated, rows))
    for (first, first_column, meaning, rows), *others in by_rows.values():
        if not others or not (ours := meaning.dates(rows)):
            continue
        for view, column, other, _ in others:
            if (theirs := other.dates(rows)) and len(apart := _apart(ours, theirs, rows)):
                at, row = apart[0], int(rows[apart[0]])
                warn(
                    f"join() pairs {ours.show(ours.seconds[at])} "
                    f"({first.table.name_own_row(row, first_column)}) with "
                    f"{theirs.show(theirs.seconds[at])} ({view.table.name_own_row(row, column)}), "
                    "since it goes by position; unless that is meant, open the same dates in the "
                    "same order, or take those that the sources share with subset()"
                )
                return


def _meanings(view: View) -> Iterator[tuple[Column, Meaning]]:
    members = (x for layout in view.layouts.values() for x in layout.members)
    return ((x.column, x.meaning) for x in members if x.meaning)


def _apart(ours: RowDates, theirs: RowDates, rows: Array) -> Array:
    """Where they differ by a step or more. A sum over a step may be stamped anywhere in it."""
    step = min(_usual_step(x.seconds, rows) for x in (ours, theirs))
    is_apart = np.abs(ours.seconds - theirs.seconds) >= max(0.9999 * step, _LEAST_GAP)
    return np.flatnonzero(is_apart & (ours.clock == theirs.clock))


def _usual_step(seconds: Array, rows: Array) -> float:
    known = np.isfinite(seconds)
    in_order, places = np.unique(rows[known], return_index=True)
    steps = np.abs(np.diff(seconds[known][places])) / np.diff(in_order)
    steps = np.sort(steps[steps > 0])
    return float(steps[len(steps) // 2]) if len(steps) else 0.0
