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
            steps = _steps(view, ids, across_files)
            broken = np.any([np.diff(values) != step for values, step in steps], axis=0)
            found.append(ids[1:][broken])
        firsts = np.concatenate(found)
    return firsts, np.diff(firsts, append=len(view.samples))


def _steps(view: View, ids: Array, across_files: bool) -> Iterator[tuple[Array, int]]:
    """Numbers for each sample, with how much they rise from one neighbour to the next."""
    positions = Positions.of(view.samples, ids)
    mapped = {x.row_map: x for x in view.columns if x.row_map is not None}
    for own in (positions, *map(positions.in_column, mapped.values())):
        yield own.rows, view.row_step
        if own.limits:
            yield own.limits.first, 0
    if not across_files:
        yield view.table.part_of(positions.rows), 0
    if (groups := view.samples.groups(ids)) is not None:
        yield groups, 0
