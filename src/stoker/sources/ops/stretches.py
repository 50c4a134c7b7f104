"""Finds the samples that are neighbours in the data, which alone may share a window."""

from collections.abc import Iterator

import numpy as np

from stoker.fields import Array
from stoker.sources.model.positions import Positions
from stoker.sources.model.samples import AllRows
from stoker.sources.model.view import View


def stretches(view: View, across_files: bool) -> tuple[Array, Array]:
    """The first id and the length of each stretch of samples that are neighbours."""
    if isinstance(view.samples, AllRows) and all(x.row_map is None for x in view.columns):
        firsts = view.table.parts.starts[: 1 if across_files else -1]
    else:
        found = [np.zeros(min(len(view.samples), 1), np.int64)]
        for ids in view.samples.scan_ids():
            ids = np.arange(max(ids[0] - 1, 0), ids[-1] + 1)
            found.append(ids[1:][_breaks(view, ids, across_files)])
        firsts = np.concatenate(found)
    return firsts, np.diff(firsts, append=len(view.samples))


def _breaks(view: View, ids: Array, across_files: bool) -> Array:
    """For each of these samples but the first, whether it is no neighbour of the one before."""
    positions, broken = Positions.of(view.samples, ids), np.zeros(len(ids) - 1, bool)
    for values, step in _steps(view, ids, positions):
        broken |= np.diff(values) != step
    if across_files:
        return broken
    rows, table = positions.rows, view.table
    if table.own_parts is not None or not view.samples.ascending:
        broken |= np.diff(table.part_of(rows)) != 0
    else:  # There are far fewer files to look for than rows.
        low, high = table.parts.starts.searchsorted(rows[[0, -1]], side="right")
        broken[rows.searchsorted(table.parts.starts[low:high]) - 1] = True
    return broken


def _steps(view: View, ids: Array, positions: Positions) -> Iterator[tuple[Array, int]]:
    """Numbers for each sample, with how much they rise from one neighbour to the next."""
    mapped = {x.row_map: x for x in view.columns if x.row_map is not None}
    for own in (positions, *map(positions.in_column, mapped.values())):
        yield own.rows, view.row_step
        if own.limits:
            yield own.limits.first, 0
    if (groups := view.samples.groups(ids)) is not None:
        yield groups, 0
