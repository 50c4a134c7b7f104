"""`Windows`: a feed's history as a loader source, for training."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from stoker.devices.protocol import Device
from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import ArrayPart, Part
from stoker.sources.model.table import Table
from stoker.sources.model.view import View
from stoker.sources.ops import splits, subsets
from stoker.sources.ops.windows import windows
from stoker.sources.source import Source, StoredSource
from stoker.streams.clock import DAWN, Duration, Instant, format_time
from stoker.streams.feeds.feed import Feed, require_feed
from stoker.streams.feeds.times import parse_instants
from stoker.streams.gaps import evident_max_gap, parse_max_gap, rows_after_gaps
from stoker.streams.history import History
from stoker.streams.stages.chain import Stages
from stoker.units import parse_count


class Windows(StoredSource):
    """Every `stride`-th window over the rows that `feed` has now, which are kept in memory.

    A sample holds `past`, which equals a `Preprocessor`'s values at `time`; `loc` and `scale` if a
    stage rescales; and the next `horizon` raw rows as `future`. None reaches across a gap.
    `device` is where the stages run, which matters only to one that has just a kernel.
    """

    def __init__(
        self,
        feed: Feed,
        depth: int,
        horizon: int = 0,
        stages: Stages = (),
        *,
        stride: int = 1,
        max_gap: Duration | None = "auto",
        device: str | Device = "cpu",
    ) -> None:
        stride = parse_count(stride, "stride")
        self.max_gap = None if max_gap == "auto" else parse_max_gap(max_gap)
        self._history = history = History(require_feed(feed), depth, horizon, stages, device)
        if max_gap == "auto":
            self.max_gap = evident_max_gap(history.rows.times)
        self.past_fields, self.future_fields = history.past_fields, feed.fields
        self._feed_name = feed._name
        rows = self._view_of_rows()
        # The sources say where windows start. The history computes a whole one from its start.
        starts = windows(rows, history.span + history.horizon, stride, across_files=False)
        super().__init__(replace(starts, layouts=rows.layouts))

    def name(self, index: int) -> str:
        first = self._view.samples.rows(np.array([self._checked(index)]))[0]
        time = self._history.rows.times[first + self._history.span - 1]
        return f"{self._feed_name}, window at {format_time(time)}"

    def split(  # type: ignore[override]
        self, fractions: Sequence[float], seed: int = 0, *, by: str = "time", shuffle: bool = False
    ) -> list[Self]:
        """Parts in time order. A window whose `future` would reach into the next is left out."""
        if by != "time" or shuffle:
            raise ConfigError("windows overlap, so they are split by time and never shuffled")
        parts = splits.split(self._view, fractions, seed, "sample", shuffle=False)
        ends = np.cumsum([len(part.samples) for part in parts[:-1]], dtype=np.int64)
        first_targets = np.append(np.sort(self._targets()[0]), len(self._history.rows.times))
        return self._cut(first_targets[ends])

    def split_at(self, *times: Instant) -> list[Self]:
        """Parts whose `future` lies before the first of `times`, between two, or from the last."""
        cuts = np.array([parse_instants([time], "split_at")[0] for time in times], np.int64)
        if (np.diff(cuts) <= 0).any():
            raise ConfigError(f"split_at needs times that rise, not {times}")
        return self._cut(self._history.rows.times.searchsorted(cuts))

    def _view_of_rows(self) -> View:
        """Row n holds the window that starts there. Each run between gaps acts as a file."""
        rows = self._history.rows
        gaps = [row for row in rows_after_gaps(rows, DAWN, self.max_gap) if row]
        runs = np.split(rows.values, gaps)
        starts = [f" from {format_time(time)}" for time in rows.times[[0, *gaps]]] if gaps else [""]
        columns = tuple(
            Column(name, tuple(_ComputedPart(field, run) for run in runs))
            for name, field in self._history.fields.items()
        )
        labels = tuple(self._feed_name + start for start in starts)
        table = Table(labels, columns, self._history.open_reader)
        return View.of(table, {column.name: Member.whole(column) for column in columns})

    def _targets(self) -> tuple[Array, Array]:
        """Each window's first and last target row. Without a horizon that is its newest row."""
        span, horizon = self._history.span, self._history.horizon
        last = self._view.samples.rows(np.arange(len(self))) + (span + horizon - 1)
        return last - max(horizon - 1, 0), last

    def _cut(self, rows: Array) -> list[Self]:
        (first, last), times = self._targets(), self._history.rows.times
        parts: list[Self] = []
        for start, end in itertools.pairwise([0, *rows, len(times)]):
            inside = (first >= start) & (last < end)
            if not inside.any():
                raise ConfigError(
                    f"the split leaves part {len(parts) + 1} of {len(rows) + 1} empty; the targets "
                    f"go from {format_time(times[first[0]])} to {format_time(times[last[-1]])}"
                )
            parts.append(self._with_view(subsets.subset(self._view, inside)))
        return parts

    def _derive(self, view: View) -> Source:
        """A subset or a selection is still split by time."""
        is_other = view.patch or view.draw is not None or view.table is not self._view.table
        if is_other or any(layout.offsets.any() for layout in view.layouts.values()):
            return super()._derive(view)
        return self._with_view(view)

    def _with_view(self, view: View) -> Self:
        derived = copy.copy(self)
        derived._view, derived.fields = view, view.decoded_fields
        return derived


class _ComputedPart(Part):
    """A computed field over one run. The run's raw values tell a checkpoint which data this is."""

    def __init__(self, field: Field, run: Array) -> None:
        super().__init__((len(run), *field.shape), field.dtype)
        self._run = run

    def excerpts(self) -> Iterator[bytes]:
        return ArrayPart(self._run).excerpts()
