"""How stored numbers become real values."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array


class TimeUnits(NamedTuple):
    """What one file's times count, such as "hours since 1900-01-01"."""

    text: str  # With the calendar, for messages.
    calendar: str
    # A time is `origin + value * unit` seconds after the start of 1970. None if no real days follow
    # from the units and the calendar.
    unit: Fraction | None = None
    origin: Fraction = Fraction(0)


class Packing(NamedTuple):
    """The rule that turns one file's stored numbers into real values of type `dtype`.

    The real value is `stored * scale + offset`. A missing one is NaN if the result is a float.
    """

    dtype: np.dtype[Any]
    scale: float = 1.0
    offset: float = 0.0
    fills: tuple[float, ...] = ()  # Stored values that are missing.
    # Stored values outside these limits are missing; if the first is larger, those between them.
    valid: tuple[float, float] = (-math.inf, math.inf)
    # Sorted (stored, new) pairs that bring codes into a table common to all files.
    codes: tuple[tuple[int, int], ...] = ()
    # (a, b, c): `(real * a + b) / c` brings times onto a scale common to all files.
    rescale: tuple[int, int, int] = (1, 0, 1)
    # Those of the real value before it is rescaled, if it is a time. No kernel uses them.
    time_units: TimeUnits | None = None
    # If not 0, stored codes from this on are damaged. Their file has no name for them, and the
    # common table would give them one.
    code_count: int = 0

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def marks_missing(self) -> bool:
        return bool(self.fills) or self.valid != (-math.inf, math.inf)

    @property
    def recodes(self) -> bool:
        return bool(self.codes or self.code_count)

    @property
    def translates(self) -> bool:
        """Whether it brings codes or times into line with those of other files."""
        return self.recodes or self.rescale != (1, 0, 1)

    def is_missing(self, stored: Array) -> Array:
        low, high = self.valid
        below, above = stored < low, stored > high
        outside = below | above if low <= high else below & above
        missing: Array = outside | np.isin(stored, np.array(self.fills, stored.dtype))
        return missing
