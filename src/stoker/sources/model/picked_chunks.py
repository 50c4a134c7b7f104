"""The chunk index of some of an array's values: only the chunks under them, and where in each."""

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.fields import Array
from stoker.sources.model.parts import RUN, UNWRITTEN, ChunkIndex, Part, Scattered

# Along one axis: one index, which drops the axis, or several. Even steps are always a `range`.
Pick: TypeAlias = int | range | Array

# An uncompressed chunk is cut where this many bytes of it are left out, so that they are not
# fetched. The chunks' number counts in what checkpoints replay.
_GAP_BYTES = 128 << 10


class _Axis(NamedTuple):
    """How one axis of the picked values lies in the stored chunks."""

    chunks: Array  # The stored chunk of each cell.
    side: int
    start: int = 0
    step: int = 1
    scattered: Scattered | None = None

    @property
    def reach(self) -> int:
        """The most stored places from the first value of a cell to its last."""
        return self.scattered.reach if self.scattered else (self.side - 1) * self.step


def picked_index(part: Part, picks: tuple[Pick, ...], *, cut_at_gaps: bool) -> ChunkIndex:
    index = part.index
    assert index
    assert not index.scattered
    axes, is_cut = [], cut_at_gaps and not index.codecs
    stored = (part.shape[1:], index.chunk_shape[1:], index.strides[1:])
    for pick, length, side, stride in zip(picks, *stored, strict=True):
        gap = max(_GAP_BYTES // stride, 1) if is_cut else length
        if isinstance(pick, int):
            axes.append(_Axis(np.array([pick // side]), 1, pick % side))
        elif isinstance(pick, range) and pick == range(length):
            axes.append(_Axis(np.arange(-(-length // side)), side))
        else:
            axes.append(_axis_of(pick if isinstance(pick, range) else pick.tobytes(), side, gap))

    grid = index.chunks.reshape(-1, *part.grid[1:])
    chunks = grid[np.ix_(np.arange(len(grid)), *(axis.chunks for axis in axes))]
    rows, row_stride = index.chunk_shape[0], index.strides[0]
    with_strides = list(zip(axes, index.strides[1:], strict=True))
    reach = sum(axis.reach * stride for axis, stride in with_strides)
    if is_cut and rows > 1 and row_stride - reach > _GAP_BYTES:
        chunks, rows = _row_by_row(chunks, part.shape[0], rows, row_stride), 1
    kept = [x for x, pick in zip(with_strides, picks, strict=True) if not isinstance(pick, int)]
    scattered = (None, *(axis.scattered for axis, _ in kept))
    return index._replace(
        chunks=chunks.ravel(),
        chunk_shape=(rows, *(axis.side for axis, _ in kept)),
        strides=(row_stride, *(axis.step * stride for axis, stride in kept)),
        start=index.start + sum(axis.start * stride for axis, stride in with_strides),
        decoded_bytes=part.chunk_bytes,
        scattered=scattered if any(scattered) else (),
    )


def _row_by_row(chunks: Array, count: int, rows: int, stride: int) -> Array:
    whole, within = np.divmod(np.arange(count), rows)
    chunks = chunks[whole].reshape(count, math.prod(chunks.shape[1:]))
    chunks["offset"] += within[:, None] * stride * (chunks["offset"] != UNWRITTEN)
    return chunks


# The many parts of one column are nearly always chunked alike.
@functools.lru_cache(16)
def _axis_of(pick: range | bytes, side: int, gap: int) -> _Axis:
    """`gap` is the most places that may lie between neighbouring values of one cell."""
    if isinstance(pick, range):
        if 0 < pick.step <= gap and pick[0] // side == pick[-1] // side:
            return _Axis(np.array([pick[0] // side]), len(pick), pick[0] % side, pick.step)
        indices = np.arange(pick.start, pick.stop, pick.step)
    else:
        indices = np.frombuffer(pick, np.int64)
    chunks, places = np.divmod(indices, side)

    # The grid stays regular if the same run is taken from one chunk after another.
    count = int((chunks != chunks[0]).argmax()) or len(chunks)
    start, step = int(places[0]), int(places[1] - places[0]) if count > 1 else 1
    cell, nth = np.divmod(np.arange(len(indices)), count)
    firsts = chunks[::count]
    is_even = 0 < step <= gap and (indices == firsts[cell] * side + start + nth * step).all()
    if is_even and (chunks == firsts[cell]).all() and len(np.unique(firsts)) == len(firsts):
        return _Axis(firsts, count, start, step)

    order = indices.argsort(kind="stable")
    is_new = np.append(True, (np.diff(chunks[order]) > 0) | (np.diff(places[order]) > gap))
    # Cells are numbered as they first appear, so that a patch touches consecutive ones.
    appearances = np.minimum.reduceat(order, np.flatnonzero(is_new))
    cells = np.empty_like(order)
    cells[order] = appearances.argsort().argsort()[is_new.cumsum() - 1]
    return _Axis(chunks[np.sort(appearances)], side, scattered=_scattered(cells, places))


def _scattered(cells: Array, places: Array) -> Scattered:
    bounds = np.minimum.accumulate(cells[::-1])[::-1], np.maximum.accumulate(cells)
    indices = np.lexsort((places, cells))
    cells, places = cells[indices], places[indices]

    # Of each value, towards the next. A run also ends where its step or direction changes.
    steps, directions = np.diff(places, append=0), np.diff(indices, append=0)
    ends_cell = np.diff(cells, append=-1) != 0
    ends = ends_cell | (steps == 0) | (abs(directions) != 1)
    ends[1:] |= ((np.diff(steps) != 0) | (np.diff(directions) != 0)) & ~ends[:-1]
    firsts = np.flatnonzero(np.append(True, ends[:-1]))
    runs = np.empty(len(firsts), RUN)
    runs["place"], runs["index"] = places[firsts], indices[firsts]
    runs["count"] = np.diff(firsts, append=len(places))
    runs["step"] = np.where(ends[firsts], 1, steps[firsts])
    runs["direction"] = np.where(ends[firsts], 1, directions[firsts])

    first_runs = cells[firsts].searchsorted(np.arange(cells[-1] + 2))
    reaches = places[ends_cell] - runs["place"][first_runs[:-1]]
    return Scattered(runs, first_runs, np.stack(bounds, axis=1), int(reaches.max()))
