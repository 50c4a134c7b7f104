"""A stage that rescales by what it found in the training rows."""

from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.streams.clock import Instant, format_time
from stoker.streams.feeds.feed import Feed, require_feed
from stoker.streams.feeds.ids import NO_ID, with_room
from stoker.streams.feeds.instants import parse_instant
from stoker.streams.names import Names, find_fields, parse_names
from stoker.streams.stages.stage import RowStage


@final
class Standardize(RowStage):
    """A stage that gives (x - mean) / deviation, with fixed values for each series and field.

    Make one with `Standardize.fit`. It is fitted on a feed's own values, so only `Fill` and
    `Calendar` may come before it.

    Args:
        fields: Those to rescale.
        ids: The series that have values of their own, as text. Tabs join the parts of an id.
        mean: (ids + 1, fields). The last row is for any other series.
        deviation: Like `mean`, and positive.

    Attributes:
        rescales: True: windows get the mean as `loc`, and the deviation as `scale`.
    """

    rescales = True

    def __init__(
        self,
        fields: Names = (),
        ids: Sequence[str] = (),
        mean: ArrayLike = (),
        deviation: ArrayLike = (),
    ) -> None:
        if not fields:
            raise ConfigError("Standardize has to be fitted: use Standardize.fit(feed, until=...)")
        self._fields = parse_names(fields, "fields")
        self._places = {key: place for place, key in enumerate(ids)}
        self._fitted = np.array([mean, deviation], np.float64).swapaxes(0, 1)
        is_sound = np.isfinite(self._fitted).all() and (self._fitted[:, 1] > 0).all()
        if self._fitted.shape != (len(ids) + 1, 2, len(self._fields)) or not is_sound:
            raise ConfigError("Standardize needs a mean and a positive deviation for each field")

    @classmethod
    def fit(cls, feed: Feed, until: Instant | None = None, *, fields: Names | None = None) -> Self:
        """A stage with the mean and the population deviation of each series' fields.

        A series without values gets those of all series pooled, as does one that is new later.
        Missing values count for nothing, and a constant field gets a deviation of 1.

        Args:
            feed: The rows to fit on.
            until: Only rows before this time count, so give the end of the training part. A time
                without a zone is in UTC.
            fields: Those to rescale. By default all.
        """
        names = require_feed(feed).fields if fields is None else parse_names(fields, "fields")
        chosen = find_fields(require_feed(feed).fields, names, feed._name)
        end = None if until is None else parse_instant(until, "until")
        rows = feed._peek()
        rows = rows if end is None else rows.pick(rows.times < end)
        if not len(rows.times):
            before = "" if end is None else f" before {format_time(end)}"
            raise DataError(f"{feed._name} has no rows{before} to fit Standardize on")
        # By id, so that the sums do not depend on how the series were mixed.
        keys = feed._ids.keys
        numbers = sorted(np.flatnonzero(np.bincount(rows.series)).tolist(), key=keys.__getitem__)
        fitted = np.stack([_moments(rows.values[:, n], rows.series, numbers) for n in chosen], -1)
        ids = [keys[number] for number in numbers if keys[number] != NO_ID]
        return cls([feed.fields[n] for n in chosen], ids, *fitted[:, : len(ids) + 1])

    @property
    def _arguments(self) -> dict[str, Any]:  # type: ignore[override]
        mean, deviation = self._fitted.swapaxes(0, 1).tolist()
        return {
            "fields": self._fields,
            "ids": [*self._places],
            "mean": mean,
            "deviation": deviation,
        }

    def setup(self, fields: tuple[str, ...]) -> Sequence[str]:
        """Find its fields among these, and give their names, which stay the same.

        Args:
            fields: The names of the input fields.
        """
        self._chosen = find_fields(fields, self._fields, f"the input of {self}")
        # For each series so far, its place among the fitted ones.
        self._place_of, self._placed = np.empty(0, np.int64), 0
        return fields

    def _apply(self, columns: Array, series: Array, keys: Sequence[str]) -> None:
        if new := keys[self._placed :]:
            if self._places and new[0] == NO_ID:
                raise ConfigError("Standardize was fitted for each series, so the feed needs id=")
            placed = self._placed + len(new)
            self._place_of = with_room(self._place_of, placed, -1)
            self._place_of[self._placed : placed] = [self._places.get(key, -1) for key in new]
            self._placed = placed
        places = self._place_of[series]
        if len(series) < len(self._chosen):
            mean, deviation = self._fitted[places].transpose(1, 2, 0)
            columns[self._chosen] = (columns[self._chosen] - mean) / deviation
            return
        for field, column in enumerate(self._chosen):
            columns[column] -= self._fitted[:, 0, field][places]
            columns[column] /= self._fitted[:, 1, field][places]

    def _rescalings(self, keys: Sequence[str], columns: int) -> Array:
        """(series, 2, columns): the loc and the scale of each column, changed or not."""
        table = np.zeros((len(keys), 2, columns))
        table[:, 1] = 1
        table[..., self._chosen] = self._fitted[[self._places.get(key, -1) for key in keys]]
        return table


def _moments(values: Array, series: Array, numbers: list[int]) -> Array:
    """(2, series + 1): the means and the deviations of one field, the pooled ones last."""
    most, present = max(numbers) + 1, np.isfinite(values)
    values, series = values[present], series[present]

    def total(terms: Array | None) -> Array:
        return np.bincount(series, terms, most)

    counts = total(None)
    divisors = np.maximum(counts, 1)
    means = total(values) / divisors
    # A second pass takes out the rounding of the first, so that a constant has no deviation.
    means += total(values - means[series]) / divisors
    variances = total(np.square(values - means[series])) / divisors
    counts, means, variances = counts[numbers], means[numbers], variances[numbers]

    shares, anchor = counts / max(counts.sum(), 1), means[counts.argmax()]
    mean = anchor + (shares * (means - anchor)).sum()
    pooled = mean, (shares * (variances + np.square(means - mean))).sum()
    moments = np.column_stack([np.stack([means, variances]), pooled])
    moments[:, :-1][:, counts == 0] = moments[:, -1:]
    moments[1] = np.where(moments[1] > 0, np.sqrt(moments[1]), 1)
    return moments
