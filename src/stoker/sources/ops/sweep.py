"""One pass over a view, in stored order, on all cores and in bounded memory."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.prefetch.pool import Pool, usable_cores
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.parts import Box
from stoker.sources.model.spans import RowSpan
from stoker.sources.model.view import View
from stoker.sources.ops.one_part import around
from stoker.sources.ops.tiles import tile
from stoker.sources.reading.computed import computed_fields
from stoker.sources.reading.immediate import read_now, try_reading
from stoker.sources.reading.reader import Reader, open_reader

Result = TypeVar("Result")

_PIECE_BYTES = 4 << 20
_PIECE_SAMPLES = 1 << 17
_MOST_THREADS = 16
_RAGGED_GROUPS = 4


class Piece(NamedTuple):
    """Some samples of a field: whole if `box` is empty, else that box of each."""

    ids: Array
    box: Box
    values: Array
    faults: Mapping[int, DataError] = {}  # By index in `ids`. Only a tolerant sweep has any.


def sweep(view: View, visit: Callable[[Reader, Array], Result]) -> Generator[Result, None, None]:
    """What `visit(reader, ids)` gives for each run of whole samples. A run has one shape."""
    runs = _runs(view, view.shapes_vary, lambda part: _piece_size(part, _sample_bytes(part)))
    return _in_parallel(view, visit, runs)


def sweep_values(
    view: View, name: str, visit: Callable[[Piece], Result], *, tolerant: bool = False
) -> Iterator[Result]:
    """What `visit` gives for each piece of one field. Large rows come in several."""

    def read(reader: Reader, ids: Array, box: Box) -> Result:
        if tolerant:
            arrays, _, faults = try_reading(reader, ids)
            return visit(Piece(ids, box, arrays[name], faults))
        return visit(Piece(ids, box, read_now(reader, ids)[name]))

    layout = view.layout(name)
    view = replace(view, layouts={name: layout})
    # Each tile and each shape needs a reader, and one of a single file is far cheaper to open.
    by_part = view.shapes_vary or (
        _tile_of(view)[0] != layout.element_shape and not layout.offsets.any()
    )
    runs = _runs(view, by_part, lambda part: _piece_size(part, _tile_of(part)[1]))
    return _in_parallel(view, read, (piece for run in runs for piece in _tiles(*run)))


def _in_parallel(
    whole: View, work: Callable[..., Result], pieces: Iterator[tuple[Any, ...]]
) -> Generator[Result, None, None]:
    """Each piece is a view, then what `work` takes after that view's reader."""
    reader_of = functools.lru_cache(1)(open_reader)
    works = (functools.partial(work, reader_of(view), *rest) for view, *rest in pieces)
    # On remote data, threads mostly wait.
    threads = _MOST_THREADS if whole.table.is_remote else min(usable_cores(), _MOST_THREADS)
    with contextlib.closing(Pool(threads)) as pool:
        yield from pool.ordered(works, ahead=threads)


def _runs(
    view: View, by_part: bool, size_in: Callable[[View], int]
) -> Iterator[tuple[View, Array]]:
    count, first, current = len(view.samples), 0, None
    order = None
    if not view.samples.ascending:
        order = view.samples.rows(np.arange(count)).argsort(kind="stable")
    column = _largest(view).columns[0]
    is_aligned = column.offsets is None and column.row_map is None
    while first < count:
        if current is None or by_part:
            sample = first if order is None else order[first]
            current = around(view, sample) if by_part else view
            size = size_in(current)
        ids = np.arange(first, min(first + size + 1, count))
        ids = ids if order is None else order[ids]
        rows = view.samples.rows(ids)
        if len(ids) > size and not is_aligned:
            ids = ids[:size]
        elif len(ids) > size:  # End where a row group does, lest it be decoded twice.
            group_starts = column.group_starts
            last_group = group_starts[group_starts.searchsorted(rows[-1], side="right") - 1]
            ids = ids[: rows.searchsorted(last_group) or size]
        if by_part:
            starts = view.table.parts.starts
            ids = ids[: rows.searchsorted(starts[starts.searchsorted(rows[0], side="right")])]
        yield current, ids
        first += len(ids)


def _largest(view: View) -> FieldLayout:
    return max(view.layouts.values(), key=_bytes_of)


def _sample_bytes(view: View) -> int:
    return sum(map(_bytes_of, view.layouts.values()))


def _bytes_of(layout: FieldLayout) -> int:
    if layout.dtype.hasobject and (groups := layout.columns[0].parts[0].groups):
        return layout.which.size * max(int(groups.row_sizes.max()), layout.dtype.itemsize)
    if not layout.boxed:
        return abs(layout.field.nbytes)
    return layout.which.size * RowSpan(layout.columns[0], 0, 1, ()).usual_row_bytes


def _piece_size(view: View, sample_bytes: int) -> int:
    if view.encodings:
        return 1
    return max(min(_PIECE_BYTES // sample_bytes, _PIECE_SAMPLES), _decoded_together(view))


def _decoded_together(view: View) -> int:
    """As many samples as hold a row group's worth of rows."""
    layout = _largest(view)
    column, rows_each = layout.columns[0], max(layout.which.size // len(layout.members), 1)
    part = column.parts[0]
    if column.offsets:  # Chunks ignore its rows, so a piece spans several.
        return int(
            max(_RAGGED_GROUPS * part.group_rows * column.row_starts[-1] // column.starts[-1], 1)
        )
    is_grouped = part.needs_whole_group or (part.dtype.hasobject and part.fallback)
    return max(part.group_rows // rows_each, 1) if is_grouped and not view.patch else 1


def _tile_of(view: View) -> tuple[tuple[int, ...], int]:
    """How much of each row to read at once, in whole chunks, and its bytes for one sample."""
    (layout,) = view.layouts.values()
    part = layout.members[0].column.parts[0]
    sides, nbytes = list(layout.element_shape), _bytes_of(layout)
    whole = view.patch or layout.field.dtype.hasobject or layout.joint or computed_fields(view)
    is_plain = not any(member.inner_shape or member.sparse for member in layout.members)
    # A library decodes whole rows, so it would do all its work again for each tile.
    if is_plain and not (whole or part.groups) and (part.in_memory or part.objects):
        steps = part.index.chunk_shape[1:] if part.index and part.index.codecs else [1] * len(sides)
        for axis, (length, step) in enumerate(zip(layout.element_shape, steps, strict=True)):
            fitting = _PIECE_BYTES * length // (_decoded_together(view) * nbytes)
            if fitting < length:
                sides[axis] = min(max(fitting // step, 1) * step, length)
                nbytes = nbytes // length * sides[axis]
    return tuple(sides), nbytes


def _tiles(view: View, ids: Array) -> Iterator[tuple[View, Array, Box]]:
    (layout,), (sides, _) = view.layouts.values(), _tile_of(view)
    if sides == layout.element_shape:
        yield view, ids, ()
        return
    cuts = (
        [slice(at, min(at + side, length)) for at in range(0, length, side)]
        for side, length in zip(sides, layout.element_shape, strict=True)
    )
    for box in itertools.product(*cuts):
        yield tile(view, box), ids, (*[slice(None)] * layout.which.ndim, *box)
