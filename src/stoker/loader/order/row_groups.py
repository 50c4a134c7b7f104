"""Sorts the samples of streamed data into row groups, and sizes the shuffle window for them."""

import itertools
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.loader.order import constants
from stoker.loader.order.costs import (
    cost_of_one_sample,
    costs_of_streaming,
    group_rows,
    largest_row_bytes,
)
from stoker.loader.order.residency import Residency
from stoker.sources.model.samples import AllRows, Samples
from stoker.sources.model.spans import RowSpan
from stoker.sources.model.view import View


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
    samples, count, order = view.samples, len(view.samples), None
    sample_bytes = sum(map(cost_of_one_sample, spans)) + constants.SAMPLE_OVERHEAD
    most_samples = max(step_bytes // sample_bytes, 1)
    if not (samples.ascending or shuffle):  # They must come in the order given, however scattered.
        bounds = np.append(np.arange(0, count, most_samples), count)
        return None, bounds, np.diff(bounds) * sample_bytes

    starts = _group_starts(spans, window if shuffle else 0)
    if samples.ascending:
        bounds = _distinct(_first_samples(samples, starts))
    else:
        rows = samples.rows(np.arange(count))
        order = rows.argsort(kind="stable")
        bounds = _distinct(rows[order].searchsorted(starts))
    # A volume's patches share one decoding if they fit together; else they make several groups.
    if view.patch and np.diff(bounds).max() * sample_bytes > window // constants.FEWEST_VOLUMES:
        pairs = itertools.pairwise(bounds.tolist())
        bounds = np.concatenate([*(np.arange(*pair, most_samples) for pair in pairs), [count]])
    ends = (bounds[:-1], bounds[1:] - 1)
    first, last = (samples.rows(at if order is None else order[at]) for at in ends)
    counts = np.diff(bounds)
    costs = counts * constants.SAMPLE_OVERHEAD
    for span in spans:
        costs = costs + costs_of_streaming(span, counts, first, last)
    return order, bounds, costs


def _distinct(ascending: Array) -> Array:
    """`np.unique` would hash or sort them, which takes seconds for millions."""
    kept: Array = ascending[np.diff(ascending, prepend=-1) != 0]
    return kept


def _group_starts(spans: tuple[RowSpan, ...], window: int) -> Array:
    """The row groups of the largest field, joined where windows would straddle too many."""
    main = max(spans, key=lambda span: span.row_count * largest_row_bytes(span))
    rows = [group_rows(part) for part in main.column.parts]
    overhang = -(-(main.row_count - 1) // min(rows))
    rows_that_fit = window // constants.FEWEST_JOINED_GROUPS // sum(map(largest_row_bytes, spans))
    affordable = (rows_that_fit - main.row_count + 1) // max(rows)
    joined = 1 if main.patch else max(min(constants.OVERHANG_FACTOR * overhang, affordable), 1)
    if main.column.is_remote and not main.patch:  # Each group takes a request.
        wanted = min(window // constants.FEWEST_REMOTE_GROUPS, constants.REMOTE_GROUP_BYTES)
        joined = max(joined, wanted // (max(rows) * largest_row_bytes(main)))
    starts = main.column.cut([joined * length for length in rows])
    return np.append(starts[:-1] - main.offset, starts[-1])


def _first_samples(samples: Samples, rows: Array) -> Array:
    """For each of `rows`, the first of the ascending `samples` that starts there or later."""
    if isinstance(samples, AllRows):
        return rows.clip(0, len(samples))
    low, high = np.zeros_like(rows), np.full_like(rows, len(samples))
    while (unsettled := np.flatnonzero(low < high)).size:
        middle = (low[unsettled] + high[unsettled]) // 2
        before = samples.rows(middle) < rows[unsettled]
        low[unsettled[before]], high[unsettled[~before]] = middle[before] + 1, middle[~before]
    return low
