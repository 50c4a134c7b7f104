"""What holding a column's rows is counted as, in bytes, and which rows make a row group.

The reading code has similar sums, which may be tuned. These are frozen: do not merge the two.
"""

import math

import numpy as np

from stoker.fields import VARIES, Array
from stoker.loader.order import constants
from stoker.sources.model.columns import Column
from stoker.sources.model.parts import Part
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.spans import RowSpan, row_spans, stored_row_bytes
from stoker.sources.model.view import View


def counted_spans(view: View) -> list[RowSpan]:
    """The spans that compete for memory, and so may decide whether and how rows are streamed.

    Variable-length rows in local files never do: each is as cheap to read alone as in a group.
    They are kept if the others leave room.
    """
    spans = row_spans(view, lambda column: constants.WIDEST_GAP * _first_group_rows(column))
    return [span for span in spans if _competes(span.column)]


def group_rows(part: Part) -> int:
    if part.groups:
        return part.group_rows
    row_bytes = part.row_bytes
    if _has_row_sizes(part):
        row_bytes = max(int(part.row_sizes.mean()), 1)
    plain = max(constants.PLAIN_GROUP_BYTES // row_bytes, 1)
    if index := part.index:
        in_a_page = constants.PAGE // index.strides[0]
        return index.chunk_shape[0] if index.codecs else max(plain, in_a_page)
    return (part.fallback and part.fallback.chunk_rows) or plain


def group_rows_of(column: Column) -> Array:
    return column.alike.each(group_rows)


def cost_of_keeping(column: Column, ranges: Ranges) -> int:
    pieces, _ = ranges.cut_at(column.cut(group_rows_of(column)))
    if column.is_variable:
        data = _variable_bytes(column, pieces).sum()
    else:
        data = (pieces.end - pieces.first) @ _held_row_bytes(column)[column.part_of(pieces.first)]
    overhead = constants.RUN_OVERHEAD + constants.CHUNK_OVERHEAD * _chunks_per_group(column)
    return int(data) + len(pieces.first) * overhead


def cost_of_unstreamed(column: Column) -> int:
    """Of keeping a remote column that cannot be streamed: image files, or padded text."""
    if _competes(column):
        return 0
    cost = 0
    for part in column.parts:
        if (index := part.row_index) and index.objects is None:
            stored = index.references
            groups = -(-stored.shape[0] // group_rows(stored))
            cost += stored.shape[0] * stored.row_bytes + 2 * constants.RUN_OVERHEAD * groups
        elif index and not part.is_local:
            cost += int(part.row_sizes.sum()) + constants.SAMPLE_OVERHEAD * math.prod(part.shape)
    return cost


def is_uneven(span: RowSpan) -> bool:
    """Whether its samples cost too differently to be counted as the largest, or lie out of step."""
    column = span.column
    varies = VARIES in column.row_shape and not span.patch
    return varies or column.offsets is not None or column.row_map is not None


def cost_of_one_sample(span: RowSpan) -> int:
    return span.row_count * largest_row_bytes(span) + _overhead(span)


def costs_of_ranges(span: RowSpan, rows: Ranges) -> Array:
    """Of holding each run of a span's stored rows, or its patch of them."""
    column = span.column
    if span.patch:
        patches: Array = (rows.end - rows.first) * largest_row_bytes(span) + _overhead(span)
        return patches
    if column.is_variable:
        return _variable_bytes(column, rows) + _overhead(span)
    row_bytes = _held_row_bytes(column)
    before = np.append(0, (row_bytes * column.shapes[:, 0]).cumsum())

    def bytes_before(rows: Array) -> Array:
        parts = column.part_of(rows).clip(max=len(row_bytes) - 1)
        counted: Array = before[parts] + (rows - column.starts[parts]) * row_bytes[parts]
        return counted

    regions = 1 + (rows.end - rows.first) // min(map(group_rows, column.alike.examples))
    costs: Array = bytes_before(rows.end) - bytes_before(rows.first) + regions * _overhead(span)
    return costs


def costs_of_streaming(span: RowSpan, counts: Array, first: Array, last: Array) -> Array:
    """For groups of so many samples, which start at the rows from `first` to `last`."""
    apart = counts * cost_of_one_sample(span)
    if span.patch:
        return apart
    if span.column.is_variable:
        # Padded windows reach beyond the column's ends.
        ends = (first + span.offset, last + span.offset + span.row_count)
        rows = Ranges(*(x.clip(0, span.column.starts[-1]) for x in ends))
        data = _variable_bytes(span.column, rows)
    else:
        data = (last - first + span.row_count) * largest_row_bytes(span)
    cheaper: Array = np.minimum(apart, data + _overhead(span))
    return cheaper


def largest_row_bytes(span: RowSpan) -> int:
    """Ragged rows that are stored flat count as their average."""
    if span.column.is_variable:
        return max(max(int(_row_sizes(part)[1].max()) for part in span.column.parts), 1)
    column = span.column
    return stored_row_bytes(span) * int(-(-column.starts[-1] // column.row_starts[-1]))


def gap_rows(column: Column) -> int:
    """A gap of up to so many rows is cheaper to hold than to skip."""
    return 0 if column.is_variable else constants.RUN_OVERHEAD // int(column.row_bytes.max())


def scratch_bytes(column: Column) -> int:
    """What one chunk of the column takes while it is being decoded."""
    largest = column.largest_encoded_chunk
    for part in column.alike.examples:
        chunk = part.chunk_bytes
        if part.index and part.index.codecs:
            grown = chunk + chunk // constants.SCRATCH_GROWTH + constants.SCRATCH_PAGE
            largest = max(largest, grown)
        elif part.index:
            largest = max(largest, min(chunk, constants.PLAIN_SCRATCH_BYTES), part.dtype.itemsize)
        elif part.groups:
            stored = int(part.groups.extents["size"].max())
            largest = max(largest, min(stored, constants.GROUP_SCRATCH_BYTES))
    return -(-largest // constants.SCRATCH_LINE) * constants.SCRATCH_LINE


def _competes(column: Column) -> bool:
    return column.is_stored and (column.needs_whole_group or not column.is_variable)


def _held_row_bytes(column: Column) -> Array:
    """For each part. One that is in memory already is used where it lies."""
    held: Array = column.row_bytes * column.alike.each(lambda part: not part.in_memory)
    return held


def _first_group_rows(column: Column) -> int:
    return group_rows(column.parts[0]) if _competes(column) else 0


def _has_row_sizes(part: Part) -> bool:
    index = part.row_index
    return bool(
        index and index.objects is not None and not (index.rows_are_files and part.is_local)
    )


def _row_sizes(part: Part) -> tuple[Array, Array]:
    """Runs of variable-length rows: how many each has, and what each of those takes if held."""
    if groups := part.groups:
        return np.diff(groups.starts), groups.row_sizes + constants.GROUP_ROW_OVERHEAD
    if _has_row_sizes(part):
        return np.broadcast_to(1, part.shape[0]), part.row_sizes
    return np.array(part.shape[:1]), np.zeros(1, np.int64)


def _variable_bytes(column: Column, rows: Ranges) -> Array:
    if column.has_group_index:
        counts, sizes = map(np.concatenate, zip(*map(_row_sizes, column.parts), strict=True))
        ends, totals = counts.cumsum(), (counts * sizes).cumsum()

        def bytes_before(rows: Array) -> Array:
            runs = ends.searchsorted(rows).clip(max=len(ends) - 1)
            counted: Array = totals[runs] - (ends[runs] - rows) * sizes[runs]
            return counted

        return np.subtract(bytes_before(rows.end), bytes_before(rows.first))
    before = np.concatenate([[0], *(part.row_sizes for part in column.parts)]).cumsum()
    between: Array = before[rows.end] - before[rows.first]
    return between


def _overhead(span: RowSpan) -> int:
    chunks = _chunks_per_group(span.column)
    if span.patch:
        parts = span.column.alike.examples
        chunks = min(chunks, max(_chunks_under(span.patch, part) for part in parts))
    return constants.RUN_OVERHEAD + constants.CHUNK_OVERHEAD * chunks


def _chunks_per_group(column: Column) -> int:
    return max(
        -(-len(part.index.chunks) * group_rows(part) // part.shape[0]) if part.index else 0
        for part in column.alike.examples
    )


def _chunks_under(patch: tuple[int, ...], part: Part) -> int:
    """The most chunks of one row group that a patch can touch."""
    if not part.index:
        return 0
    box = (group_rows(part), *part.shape[1 : -len(patch)], *patch)
    sides = zip(box, part.grid, part.index.chunk_shape, strict=True)
    return math.prod(min((n + 2 * c - 2) // c, cells) for n, cells, c in sides)
