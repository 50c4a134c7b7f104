"""A stage that fills in missing values."""

import math
from collections.abc import Sequence
from typing import final

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import Float64s, Int64s
from stoker.streams.clock import DUSK
from stoker.streams.feeds.ids import with_room
from stoker.streams.names import Names, find_fields, parse_names
from stoker.streams.stages.stage import RowStage
from stoker.units import parse_count


@final
class Fill(RowStage):
    """A stage that replaces NaN by the last value of its series, or by 0.

    It equals pandas' `ffill`, and carries a value across gaps too. But after any stage other than
    `Fill`, `Standardize` and `Calendar`, it sees only the window, and runs Python for each.

    Args:
        method: `"forward"` or `"zero"`.
        limit: With `"forward"`, the most rows in a run that get the last value.
        fields: Those to fill. By default all.
    """

    def __init__(
        self, method: str = "forward", limit: int | None = None, *, fields: Names | None = None
    ) -> None:
        if method not in ("forward", "zero"):
            raise ConfigError(
                f'method must be "forward" or "zero", not {method!r}; '
                "filling backward or interpolating would need rows that serving does not have yet"
            )
        if limit is not None and method != "forward":
            raise ConfigError('limit goes only with method="forward"')
        self._limit = None if limit is None else parse_count(limit, "limit")
        self._fields = None if fields is None else parse_names(fields, "fields")
        self._carries = method == "forward"
        self._arguments = {"method": method, "limit": self._limit, "fields": self._fields}

    def setup(self, fields: tuple[str, ...]) -> Sequence[str]:
        """Forget all values so far, and give the names of the fields, which stay the same.

        Args:
            fields: The names of the input fields.
        """
        chosen = find_fields(fields, self._fields or fields, f"the input of {self}")
        self._chosen = np.array(chosen, np.int64)
        self._forget()
        return fields

    def process(self, values: Array, times: Array) -> Array:
        """Fill one window in place, from its own values alone.

        Args:
            values: (fields, columns), oldest first.
            times: Each column's.
        """
        self._forget()
        self._apply(values, np.zeros(len(times), np.int64), [""])
        return values

    def _forget(self) -> None:
        # For each series and chosen field: its last value, and the rows since.
        self._last = np.empty((0, len(self._chosen), 2))

    def _apply(self, columns: Array, series: Array, keys: Sequence[str]) -> None:
        if not self._carries:
            chosen = columns[self._chosen]
            columns[self._chosen] = np.where(np.isnan(chosen), 0, chosen)
            return
        self._last = with_room(self._last, len(keys), (math.nan, 0))
        fields = self._chosen, len(self._chosen)
        _carry_forward(columns, series, len(series), *fields, self._limit or DUSK, self._last)


@Kernel
def _carry_forward(
    columns: Float64s,
    series: Int64s,
    rows: int,
    chosen: Int64s,
    fields: int,
    limit: int,
    last: Float64s,
) -> None:
    for field in range(fields):
        first = chosen[field] * rows
        for row in range(rows):
            at = 2 * (series[row] * fields + field)
            if math.isnan(columns[first + row]):
                last[at + 1] += 1
                if last[at + 1] <= limit:
                    columns[first + row] = last[at]
            else:
                last[at], last[at + 1] = columns[first + row], 0
