"""`Windows`: a feed's history as a loader source, for training."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from stoker.devices.protocol import Device
from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.sources import subsets
from stoker.sources.source import Source
from stoker.sources.storage import Column, Member, MemoryPart, Store
from stoker.sources.view import View
from stoker.sources.windows import windows
from stoker.streams.clock import DAWN, Duration, Instant, format_time
from stoker.streams.feeds.feed import Feed, require_feed
from stoker.streams.feeds.times import parse_instants
from stoker.streams.gaps import evident_max_gap, parse_max_gap, rows_after_gaps
from stoker.streams.history import History
from stoker.streams.stages.chain import Stages
from stoker.units import parse_count


class Windows(Source):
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
        self._horizon = parse_count(horizon, "horizon", minimum=0)
        stride = parse_count(stride, "stride")
        self.max_gap = None if max_gap == "auto" else parse_max_gap(max_gap)
        self._feed_name = require_feed(feed)._name
        self._history = history = History(feed, depth, stages, device)
        if max_gap == "auto":
            self.max_gap = evident_max_gap(history.rows.times)
        self.past_fields, self.future_fields = history.fields, feed.fields
        self._view_of_times = windows(self._runs(), history.span + horizon, stride, False)

    def __len__(self) -> int:
        return len(self._view_of_times.samples)

    @property
    def fields(self) -> dict[str, Field]:
        outputs = len(self.past_fields)
        fields = {"past": Field((outputs, self._history.depth), np.float32)}
        if self._horizon:
            fields["future"] = Field((len(self.future_fields), self._horizon), np.float32)
        fields["time"] = Field((), np.int64)
        if self._history.rescales:
            fields["loc"] = fields["scale"] = Field((outputs,), np.float32)
        return fields

    def name(self, index: int) -> str:
        newest = self._first_rows(subsets.parse_ids([index], len(self))) + self._history.span - 1
        return f"{self._feed_name}, window at {format_time(self._history.rows.times[newest[0]])}"

    def read(self, ids: Array, out: Mapping[str, Array]) -> None:
        history, firsts = self._history, self._first_rows(ids)
        unused = np.empty((len(ids), len(self.past_fields)), np.float32)
        history.past(firsts, out["past"], out.get("loc", unused), out.get("scale", unused))
        out["time"][...] = history.rows.times[firsts + (history.span - 1)]
        if self._horizon:
            history.raw(firsts + history.span, out["future"])

    def split(
        self, fractions: Sequence[float], seed: int = 0, *, by: str = "time", shuffle: bool = False
    ) -> list[Self]:
        """Parts in time order. A window whose `future` would reach into the next is left out."""
        if by != "time" or shuffle:
            raise ConfigError("windows overlap, so they are split by time and never shuffled")
        parts = subsets.split(self._view_of_times, fractions, seed, "sample", shuffle=False)
        ends = np.cumsum([len(part.samples) for part in parts[:-1]], dtype=np.int64)
        first_targets = np.append(self._targets()[0], len(self._history.rows.times))
        return self._cut(first_targets[ends])

    def split_at(self, *times: Instant) -> list[Self]:
        """Parts whose `future` lies before the first of `times`, between two, or from the last."""
        cuts = np.array([parse_instants([time], "split_at")[0] for time in times], np.int64)
        if (np.diff(cuts) <= 0).any():
            raise ConfigError(f"split_at needs times that rise, not {times}")
        return self._cut(self._history.rows.times.searchsorted(cuts))

    def _runs(self) -> View:
        """The times, in which each run between gaps acts as a file."""
        rows = self._history.rows
        gaps = [row for row in rows_after_gaps(rows, DAWN, self.max_gap) if row]
        runs = np.split(rows.times, gaps)
        labels = tuple(
            f"{self._feed_name} from {format_time(run[0])}" if len(run) else self._feed_name
            for run in runs
        )
        column = Column("time", tuple(map(MemoryPart.of, runs)))
        return View.of(Store(labels, (column,)), {"time": Member.whole(column)})

    def _first_rows(self, ids: Array) -> Array:
        return self._view_of_times.samples.rows(ids)

    def _targets(self) -> tuple[Array, Array]:
        """Each window's first and last target row. Without a horizon that is its newest row."""
        last = self._first_rows(np.arange(len(self))) + (self._history.span + self._horizon - 1)
        return last - max(self._horizon - 1, 0), last

    def _cut(self, rows: Array) -> list[Self]:
        (first, last), times = self._targets(), self._history.rows.times
        parts: list[Self] = []
        for start, end in itertools.pairwise([0, *rows, len(times)]):
            inside = np.flatnonzero((first >= start) & (last < end))
            if not len(inside):
                raise ConfigError(
                    f"the split leaves part {len(parts) + 1} of {len(rows) + 1} empty; the targets "
                    f"go from {format_time(times[first[0]])} to {format_time(times[last[-1]])}"
                )
            parts.append(part := copy.copy(self))
            part._view_of_times = subsets.subset(self._view_of_times, inside)
        return parts
