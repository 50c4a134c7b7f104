"""Covariates that are known ahead: fields of a feed, and features of the calendar."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.clock import DAY
from stoker.streams.feeds.grid import TimeGrid
from stoker.streams.names import parse_names
from stoker.streams.stages.calendar import Calendar
from stoker.streams.stages.stage import Stage

KnownEntries: TypeAlias = str | Calendar | Sequence[str | Calendar]


class KnownFields:
    """The rows of `known`, by name. Those that no calendar makes are `read` from a feed."""

    def __init__(self, names: Sequence[str] = (), calendars: Sequence[Calendar] = ()) -> None:
        self.names = parse_names(names, "known") if names else ()
        self.calendars = tuple(calendars)
        made = [name for calendar in calendars for name in calendar._outputs]
        self.read = tuple(name for name in self.names if name not in made)
        wanted = [name for name in self.names if name in made]
        self._made = [made.index(name) for name in wanted]
        # Where each name lies among the fields that are read, followed by the features.
        self.places = [[*self.read, *wanted].index(name) for name in self.names]

    @staticmethod
    def parse(entries: KnownEntries, stages: Sequence[Stage]) -> "KnownFields":
        """A name may also be that of a field which a `Calendar` among `stages` makes."""
        is_list = isinstance(entries, Iterable) and not isinstance(entries, str)
        entries = list(entries) if is_list else [entries]  # type: ignore[arg-type,list-item]
        if not all(isinstance(entry, str | Calendar) for entry in entries):
            raise ConfigError(f"known takes names of fields, and Calendar stages, not {entries!r}")
        names = [name for x in entries for name in ([x] if isinstance(x, str) else x._outputs)]
        calendars = [entry for entry in entries if isinstance(entry, Calendar)]
        for stage in stages:
            if isinstance(stage, Calendar) and any(name in entries for name in stage._outputs):
                calendars.append(stage)
        return KnownFields(names, calendars)

    def times_after(self, time: int, step: int, count: int) -> Array:
        """Rows at a calendar's midnight stay there when its clocks change."""
        places = np.arange(1, count + 1)
        if step % DAY == 0 and time % DAY:
            for calendar in self.calendars:
                days = TimeGrid(DAY, 0, calendar._zone.key)
                if days.edges(today := days.steps(np.array([time])))[0] == time:
                    return days.edges(today + places * (step // DAY))
        return time + step * places

    def features(self, times: Array) -> Array:
        """Those of `names` that calendars make, in that order: (features, rows)."""
        made = [calendar._features(times) for calendar in self.calendars]
        return np.concatenate([np.empty((0, len(times))), *made])[self._made]

    def columns(self, times: Array, read: Array) -> Array:
        """(names, rows), from the (`read`, rows) values at these times."""
        return np.concatenate([read, self.features(times)])[self.places]
