"""Builds fields out of whole rows with NumPy, for what kernels cannot read."""

from collections.abc import Mapping

import numpy as np

from stoker.fields import Array
from stoker.objects import own_objects
from stoker.sources.model.columns import Column
from stoker.sources.model.layouts import FieldLayout


def rows_needed(layouts: list[FieldLayout], first_rows: Array) -> Array:
    offsets = np.unique(np.concatenate([layout.offsets.ravel() for layout in layouts]))
    return np.unique(np.add.outer(first_rows, offsets))


def assemble(
    layout: FieldLayout,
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
    own_objects(target)


def samples_using(row: int, layout: FieldLayout, first_rows: Array) -> list[int]:
    samples: list[int] = np.flatnonzero(np.isin(row - first_rows, layout.offsets)).tolist()
    return samples
