"""Whole fields, and their means and deviations."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array, Field
from stoker.native.hashing import sample_keys
from stoker.native.numbers import is_float, number_code
from stoker.sources.model.columns import Member, StoredMember
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.packing import Packing
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.ops.sweep import Piece, sweep_values
from stoker.sources.reading.immediate import read_now, require_one_size
from stoker.sources.reading.reader import open_reader

_FLOAT64 = np.dtype(np.float64)
# As float64 they stay in a core's cache through all the passes over them.
_VALUES_AT_ONCE = 1 << 17


class _Sums:
    """Running sums for each entry of the kept axis."""

    def __init__(self, entries: int) -> None:
        # Squares of the distances from the mean, which unlike raw squares do not cancel.
        self.counts, self.means, self.squares = np.zeros((3, entries))

    def add(self, where: slice, counts: Array, means: Array, squares: Array) -> None:
        step, before = means - self.means[where], self.counts[where]
        share = counts / np.maximum(before + counts, 1)
        self.squares[where] += squares + step * step * before * share
        self.means[where] += step * share
        self.counts[where] += counts

    def add_lines(self, stored: Array) -> None:
        lines = stored.astype(np.float64)
        missing = np.isnan(lines)
        counts = lines.shape[1] - np.count_nonzero(missing, axis=1)
        # Counted from one of its own values, a constant line has a deviation of exactly 0.
        firsts = lines[np.arange(len(lines)), missing.argmin(axis=1)]
        firsts[~np.isfinite(firsts)] = 0
        lines -= firsts[:, np.newaxis]
        lines[missing] = 0
        means = lines.sum(axis=1) / np.maximum(counts, 1)
        lines -= means[:, np.newaxis]
        lines[missing] = 0
        self.add(slice(None), counts, firsts + means, np.square(lines, out=lines).sum(axis=1))


def column(view: View, name: str) -> Array:
    if view.patch and name == ORIGIN:
        ids = np.arange(len(view.samples))
        return np.asarray(view.samples.origins(ids, sample_keys(0, 0, ids)))
    view = replace(view, layouts={name: view.layout(name)})
    view.require_fixed_shapes()
    field = view.decoded_fields[name]
    if view.encodings:
        first = read_now(open_reader(view), np.arange(min(len(view.samples), 1)))[name]
        field = Field(first.shape[1:], field.dtype)
    whole = np.empty((len(view.samples), *field.shape), field.dtype)
    for ids, box, values, _ in sweep_values(view, name, lambda piece: piece):
        if view.encodings:
            require_one_size(view, name, ids[0], values.shape[1:], field.shape)
        whole[:, *box][ids] = values
    return whole


def moments(view: View, name: str, keep_axis: int | None) -> tuple[Any, Any]:
    layout = view.layout(name)
    field, content = view.decoded_fields[name], layout.content
    if content:
        field = Field(layout.outer_shape + content.shape, content.dtype)
    shape = field.shape
    if number_code(field.dtype) is None:
        raise ConfigError(f"field {name!r} is {layout.field}; moments need real numbers")
    if keep_axis is not None and (
        not isinstance(keep_axis, numbers.Integral)
        or keep_axis not in range(-len(shape), len(shape))
        or shape[keep_axis] == VARIES
    ):
        raise ConfigError(f"keep_axis={keep_axis!r} is no fixed axis of {name!r}, which is {shape}")

    def add_up(piece: Piece) -> tuple[slice, _Sums]:
        where, lines = slice(None), piece.values.reshape(1, -1)
        if content:
            lines = _lines_of_ragged(
                piece.values, None if keep_axis is None else keep_axis % len(shape)
            )
        elif keep_axis is not None:
            moved = np.moveaxis(piece.values, keep_axis % len(shape) + 1, 0)
            lines = moved.reshape(len(moved), -1)
            where = piece.box[keep_axis] if piece.box else where
        sums, step = _Sums(len(lines)), max(_VALUES_AT_ONCE // len(lines), 1)
        for first in range(0, lines.shape[1], step):
            sums.add_lines(lines[:, first : first + step])
        return where, sums

    view = replace(view, layouts={name: _with_missing_as_nan(layout)})
    total = _Sums(1 if keep_axis is None else shape[keep_axis])
    for where, sums in sweep_values(view, name, add_up):
        total.add(where, sums.counts, sums.means, sums.squares)
    if not total.counts.all():
        at = "" if keep_axis is None else f" at index {total.counts.argmin()} of the kept axis"
        raise DataError(f"field {name!r} has no values{at} that are not missing")
    mean, deviation = total.means, np.sqrt(total.squares / total.counts)
    return (mean[0], deviation[0]) if keep_axis is None else (mean, deviation)


def _lines_of_ragged(boxes: Array, axis: int | None) -> Array:
    """All the values of some samples' arrays, in a line for each entry of a sample's `axis`."""
    if axis is None:
        return np.concatenate(boxes.ravel().tolist(), axis=None)[np.newaxis]
    if (inner := axis + 1 - boxes.ndim) >= 0:
        lines = (np.moveaxis(x, inner, 0).reshape(x.shape[inner], -1) for x in boxes.flat)
        return np.concatenate(list(lines), axis=1)
    entries = [_lines_of_ragged(x, None)[0] for x in np.moveaxis(boxes, axis + 1, 0)]
    padded = np.full((len(entries), max(map(len, entries))), np.nan)
    for line, values in zip(padded, entries, strict=True):
        line[: len(values)] = values
    return padded


def _with_missing_as_nan(layout: FieldLayout) -> FieldLayout:
    as_numbers = [m for m in layout.members if not (m.unpacked and is_float(layout.dtype))]
    if not any(
        as_stored.packing and as_stored.packing.marks_missing
        for m in as_numbers
        for as_stored in m.stored
    ):
        return layout
    return replace(layout, members=tuple(map(_masking, layout.members)), dtype=_FLOAT64)


def _masking(member: Member) -> Member:
    """The same values as float64, with NaN for those that are missing."""

    def masked(as_stored: StoredMember) -> StoredMember:
        packing = as_stored.packing or Packing(_FLOAT64)
        if not member.unpacked:
            packing = packing._replace(dtype=_FLOAT64, scale=1.0, offset=0.0)
        elif not is_float(packing.dtype):
            packing = packing._replace(dtype=_FLOAT64)
        return as_stored._replace(packing=packing)

    return replace(member, stored=tuple(map(masked, member.stored)), unpacked=True)
