"""`Windows`: a feed's history as a loader source, for training."""

import copy
import itertools
import os
from collections.abc import Iterator, Sequence, Sized
from dataclasses import replace
from typing import Self

import numpy as np

from stoker.devices.protocol import Device
from stoker.errors import ConfigError, DataError, warn
from stoker.fields import Array, Field
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import ArrayPart, Part
from stoker.sources.model.table import Table
from stoker.sources.model.view import View
from stoker.sources.ops import splits, subsets
from stoker.sources.ops.windows import windows
from stoker.sources.source import Source, StoredSource
from stoker.streams.clock import DAWN, DUSK, Duration, Instant, format_duration, format_time
from stoker.streams.feeds.feed import Feed, require_feed
from stoker.streams.feeds.instants import parse_instant
from stoker.streams.gaps import (
    evident_max_gap,
    only_step,
    parse_max_gap,
    run_starts,
    steps_within_series,
    usual_step,
)
from stoker.streams.history import History
from stoker.streams.known import KnownEntries, KnownFields
from stoker.streams.missing import holding_nan, warn_of_nan
from stoker.streams.names import DefaultChoice, Names, find_fields, parse_names
from stoker.streams.recipe import Recipe, parse_dtype, parse_nan
from stoker.streams.stages.chain import Stages, parse_stages
from stoker.units import parse_count

_KEEP_AND_WARN = DefaultChoice("keep")


