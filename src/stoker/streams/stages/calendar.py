"""Fields made from the time."""

import math
from collections.abc import Sequence
from typing import final

import numpy as np

from stoker.choices import parse_choice
from stoker.fields import Array
from stoker.streams.clock import parse_zone
from stoker.streams.extras import library
from stoker.streams.names import Names, parse_names
from stoker.streams.stages.stage import Provided

# The attribute in pandas, its first value, and its period.
_FEATURES = {
    "second": ("second", 0, 60),
    "minute": ("minute", 0, 60),
    "hour": ("hour", 0, 24),
    "weekday": ("day_of_week", 0, 7),
    "day": ("day", 1, 31),
    "yearday": ("day_of_year", 1, 366),
    "month": ("month", 1, 12),
}


@final
class Calendar(Provided):
    """A stage that appends fields made from the time, such as the hour.

    Args:
        features: Any of `"second"`, `"minute"`, `"hour"`, `"weekday"`, `"day"`, `"yearday"` and
            `"month"`.
        tz: The zone whose clocks count.
        cyclic: Whether each feature is two fields, such as `sin(hour)` and `cos(hour)`, or one
            plain number. Monday is 0, and days and months count from 1.
    """

    def __init__(
        self, features: Names = ("hour", "weekday"), *, tz: str = "UTC", cyclic: bool = True
    ) -> None:
        self._zone = parse_zone(tz)
        self._outputs: list[str] = []
        self._tables: list[tuple[str, Array]] = []
        features = parse_names(features, "features")
        self._arguments = {"features": features, "tz": tz, "cyclic": bool(cyclic)}
        for feature in features:
            attribute, first, period = _FEATURES[parse_choice(feature, list(_FEATURES), "features")]
            values = range(first + period)
            if cyclic:
                angles = [math.tau * (value - first) / period for value in values]
                table = [list(map(math.sin, angles)), list(map(math.cos, angles))]
                self._outputs += [f"sin({feature})", f"cos({feature})"]
            else:
                table = [list(map(float, values))]
                self._outputs.append(feature)
            self._tables.append((attribute, np.array(table)))

    def setup(self, fields: tuple[str, ...]) -> Sequence[str]:
        """The names of the output fields: the input fields, and then its own.

        Args:
            fields: Those of the input fields.
        """
        return [*fields, *self._outputs]

    def _features(self, times: Array) -> Array:
        """(features, rows)."""
        stamps = library("pandas").DatetimeIndex(times.view("M8[ns]"), tz="UTC")
        local = stamps.tz_convert(self._zone).array
        return np.concatenate([table[:, getattr(local, name)] for name, table in self._tables])
