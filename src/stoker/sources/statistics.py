"""Whole fields, and their means and deviations."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array, Field
from stoker.native.numbers import number_code
from stoker.sources.reading.immediate import open_reader, read_now, require_one_size
from stoker.sources.reading.reader import Reader
from stoker.sources.storage import Member, Packing
from stoker.sources.sweep import sweep
from stoker.sources.view import Layout, View

_FLOAT64 = np.dtype(np.float64)


class _Sums(NamedTuple):
    values: Array
    mean: Array
    squares: Array  # Of the distances from the mean, which unlike raw squares do not cancel.

    def join(self, other: "_Sums") -> "_Sums":
        values, step = self.values + other.values, other.mean - self.mean
        share = other.values / np.maximum(values, 1)
        squares = self.squares + other.squares + step * step * self.values * share
        return _Sums(values, self.mean + step * share, squares)


def column(view: View, name: str) -> Array:
    view = replace(view, layouts={name: view.layout(name)})
    view.require_fixed_shapes()
    field = view.decoded_fields[name]
    if view.encodings:
        first = read_now(open_reader(view), np.arange(min(len(view.samples), 1)))[name]
        field = Field(first.shape[1:], field.dtype)
    whole = np.empty((len(view.samples), *field.shape), field.dtype)
    for ids, values in sweep(view, lambda reader, ids: (ids, read_now(reader, ids)[name])):
        require_one_size(view, name, ids[0], values.shape[1:], field.shape)
        whole[ids] = values
    return whole


def moments(view: View, name: str, keep_axis: int | None) -> tuple[Any, Any]:
    layout = view.layout(name)
    shape = view.decoded_fields[name].shape
    if number_code(layout.dtype) is None:
        raise ConfigError(f"field {name!r} is {layout.field}; moments need real numbers")
    if keep_axis is not None and (
        keep_axis not in range(-len(shape), len(shape)) or shape[keep_axis] == VARIES
    ):
        raise ConfigError(f"keep_axis={keep_axis!r} is no fixed axis of {name!r}, which is {shape}")

    def add_up(reader: Reader, ids: Array) -> _Sums:
        values = read_now(reader, ids)[name]
        if keep_axis is None:
            return _sums_of(values.reshape(1, -1))
        moved = np.moveaxis(values, keep_axis % len(shape) + 1, 0)
        return _sums_of(moved.reshape(len(moved), -1))

    view = replace(view, layouts={name: _with_fills_as_nan(layout)})
    sums = functools.reduce(_Sums.join, sweep(view, add_up), _Sums(*np.zeros((3, 1))))
    if not sums.values.all():
        where = "" if keep_axis is None else f" at index {sums.values.argmin()} of the kept axis"
        raise DataError(f"field {name!r} has no values{where} that are not missing")
    mean, deviation = sums.mean, np.sqrt(sums.squares / sums.values)
    return (mean[0], deviation[0]) if keep_axis is None else (mean, deviation)


def _sums_of(lines: Array) -> _Sums:
    lines = lines.astype(np.float64)
    missing = np.isnan(lines)
    values = lines.shape[1] - np.count_nonzero(missing, axis=1)
    lines[missing] = 0
    mean = lines.sum(axis=1) / np.maximum(values, 1)
    lines -= mean[:, np.newaxis]
    lines[missing] = 0
    return _Sums(values, mean, np.square(lines, out=lines).sum(axis=1))


def _with_fills_as_nan(layout: Layout) -> Layout:
    packings = [pick.packing for m in layout.members if not m.unpacked for pick in m.picks]
    if not any(packing and packing.fills for packing in packings):
        return layout
    return replace(layout, members=tuple(map(_masking, layout.members)), dtype=_FLOAT64)


def _masking(member: Member) -> Member:
    if member.unpacked:
        return member
    picks = tuple(
        pick._replace(packing=Packing(_FLOAT64, fills=pick.packing.fills if pick.packing else ()))
        for pick in member.picks
    )
    return replace(member, picks=picks, unpacked=True)
