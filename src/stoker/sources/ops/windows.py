"""Samples that are runs of rows."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.positions import Positions
from stoker.sources.model.samples import Runs
from stoker.sources.model.view import View
from stoker.sources.ops.frame_files import warn_of_unrelated_frames
from stoker.sources.ops.padded_windows import PaddedWindows, padded, require_paddable
from stoker.sources.ops.selection import Names, layout_of
from stoker.sources.ops.stretches import stretches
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
    view.require_no_draw("windows")
    if view.patch:
        raise ConfigError("take windows before patches, so that a window's rows share one place")
    if across_files and view.table.parts_are_groups:
        raise ConfigError("a window never crosses a group, so across_files cannot go with groups=")
    firsts, lengths = stretches(view, across_files)

    if isinstance(size, Mapping):
        wanted = _parse_offsets(view, size)
        lowest = min(int(offsets.min()) for _, offsets in wanted.values())
        span = max(int(offsets.max()) for _, offsets in wanted.values()) - lowest + 1
    else:
        lowest, span = 0, parse_count(size, "size")
    if pad is None:
        _check_fit(view, span, firsts, lengths)
    else:
        require_paddable(view, pad, span)
    if span > 1:
        warn_of_unrelated_frames(view, firsts[lengths > 1], lengths[lengths > 1], across_files)
    if not isinstance(size, Mapping):
        wanted = {name: (layout, np.arange(span)) for name, layout in view.layouts.items()}
    if across_files:
        replace(view, layouts={name: x for name, (x, _) in wanted.items()}).require_fixed_shapes()

    samples: Runs
    if pad is None:
        long_enough = lengths >= span
        counts = (lengths[long_enough] - span) // stride + 1
        samples = Runs(view.samples, firsts[long_enough], counts, stride, is_subset=stride > span)
        wanted = {name: (layout, offsets - lowest) for name, (layout, offsets) in wanted.items()}
    else:
        samples = PaddedWindows(view.samples, firsts, lengths, stride, is_subset=stride > span)
    if across_files and span > 1:
        _check_times(view, samples, 0 if pad is None else lowest, (span - 1) * view.row_step + 1)
    layouts = {
        name: _repeat(layout, offsets * view.row_step) for name, (layout, offsets) in wanted.items()
    }
    result = replace(view, samples=samples, layouts=layouts, row_step=view.row_step * stride)
    return result if pad is None else padded(result, {x: y for x, (_, y) in wanted.items()}, pad)


def _parse_offsets(
    view: View, size: Mapping[str, tuple[Names, int | Sequence[int]]]
) -> dict[str, tuple[FieldLayout, Array]]:
    """Each field's layout and row offsets."""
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
    return {name: (x, offsets.astype(np.int64)) for name, (x, offsets) in wanted.items()}


def _check_fit(view: View, span: int, firsts: Array, lengths: Array) -> None:
    is_grouped = view.table.parts_are_groups or view.samples.groups(firsts[:0]) is not None
    kind = "groups" if is_grouped else "files or runs of neighbouring rows"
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


def _check_times(view: View, samples: Runs, offset: int, rows: int) -> None:
    """Warn if a window, of so many `rows` from `offset` on, spans a jump in time."""
    jumps = view.table.time_jumps() if view.table.time_jumps else {}
    places = np.array(sorted(jumps), np.int64)
    for ids in samples.scan_ids() if jumps else ():
        first, end = Positions.of(samples, ids).run(offset, rows)
        following = places.searchsorted(first, side="right")
        spanned = following[places.searchsorted(end) > following]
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
