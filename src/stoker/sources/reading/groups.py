"""Samples grouped by the row group that they start in, for data that is streamed.

Stored checkpoints replay these sums: their results must never change.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from stoker.fields import Array
from stoker.sources.model.samples import AllRows, Samples
from stoker.sources.model.storage import FilePart, Part
from stoker.sources.model.view import View
from stoker.sources.reading.residency import Residency, tasks_per_group
from stoker.sources.reading.shelves import REGION_OVERHEAD, TASK_OVERHEAD
from stoker.sources.reading.strands import Strand

# The window is refilled in about this many steps, one cohort of groups at a time.
COHORTS = 8
# Workers stay busy only if two cohorts are read at once. One this small is not counted.
_SMALL_COHORT = 16 << 20
_SAMPLE_OVERHEAD = 32
# A group this many times as long as its windows' overhang decodes 1.25 times its own rows.
_OVERHANG_FACTOR = 4
_FEWEST_WIDENED_GROUPS = 4
_FEWEST_VOLUMES = 3


@dataclass(frozen=True)
class Groups:
    """Group `g` holds the samples at `bounds[g]:bounds[g + 1]` of `order`, in `costs[g]` bytes."""

    order: Array | None  # None stands for all ids, ascending.
    bounds: Array
    costs: Array
    cohort_bytes: int
    fitting: int  # How many cohorts fit the window.

    @property
    def cohorts(self) -> int:
        """How many are held at once."""
        return self.fitting + (self.cohort_bytes <= _SMALL_COHORT)

    @property
    def width(self) -> int:
        """How many are drawn from at once. The others are being read."""
        return self.cohorts - 2 if self.cohorts > COHORTS else self.fitting - 1

    @property
    def sample_bytes(self) -> float:
        """What a sample takes in the window, on average."""
        return int(self.costs.sum()) / int(self.bounds[-1])

    def overdraft(self, samples: int) -> int:
        """The bytes beyond the window that it takes to read so many samples at once."""
        entering = math.ceil(samples * self.sample_bytes / self.cohort_bytes)
        return max(self.width + entering - self.fitting, 0) * self.cohort_bytes

    @property
    def mixed(self) -> int:
        """About how many groups are drawn from at once."""
        per_cohort = max(self.cohort_bytes // int(self.costs.mean()), 1)
        return min(max(self.width, 0) * per_cohort, len(self.costs))


def plan_groups(view: View, residency: Residency, batch_size: int, shuffle: bool) -> Groups:
    strands, window, count = residency.streamed, residency.window_bytes, len(view.samples)
    sample_bytes = sum(s.span * s.row_bytes + _overhead(s) for s in strands) + _SAMPLE_OVERHEAD
    step = max(window // (2 * COHORTS), min(window // COHORTS, _SMALL_COHORT))
    most_samples = max(step // sample_bytes, 1)
    samples, order = view.samples, None

    if not (samples.ascending or shuffle):
        bounds = np.append(np.arange(0, count, most_samples), count)
        costs = np.diff(bounds) * sample_bytes
    else:
        starts = _group_starts(strands, window if shuffle else 0)
        if samples.ascending:
            bounds = np.unique(_first_samples(samples, starts))
        else:
            rows = samples.rows(np.arange(count))
            order = rows.argsort(kind="stable")
            bounds = np.unique(rows[order].searchsorted(starts))
        # A volume's patches share one decoding if they fit together; else they make several groups.
        if view.patch and np.diff(bounds).max() * sample_bytes > window // _FEWEST_VOLUMES:
            spans = itertools.pairwise(bounds.tolist())
            bounds = np.concatenate([*(np.arange(*span, most_samples) for span in spans), [count]])
        ends = (bounds[:-1], bounds[1:] - 1)
        first, last = (samples.rows(at if order is None else order[at]) for at in ends)
        counts = np.diff(bounds)
        costs = sum((_costs(x, counts, first, last) for x in strands), counts * _SAMPLE_OVERHEAD)

    largest = int(costs.max())
    # A cohort should hold a batch, so that no batch needs more than one new cohort.
    for_a_batch = -(-batch_size * int(costs.sum()) // count // largest)
    per_cohort = max(step // largest, min(for_a_batch, window // 3 // largest), 1)
    return Groups(order, bounds, costs, per_cohort * largest, window // (per_cohort * largest))


def _group_starts(strands: tuple[Strand, ...], window: int) -> Array:
    """The row groups of the largest field, joined where windows would straddle too many."""
    main = max(strands, key=lambda strand: strand.span * strand.row_bytes)
    rows = [part.group_rows for part in main.column.parts]
    overhang = -(-(main.span - 1) // min(rows))
    row_bytes = sum(strand.row_bytes for strand in strands)
    affordable = (window // _FEWEST_WIDENED_GROUPS // row_bytes - main.span + 1) // max(rows)
    joined = 1 if main.patch else max(min(_OVERHANG_FACTOR * overhang, affordable), 1)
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


def _costs(strand: Strand, counts: Array, first: Array, last: Array) -> Array:
    apart = counts * (strand.span * strand.row_bytes + _overhead(strand))
    if strand.patch:
        return apart
    together = (last - first + strand.span) * strand.row_bytes + _overhead(strand)
    cheaper: Array = np.minimum(apart, together)
    return cheaper


def _overhead(strand: Strand) -> int:
    tasks = tasks_per_group(strand.column)
    if strand.patch:
        tasks = min(tasks, max(_chunks_under(strand.patch, part) for part in strand.column.parts))
    return REGION_OVERHEAD + TASK_OVERHEAD * tasks


def _chunks_under(patch: tuple[int, ...], part: Part) -> int:
    """The most chunks of one row group that a patch can touch."""
    if not isinstance(part, FilePart):
        return 0
    box = (part.group_rows, *part.shape[1 : -len(patch)], *patch)
    sides = zip(box, part.shape, part.chunk, strict=True)
    return math.prod(min((n + 2 * c - 2) // c, -(-length // c)) for n, length, c in sides)
