"""Builds fields out of whole rows with NumPy, for what kernels cannot read."""

from collections.abc import Mapping

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.model.storage import Column, ForeignPart, MemoryPart
from stoker.sources.model.view import Layout


def rows_needed(layouts: list[Layout], first_rows: Array) -> Array:
    offsets = np.unique(np.concatenate([layout.offsets.ravel() for layout in layouts]))
    return np.unique(np.add.outer(first_rows, offsets))


def assemble(
    layout: Layout,
    target: Array,
    first_rows: Array,
    origins: Array | None,
    rows: Array,
    values: Mapping[Column, Array],
) -> None:
    """Fill `target`, given the `values` of each column at the sorted `rows`."""
    elements = target.reshape(len(target), -1, *layout.element_shape)
    found = rows.searchsorted(np.add.outer(first_rows, layout.offsets.ravel()))
    for index, member in enumerate(layout.members):
        places = np.flatnonzero(layout.which == index)
        stored, picked = values[member.column], found[:, places]
        if origins is None or not layout.patched:
            elements[:, places] = stored[picked]
            continue
        axes = tuple(range(-origins.shape[1], 0))
        patches = np.lib.stride_tricks.sliding_window_view(stored, elements.shape[axes[0] :], axes)
        # Put the corner's axes next to the row's, where one index array each can pick them.
        patches = np.moveaxis(patches, [a + axes[0] for a in axes], range(1, 1 + len(axes)))
        elements[:, places] = patches[(picked, *origins.T[..., np.newaxis])]


def read_objects(column: Column, rows: Array) -> tuple[Array, dict[int, DataError]]:
    """The Python objects at sorted, distinct `rows`, and the errors of those that failed."""
    values, errors = np.empty((len(rows), *column.row_shape), object), {}
    parts = column.part_of(rows)
    for number in np.unique(parts):
        part, places = column.parts[number], np.flatnonzero(parts == number)
        local = rows[places] - column.starts[number]
        if isinstance(part, MemoryPart):
            values[places] = part.array[local]
        elif isinstance(part, ForeignPart):
            runs = _runs(local, part.group_rows)
            boxes = [(slice(int(local[run[0]]), int(local[run[-1]]) + 1),) for run in runs]
            for run, value in zip(runs, part.read(boxes), strict=True):
                if isinstance(value, DataError):
                    errors.update(dict.fromkeys(rows[places[run]].tolist(), value))
                else:
                    values[places[run]] = value
    return values, errors


def _runs(rows: Array, group_rows: int) -> list[Array]:
    """The places of consecutive rows in one row group, which one call can read."""
    apart = (np.diff(rows) > 1) | (np.diff(rows // group_rows) > 0)
    return np.split(np.arange(len(rows)), np.flatnonzero(apart) + 1)


def samples_using(row: int, layout: Layout, first_rows: Array) -> list[int]:
    samples: list[int] = np.flatnonzero(np.isin(row - first_rows, layout.offsets)).tolist()
    return samples