class Windows(StoredSource):
    """A loader source of the windows over the rows that a feed has now, for training.

    The rows are kept in memory, and windows are computed as they are read. None holds rows of two
    series, or reaches across a gap. A sample has the stages' output as `past`, and the `time` of
    its newest row. Where they apply, it also has `future`, `loc` and `scale`, `id`, `known` and
    `static`.

    Args:
        feed: The rows.
        depth: The rows in `past`.
        horizon: The raw rows that follow, in `future`.
        stages: What is computed from the rows, in order. A bare function is a `Custom` stage.
        stride: The rows from one window to the next.
        max_gap: A step longer than this duration is a gap, and `None` sets no limit. `"auto"` is
            one and a half steps if nine in ten steps are alike, and otherwise no limit.
        device: Where the stages run, a window at a time. It is for stages that have only a kernel;
            the loader's `device` puts batches on a device.
        target: The fields of `future`. By default all.
        known: What is known over the horizon too: fields, `Calendar` stages, or the fields that a
            `Calendar` among `stages` makes.
        static: Fields that do not change within a series.
        nan: `"keep"` or `"drop"` the windows that hold NaN in any field. Unless it is given, a
            warning counts them.
        dtype: That of the values, `"float32"` or `"float64"`.

    Attributes:
        past_fields: The names of the rows of `past`, `loc` and `scale`.
        future_fields: Those of `future`.
        known_fields: Those of `known`.
        max_gap: The longest step that is no gap, in nanoseconds, or `None`.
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
        target: Names | None = None,
        known: KnownEntries = (),
        static: Names = (),
        nan: str = _KEEP_AND_WARN,
        dtype: str = "float32",
    ) -> None:
        stride, stages = parse_count(stride, "stride"), parse_stages(stages)
        self.max_gap = None if max_gap == "auto" else parse_max_gap(max_gap)
        recipe = Recipe(
            require_feed(feed).fields,
            parse_count(depth, "depth"),
            tuple(stages),
            parse_count(horizon, "horizon", minimum=0),
            KnownFields.parse(known, stages),
            () if isinstance(static, Sized) and not len(static) else parse_names(static, "static"),
            parse_nan(nan),
            parse_dtype(dtype),
        )
        self.future_fields = feed.fields if target is None else parse_names(target, "target")
        if target is not None:
            _require_unknown(self.future_fields, recipe.known.read, feed)
        self._history = history = History(feed, recipe, self.future_fields, device)
        self.past_fields, self.known_fields = history.past_fields, recipe.known.names
        steps = steps_within_series(history.panel.rows)
        usual, categories = usual_step(steps), history.panel.categories
        if max_gap == "auto":
            self.max_gap = evident_max_gap(usual)
        self._recipe = replace(
            recipe,
            max_gap=self.max_gap,
            has_ids=history.panel.has_ids,
            categories=tuple(categories) if categories else None,
            step=only_step(steps, self.max_gap),
            usual_step=usual,
            past_fields=history.past_fields,
            history=history.span - history.depth,
        )
        self._warn_if_static_varies()
        self._warn_of_series_lost_to_gaps()
        rows = self._view_of_rows()
        # The sources say where windows start. The history computes a whole one from its start.
        starts = windows(rows, history.span + history.horizon, stride, across_files=False)
        super().__init__(self._judge_nan(replace(starts, layouts=rows.layouts), nan))

    def name(self, index: int) -> str:
        """The feed, the series and the time of a window, for messages.

        Args:
            index: The window's number.
        """
        first = self._view.samples.rows(np.array([self._checked(index)]))[0]
        panel = self._history.panel
        time = panel.rows.times[first + self._history.span - 1]
        return f"{panel.name_series(first)}, window at {format_time(time)}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe: all that serving must share with training, for `Preprocessor.load`.

        Args:
            path: A JSON file. It replaces any other only once it is whole.
        """
        self._recipe.save(path)

    def split(  # type: ignore[override]
        self, fractions: Sequence[float], seed: int = 0, *, by: str = "time", shuffle: bool = False
    ) -> list[Self]:
        """Parts in time order that share no target rows. All series are cut at the same times.

        A window whose `future` straddles a cut is left out. `past` may reach back over one.

        Args:
            fractions: Each part's share of the windows.
            seed: Has no effect, since nothing is shuffled.
            by: Must be `"time"`, since windows overlap.
            shuffle: Must be false, for the same reason.
        """
        if by != "time" or shuffle:
            raise ConfigError("windows overlap, so they are split by time and never shuffled")
        parts = splits.split(self._view, fractions, seed, "sample", shuffle=False)
        ends = np.cumsum([len(part.samples) for part in parts[:-1]], dtype=np.int64)
        clock = self._clock()
        return self._cut(np.append(np.sort(clock[self._targets()[0]]), DUSK)[ends], clock)

    def split_at(self, *times: Instant) -> list[Self]:
        """Parts whose `future` lies before the first cut, between two, or from the last on.

        Without a horizon, a window goes by its newest row.

        Args:
            *times: The cuts, in rising order. One without a zone is in UTC.
        """
        cuts = np.array([parse_instant(time, "split_at") for time in times], np.int64)
        if (np.diff(cuts) <= 0).any():
            raise ConfigError(f"split_at needs times that rise, not {times}")
        return self._cut(cuts, self._history.panel.rows.times)

    def _view_of_rows(self) -> View:
        """Row n holds the window that starts there. Each run between gaps acts as a file."""
        panel, fields = self._history.panel, self._history.fields
        starts = run_starts(panel.rows, self.max_gap)
        runs = np.split(panel.rows.values, starts[1:])
        # Of each of a panel's many runs, the two ends are enough to recognise it.
        marks = [ArrayPart(x[:: max(len(x) - 1, 1)] if panel.has_ids else x) for x in runs]
        labels = [panel.name]
        if len(starts) > 1:
            times = map(format_time, panel.rows.times[starts])
            labels = [
                f"{panel.name_series(x)} from {y}" for x, y in zip(starts, times, strict=True)
            ]
        columns = tuple(
            Column(name, tuple(map(_ComputedPart, itertools.repeat(field), map(len, runs), marks)))
            for name, field in fields.items()
        )
        members = {column.name: Member.whole(column) for column in columns}
        if categories := panel.categories:
            members["id"] = replace(members["id"], categories=tuple(categories))
        return View.of(Table(tuple(labels), columns, self._history.open_reader), members)

    def _judge_nan(self, view: View, nan: str) -> View:
        if nan == "keep" and nan is not _KEEP_AND_WARN:
            return view
        firsts = view.samples.rows(np.arange(len(view.samples)))
        if nan == "keep":
            warn_of_nan(self._history, firsts)
            return view
        found = holding_nan(self._history, firsts)
        is_whole = ~np.any([*found.values()], axis=0)
        if not is_whole.any():
            where = " or ".join(name for name, holds in found.items() if holds.any())
            raise DataError(
                f'nan="drop" leaves none of {len(firsts)} windows, since each has NaN in {where}; '
                "add the stage Fill(), or choose fewer fields with fields= and target="
            )
        return view if is_whole.all() else subsets.subset(view, is_whole)

    def _warn_if_static_varies(self) -> None:
        history = self._history
        series = history.panel.rows.series
        for name, field in zip(self._recipe.static, history.picks.static, strict=True):
            changes = (np.abs(np.diff(history.raw[field])) > 0) & (series[1:] == series[:-1])
            if changes.any():
                warn(
                    f"{history.panel.name_series(int(changes.argmax()))}: the static field "
                    f"{name!r} changes, so each window has the value of its newest row"
                )

    def _warn_of_series_lost_to_gaps(self) -> None:
        panel, needed = self._history.panel, self._history.span + self._history.horizon
        if self.max_gap is None or not panel.has_ids:
            return
        series, starts = panel.rows.series, run_starts(panel.rows, self.max_gap)
        is_lost = np.bincount(series) >= needed
        is_lost[series[starts[np.diff(starts, append=len(series)) >= needed]]] = False
        if is_lost.any():
            warn(
                f"{panel.name}: {is_lost.sum()} of {len(is_lost)} series, such as "
                f"{panel.ids[is_lost.argmax()]!r}, give no window, since they never have {needed} "
                f"rows without a step of over {format_duration(self.max_gap)}; pass a longer "
                "max_gap=, or None"
            )

    def _clock(self) -> Array:
        """What orders the rows in a split. Only within one series may a cut part equal times."""
        panel = self._history.panel
        return panel.rows.times if len(panel.ids) > 1 else np.arange(len(panel.rows.times))

    def _targets(self) -> tuple[Array, Array]:
        """Each window's first and last target row. Without a horizon that is its newest row."""
        span, horizon = self._history.span, self._history.horizon
        last = self._view.samples.rows(np.arange(len(self))) + (span + horizon - 1)
        return last - max(horizon - 1, 0), last

    def _cut(self, cuts: Array, clock: Array) -> list[Self]:
        (first, last), times = self._targets(), self._history.panel.rows.times
        begins, ends = clock[first], clock[last]
        parts: list[Self] = []
        for start, end in itertools.pairwise([DAWN, *cuts, DUSK]):
            inside = (begins >= start) & (ends < end)
            if not inside.any():
                span = format_time(times[first].min()), format_time(times[last].max())
                raise ConfigError(
                    f"the split leaves part {len(parts) + 1} of {len(cuts) + 1} empty; the targets "
                    f"go from {span[0]} to {span[1]}"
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
        derived.categories = {x: y for x, y in self.categories.items() if x in view.fields}
        derived.categories |= view.categories
        return derived


def _require_unknown(targets: Sequence[str], known: Sequence[str], feed: Feed) -> None:
    first, second = (set(find_fields(feed.fields, x, feed._name)) for x in (targets, known))
    if both := first & second:
        name = feed.fields[min(both)]
        raise ConfigError(f"{name!r} is a target, so known= would give away its future")


class _ComputedPart(Part):
    """A computed field over one run. The run's raw values tell a checkpoint which data this is."""

    def __init__(self, field: Field, rows: int, raw: ArrayPart) -> None:
        super().__init__((rows, *field.shape), field.dtype)
        self._raw = raw

    def excerpts(self) -> Iterator[bytes]:
        return self._raw.excerpts()
