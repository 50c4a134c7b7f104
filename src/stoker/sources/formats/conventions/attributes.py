"""Reads a variable's or group's attributes, however their writer stored them."""

import abc
import re
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.sources.text import as_strings

_NO_NUMBERS = np.zeros(0)
# CDL, netCDF's text form, may end a number with a letter for its type, as in "1.e20f".
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)[fdlsb]?", re.IGNORECASE)
# Variables that have none of these, and no named axes, skip all work on what their numbers mean.
CONVENTIONS = (
    "scale_factor add_offset _Unsigned _FillValue missing_value valid_range valid_min valid_max "
    "units unit Units UNITS standard_name positive flag_values flag_masks "
    "coordinates _Encoding grid_mapping classes class_names categories encoding-type"
)


class Attributes(abc.ABC):
    """The attributes of one variable or group."""

    follow_conventions: bool  # Whether any of them says what numbers or axes mean.

    @abc.abstractmethod
    def __contains__(self, name: str) -> bool: ...

    @abc.abstractmethod
    def get(self, name: str) -> Any:
        """The value, or None if there is none that can be read."""

    @abc.abstractmethod
    def names(self) -> list[str]: ...

    def texts(self, name: str) -> list[str]:
        if name not in self:
            return []
        return [x.strip() for x in as_strings(np.ravel(self.get(name))) if isinstance(x, str)]

    def text(self, name: str) -> str:
        return " ".join(self.texts(name))

    def numbers(self, name: str) -> Array:
        """The numbers that are stored as numbers."""
        if name not in self:
            return _NO_NUMBERS
        values = np.ravel(self.get(name))
        return values if values.dtype.kind in "iuf" else _NO_NUMBERS

    def any_numbers(self, name: str) -> Array:
        """The numbers, also if they are spelt out as text."""
        if name not in self:
            return _NO_NUMBERS
        words = self.text(name).replace(",", " ").split()
        matches = [_NUMBER.fullmatch(word) for word in words]
        if not words or not all(matches):
            return self.numbers(name)
        return np.array([float(match[1]) for match in matches if match])
