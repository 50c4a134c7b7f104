"""Builds fields out of whole rows with NumPy, for what kernels cannot read."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.sources.model.columns import Member
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.positions import Positions
from stoker.sources.model.view import View


class RowUses(NamedTuple):
    """Rows of one member, each with the sample and the element of a field that it goes to."""

    member: Member
    piece: int
    rows: Array  # The column's own.
    samples: Array
    elements: Array
    is_blank: Array  # Whether the element is zeros instead, shaped like that row.

    def only(self, chosen: Array) -> "RowUses":
        arrays = (self.rows, self.samples, self.elements, self.is_blank)
        return RowUses(self.member, self.piece, *(x[chosen] for x in arrays))


def row_uses(layout: FieldLayout, positions: Positions) -> Iterator[RowUses]:
    """One for each of the layout's copies."""
    count = len(positions.rows)
    for copy in layout.copies():
        rows, is_padding = positions.in_column(copy.member.column).each(copy.offset, copy.rows)
        elements = copy.first_element + copy.element_step * np.arange(copy.rows)
        places = np.arange(count).repeat(copy.rows), np.tile(elements, count)
        is_blank = is_padding.ravel() & layout.pads_with_zero
        yield RowUses(copy.member, copy.piece, rows.ravel(), *places, is_blank)


def rows_of(uses: Iterable[RowUses]) -> Array:
    """Sorted and distinct."""
    return np.unique(np.concatenate([x.rows for x in uses]))


def put_rows(
    layout: FieldLayout,
    uses: RowUses,
    target: Array,
    origins: Array | None,
    values: Array,
    found: Array,
) -> None:
    """Fill those elements of `target`. The row of use `k` is `values[found[k]]`."""
    if layout.patched:
        assert origins is not None
        picked = _patches(layout, values, found, origins[uses.samples], uses.is_blank)
    else:
        picked = values[found]
        if uses.is_blank.any():
            picked[uses.is_blank] = _blank(picked[uses.is_blank])
    if layout.boxed:
        boxes = target.reshape(len(target), -1)[uses.samples, uses.elements]
        for box, row in zip(boxes, picked, strict=True):
            _piece_of(layout, uses, box, 0)[...] = row
    else:
        elements = target.reshape(len(target), -1, *layout.element_shape)
        _piece_of(layout, uses, elements, 2)[uses.samples, uses.elements] = picked


def _piece_of(layout: FieldLayout, uses: RowUses, elements: Array, leading: int) -> Array:
    if not layout.joint:
        return elements
    axis, lengths = layout.joint
    first = sum(lengths[: uses.piece])
    whole = (slice(None),) * (leading + axis)
    piece = elements[(*whole, slice(first, first + lengths[uses.piece]))]
    lacks_axis = len(uses.member.shape) < len(layout.element_shape)
    return piece.squeeze(leading + axis) if lacks_axis else piece


def _patches(
    layout: FieldLayout, values: Array, found: Array, corners: Array, is_blank: Array
) -> Array:
    axes = tuple(range(-corners.shape[1], 0))
    shape = layout.element_shape[axes[0] :]
    sides = np.minimum(shape, values.shape[axes[0] :]).tolist()
    patches = np.lib.stride_tricks.sliding_window_view(values, sides, axes)
    # Put the corner's axes next to the row's, where one index array each can pick them.
    patches = np.moveaxis(patches, [a + axes[0] for a in axes], range(1, 1 + len(axes)))
    picked: Array = patches[(found, *corners.T)]
    if is_blank.any():
        picked[is_blank] = _blank(picked[is_blank])
    if tuple(sides) == shape:
        return picked
    filled = np.full((*picked.shape[: axes[0]], *shape), layout.fill, layout.dtype)
    filled[(slice(None),) * (filled.ndim - len(sides)) + tuple(map(slice, sides))] = picked
    return filled


def _blank(values: Array) -> Array:
    """Zeros, or for text and ragged rows, empty ones."""
    if values.dtype != object:
        return np.zeros_like(values)
    emptied = (x[:0] if isinstance(x, str | bytes | np.ndarray) else None for x in values.flat)
    return np.fromiter(emptied, object, values.size).reshape(values.shape)


def blank_rows(view: View, name: str, ids: Array) -> Array | None:
    """Which elements of these samples' windows only pad them with zeros, if any may."""
    layout = view.layouts.get(name)
    if not (layout and layout.pads_with_zero):
        return None
    found = np.ones((len(ids), math.prod(layout.outer_shape)), bool)
    for uses in row_uses(layout, Positions.of(view.samples, ids)):
        found[uses.samples, uses.elements] &= uses.is_blank
    return found.ravel()
