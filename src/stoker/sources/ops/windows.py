"""Samples that are runs of rows."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.samples import AllRows, Runs
from stoker.sources.model.view import View
from stoker.sources.ops.selection import Names, layout_of
from stoker.units import parse_array, parse_count, parse_flag

WindowSize: TypeAlias = int | Mapping[str, tuple[Names, int | Sequence[int]]]

# So that sums of rows, offsets and strides fit 64 bits.
_MOST_ROWS = 1 << 60


def windows(
    view: View, size: WindowSize, stride: int, across_files: bool, pad: str | None = None
) -> View:
    stride, across_files = parse_count(stride, "stride"), parse_flag(across_files, "across_files")
    if stride * view.row_step > _MOST_ROWS:
        raise ConfigError(f"a stride of {stride} rows is larger than any data")
    view.require_stored_arrays("windows", view.layouts)
    if view.patch:
        raise ConfigError("take windows before patches, so that a window's rows share one place")
    if across_files and view.table.parts_are_groups:
        raise ConfigError("a window never crosses a group, so across_files cannot go with groups=")
    if across_files:
        view.require_fixed_shapes()
    firsts, lengths = _stretches(view, across_files)

    if isinstance(size, Mapping):
        wanted = _parse_offsets(view, size)
        span = max(int(offsets.max()) for _, offsets in wanted.values()) + 1
        _check_fit(view, span, firsts, lengths)
    else:
        span = parse_count(size, "size")
        _check_fit(view, span, firsts, lengths)
        wanted = {name: (layout, np.arange(span)) for name, layout in view.layouts.items()}

    long_enough = lengths >= span
    counts = (lengths[long_enough] - span) // stride + 1
    samples = Runs(view.samples, firsts[long_enough], counts, stride, is_subset=stride > span)
    if across_files and span > 1:
        _check_times(view, samples, (span - 1) * view.row_step)
    layouts = {
        name: _repeat(layout, offsets * view.row_step) for name, (layout, offsets) in wanted.items()
    }
    return replace(view, samples=samples, layouts=layouts, row_step=view.row_step * stride)


def _parse_offsets(
    view: View, size: Mapping[str, tuple[Names, int | Sequence[int]]]
) -> dict[str, tuple[FieldLayout, Array]]:
    """Each field's layout and row offsets, counted from the lowest offset of all."""
    form = 'size must be an int or look like {"x": ("field", [-1, 0]), "y": ("field", [1])}'
    wanted = {}
    for name, entry in size.items():
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            raise ConfigError(f"{form}, not {entry!r} for {name!r}")
        offsets = parse_array(entry[1], f"the offsets of {name!r}", object)
        whole = all(isinstance(offset, numbers.Integral) for offset in offsets.flat)
        if not whole or offsets.ndim > 1 or not offsets.size:
            raise ConfigError(f"{form}, not {entry!r} for {name!r}")
        wanted[name] = (layout_of(view, entry[0]), offsets)
    if not wanted:
        raise ConfigError(form)
    # In Python's own integers, which cannot overflow.
    every = [int(offset) for _, offsets in wanted.values() for offset in offsets.flat]
    lowest, highest = min(every), max(every)
    if max(-lowest, highest) > _MOST_ROWS:
        raise ConfigError(f"a window of offsets {lowest} to {highest} is larger than its data")
    return {name: (x, offsets.astype(np.int64) - lowest) for name, (x, offsets) in wanted.items()}


def _stretches(view: View, across_files: bool) -> tuple[Array, Array]:
    """The first id and the length of each stretch of samples that are neighbours in the data."""
    if isinstance(view.samples, AllRows):
        firsts = view.table.parts.starts[: 1 if across_files else -1]
    else:
        found = [np.zeros(0, np.int64)]
        before = -1 - view.row_step
        for first, rows in view.samples.scan():
            rows = np.concatenate([[before], rows])
            broken = np.diff(rows) != view.row_step
            if not across_files:
                broken |= np.diff(view.table.part_of(rows)) != 0
            found.append(first + np.flatnonzero(broken))
            before = rows[-1]
        firsts = np.concatenate(found)
    return firsts, np.diff(firsts, append=len(view.samples))


def _check_fit(view: View, span: int, firsts: Array, lengths: Array) -> None:
    kind = "groups" if view.table.parts_are_groups else "files or runs of neighbouring rows"
    short = np.flatnonzero(lengths < span)
    if len(short) == len(lengths):
        hint = "; a window never spans the rows that a subset or a shuffled split leaves out"
        raise ConfigError(
            f"a window of {span} rows is larger than its data: the longest of the {len(lengths)} "
            f"{kind} has {lengths.max(initial=0)} rows{hint * view.samples.is_subset}"
        )
    if len(short):
        warn(
            f"{len(short)} of {len(lengths)} {kind} are too short for a window of {span} rows and "
            f"give no samples; the first starts at {view.name(firsts[short[0]])}"
        )


def _check_times(view: View, samples: Runs, reach: int) -> None:
    """Warn if a window, which ends `reach` rows after its first, spans a jump in time."""
    jumps = view.table.time_jumps() if view.table.time_jumps else {}
    places = np.array(sorted(jumps), np.int64)
    for _, rows in samples.scan() if jumps else ():
        following = places.searchsorted(rows, side="right")
        spanned = following[places.searchsorted(rows + reach, side="right") > following]
        if len(spanned):
            row = int(places[spanned[0]])
            others = f", and at {len(jumps) - 1} more places" * (len(jumps) > 1)
            warn(
                f"windows span a break in time: {jumps[row]} at {view.table.name_row(row)}"
                f"{others}; check that the files are complete and in order"
            )
            return


def _repeat(layout: FieldLayout, row_offsets: Array) -> FieldLayout:
    offsets = np.asarray(np.add.outer(row_offsets, layout.offsets))
    return replace(layout, offsets=offsets, which=np.broadcast_to(layout.which, offsets.shape))
