"""Sorts the samples of streamed data into row groups, and sizes the shuffle window for them."""

import itertools
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.loader.order import constants
from stoker.loader.order.costs import (
    cost_of_one_sample,
    costs_of_ranges,
    costs_of_streaming,
    group_rows_of,
    is_uneven,
    largest_row_bytes,
)
from stoker.loader.order.residency import Residency
from stoker.sources.model.composed import Through
from stoker.sources.model.memo import once_for_a_view
from stoker.sources.model.positions import Positions
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.samples import AllRows, Samples
from stoker.sources.model.spans import RowSpan
from stoker.sources.model.view import View

_FAR = 1 << 62  # Beyond any row.


class RowGroups(NamedTuple):
    """The samples of streamed data by the row group that they start in, and the window's size.

    Group `g` holds the samples `order[bounds[g]:bounds[g + 1]]`, and takes `costs[g]` bytes.
    """

    order: Array | None  # None stands for all ids, ascending.
    bounds: Array
    costs: Array
    block_bytes: int
    fitting_blocks: int  # How many blocks the window's bytes pay for.
    held_blocks: int  # How many are in memory at once.
    mixed_blocks: int  # How many of those batches are drawn from. The others are being read.
    sample_bytes: float  # What a sample takes in the window, on average.


def plan_row_groups(view: View, residency: Residency, batch_size: int, shuffle: bool) -> RowGroups:
    window, steps = residency.free_bytes, constants.WINDOW_STEPS
    step_bytes = max(window // (2 * steps), min(window // steps, constants.SMALL_BLOCK_BYTES))
    order, bounds, costs = _group(view, residency, step_bytes, shuffle)

    largest, total, count = int(costs.max()), int(costs.sum()), len(view.samples)
    # A block should hold a batch, so that no batch needs more than one new block.
    for_a_batch = -(-batch_size * total // count // largest)
    affordable = window // constants.LARGEST_BLOCK_SHARE // largest
    block_bytes = largest * max(step_bytes // largest, min(for_a_batch, affordable), 1)
    fitting = window // block_bytes
    held = fitting + (block_bytes <= constants.SMALL_BLOCK_BYTES)
    mixed = held - 2 if held > steps else fitting - 1
    return RowGroups(order, bounds, costs, block_bytes, fitting, held, mixed, total / count)


def only_undelivered(groups: RowGroups, undelivered: Array) -> RowGroups:
    """The groups with only the samples that are marked, for an epoch that was begun elsewhere."""
    places = np.flatnonzero(undelivered if groups.order is None else undelivered[groups.order])
    bounds = places.searchsorted(groups.bounds)
    return groups._replace(
        order=places if groups.order is None else groups.order[places],
        bounds=_distinct(bounds),
        costs=groups.costs[np.diff(bounds) > 0],
    )


def _group(
    view: View, residency: Residency, step_bytes: int, shuffle: bool
) -> tuple[Array | None, Array, Array]:
    """The `order`, `bounds` and `costs` of the groups."""
    spans, window = residency.streamed, residency.free_bytes
    main = _main_span(view, spans, window)
    # Samples are grouped by the rows that they have in the main column.
    row_map, count, order = main.column.row_map, len(view.samples), None
    samples = view.samples if row_map is None else Through(view.samples, row_map)
    even = [span for span in spans if not is_uneven(span) and row_map is None]
    uneven = [span for span in spans if span not in even]
    sample_bytes = sum(map(cost_of_one_sample, spans)) + constants.SAMPLE_OVERHEAD
    most_samples = max(step_bytes // sample_bytes, 1)
    if not (samples.ascending or shuffle):  # They must come in the order given, however scattered.
        bounds = np.append(np.arange(0, count, most_samples), count)
        each = sum(map(cost_of_one_sample, even)) + constants.SAMPLE_OVERHEAD
        return None, bounds, np.diff(bounds) * each + _measured(view, uneven, None, bounds)

    starts = _group_starts(main, spans, window if shuffle else 0)
    if not samples.ascending:
        order = _ids_by_row(view, row_map)
    bounds = _distinct(_first_samples(samples, order, starts))
    # A volume's patches share one decoding if they fit together; else they make several groups.
    if view.patch and np.diff(bounds).max() * sample_bytes > window // constants.FEWEST_VOLUMES:
        pairs = itertools.pairwise(bounds.tolist())
        bounds = np.concatenate([*(np.arange(*pair, most_samples) for pair in pairs), [count]])
    ends = (bounds[:-1], bounds[1:] - 1)
    first, last = (samples.rows(at if order is None else order[at]) for at in ends)
    counts = np.diff(bounds)
    costs = counts * constants.SAMPLE_OVERHEAD + _measured(view, uneven, order, bounds)
    for span in even:
        costs = costs + costs_of_streaming(span, counts, first, last)
    return order, bounds, costs


@once_for_a_view
def _ids_by_row(view: View, row_map: Samples | None) -> Array:
    """All ids, by the row that each starts at. Those of one row keep their order."""
    samples = view.samples if row_map is None else Through(view.samples, row_map)
    keys, id_bits = np.empty(len(samples), np.int64), len(samples).bit_length()
    for first, rows in samples.scan():
        keys[first : first + len(rows)] = rows
    if int(keys.max()).bit_length() + id_bits > 63:
        return keys.argsort(kind="stable")
    # Sorting numbers that have the id in their low bits is ten times as fast, and needs no copy.
    keys <<= id_bits
    for ids in samples.scan_ids():
        keys[ids[0] : ids[-1] + 1] |= ids
    keys.sort()
    keys &= (1 << id_bits) - 1
    return keys


def _measured(view: View, spans: list[RowSpan], order: Array | None, bounds: Array) -> Array:
    """What each group takes of some spans, by going through all of its samples' rows."""
    groups, total = len(bounds) - 1, np.zeros(len(bounds) - 1, np.int64)
    for span in spans:
        apart, hull = np.zeros_like(total), Ranges(np.full(groups, _FAR), np.zeros_like(total))
        for places in view.samples.scan_ids():
            ids = places if order is None else order[places]
            rows = span.stored_rows(Positions.of(view.samples, ids))
            low, high = bounds.searchsorted(places[[0, -1]], side="right") - 1
            ours, cuts = slice(low, high + 1), (bounds[low : high + 1] - places[0]).clip(min=0)
            apart[ours] += np.add.reduceat(costs_of_ranges(span, rows), cuts)
            hull.first[ours] = np.minimum(hull.first[ours], np.minimum.reduceat(rows.first, cuts))
            hull.end[ours] = np.maximum(hull.end[ours], np.maximum.reduceat(rows.end, cuts))
        total += apart if span.patch else np.minimum(apart, costs_of_ranges(span, hull))
    return total


def _distinct(ascending: Array) -> Array:
    """`np.unique` would hash or sort them, which takes seconds for millions."""
    kept: Array = ascending[np.diff(ascending, prepend=-1) != 0]
    return kept


def _main_span(view: View, spans: tuple[RowSpan, ...], window: int) -> RowSpan:
    """The one whose row groups all samples are sorted into: that of the largest field.

    Sources that were joined may be chunked quite differently. There the longest row groups that
    the window holds enough of come first, since each group decodes such a chunk in full.
    """
    largest = max(spans, key=lambda span: span.row_count * largest_row_bytes(span))
    if view.table.own_parts is None or largest.patch or largest.column.offsets:
        return largest
    fitting = window // constants.FEWEST_JOINED_GROUPS // sum(map(largest_row_bytes, spans))
    rows = {x: int(group_rows_of(x.column).max()) for x in spans if x.column.offsets is None}
    longer = [
        x
        for x in rows
        if rows[largest] < rows[x] <= fitting and x.column.row_map is largest.column.row_map
    ]
    return max([largest, *longer], key=lambda x: max(x.row_count, rows[x]) * largest_row_bytes(x))


def _ragged_group_starts(main: RowSpan, spans: tuple[RowSpan, ...], window: int) -> Array:
    """Chunks ignore such rows, so each group shares a chunk with the next, and should span many."""
    column = main.column
    assert column.offsets
    values = group_rows_of(column).tolist()
    mean = int(column.starts[-1]) / int(column.row_starts[-1])
    chunk_bytes = max(values) / mean * sum(map(largest_row_bytes, spans))
    mixing, fitting = (
        int(window / groups / chunk_bytes)
        for groups in (constants.FEWEST_RAGGED_GROUPS, constants.FEWEST_JOINED_GROUPS)
    )
    least = constants.OVERHANG_FACTOR * max(int(main.row_count * mean / min(values)), 1)
    joined = max(min(mixing, constants.MOST_RAGGED_CHUNKS), min(least, fitting), 1)
    parts = zip(column.offsets, values, column.row_starts, strict=False)
    starts = [
        first + np.flatnonzero(np.diff(offsets[:-1] // (joined * length), prepend=-1))
        for offsets, length, first in parts
    ]
    return np.concatenate([*starts, column.row_starts[-1:]])


def _group_starts(main: RowSpan, spans: tuple[RowSpan, ...], window: int) -> Array:
    """The rows at which the samples of each group start, and then the number of rows."""
    find = _ragged_group_starts if main.column.offsets else _fixed_group_starts
    starts = find(main, spans, window)
    shifted: Array = np.append(starts[:-1] - main.offset, starts[-1]).clip(max=starts[-1])
    shifted[0] = min(shifted[0], 0)  # A padded window's offset may be negative.
    return shifted


def _fixed_group_starts(main: RowSpan, spans: tuple[RowSpan, ...], window: int) -> Array:
    """The main span's row groups, joined where windows would straddle too many."""
    rows = group_rows_of(main.column)
    shortest, longest = int(rows.min()), int(rows.max())
    overhang = -(-(main.row_count - 1) // shortest)
    rows_that_fit = window // constants.FEWEST_JOINED_GROUPS // sum(map(largest_row_bytes, spans))
    affordable = (rows_that_fit - main.row_count + 1) // longest
    joined = 1 if main.patch else max(min(constants.OVERHANG_FACTOR * overhang, affordable), 1)
    if main.column.is_remote and not main.patch:  # Each group takes a request.
        wanted = min(window // constants.FEWEST_REMOTE_GROUPS, constants.REMOTE_GROUP_BYTES)
        joined = max(joined, wanted // (longest * largest_row_bytes(main)))
    return main.column.cut(joined * rows)


def _first_samples(samples: Samples, order: Array | None, rows: Array) -> Array:
    """For each of `rows`, the first sample that starts there or later. They ascend in `order`."""
    if isinstance(samples, AllRows):
        return rows.clip(0, len(samples))
    low, high = np.zeros_like(rows), np.full_like(rows, len(samples))
    while (unsettled := np.flatnonzero(low < high)).size:
        middle = (low[unsettled] + high[unsettled]) // 2
        before = samples.rows(middle if order is None else order[middle]) < rows[unsettled]
        low[unsettled[before]], high[unsettled[~before]] = middle[before] + 1, middle[~before]
    return low
