"""Value columns as float64, with either decimal mark and the usual words for "missing"."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.extras import library
from stoker.streams.feeds.cells import blank_out, is_text, matches, replace, require

# What pandas takes for missing, then what PostgreSQL, spreadsheets and people write.
_BLANKS = ["", "na", "n/a", "#n/a", "#n/a n/a", "#na", "<na>", "nan", "-nan", "null", "none", "nat"]
_BLANKS += ["1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan", "\\n", "#div/0!", "#value!", "#num!"]
_BLANKS += ["-", "--", "\N{EN DASH}", "\N{EM DASH}"]
_MINUS = "\N{MINUS SIGN}"
# What groups thousands, beside the other decimal mark: apostrophes and spaces.
_GROUPING = "'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_NUMERIC = rf"(?i)^[-+{_MINUS}]?([\d.,][\d.,{_GROUPING}]*(e[-+]?\d+)?|true|false|inf)$"
# One mark before exactly three digits may be a decimal mark or may group thousands.
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def _number_pattern(decimal: str) -> str:
    group = f"[{',' if decimal == '.' else '.'}{_GROUPING}]"
    mark = re.escape(decimal)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"(?i)^[-+]?(({whole}({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?|inf|infinity)$"


def parse_missing(missing: float | str | Iterable[float | str]) -> tuple[list[float], list[str]]:
    """The numbers and the words that stand for a missing value."""
    several = isinstance(missing, Iterable) and not isinstance(missing, str)
    numbers, words = [], list(_BLANKS)
    for marker in missing if several else [missing]:  # type: ignore[union-attr]
        if marker is None:
            continue
        try:
            numbers.append(float(marker))  # type: ignore[arg-type]
        except ValueError:
            words.append(str(marker).strip())
        except TypeError:
            raise ConfigError(f"missing must hold numbers or text, not {marker!r}") from None
    return numbers, words


class NumberReader:
    """A parser of value columns, for one reading of a table.

    The first number that shows the decimal mark fixes it for all later blocks.
    """

    def __init__(
        self, decimal: str | None, missing: tuple[list[float], list[str]], point_is_usual: bool
    ) -> None:
        self._decimal = decimal
        self._missing_numbers, self._blanks = missing
        self._point_is_usual = point_is_usual

    def holds_numbers(self, column: Any) -> bool:
        """Whether a sample of a column has any number in it, or no value at all."""
        types = library("pyarrow").types
        if is_text(column):
            text = blank_out(column, self._blanks)
            return text.null_count == len(text) or bool(matches(text, _NUMERIC).any())
        kinds = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
        return types.is_null(column.type) or any(is_kind(column.type) for is_kind in kinds)

    def find_decimal_mark(self, columns: Sequence[Any]) -> None:
        for text in filter(is_text, columns):
            if self._decimal:
                return
            text = blank_out(text, self._blanks)
            point, comma = (matches(text, _number_pattern(mark)) for mark in ".,")
            if len(telling := np.flatnonzero(point != comma)):
                self._decimal = "." if point[telling[0]] else ","

    def read(self, column: Any) -> Array:
        arrow = library("pyarrow")
        if is_text(column):
            column = self._read_text(column)
        elif arrow.types.is_decimal(column.type):
            # By way of text it is rounded correctly, as the same number in a CSV file would be.
            column = column.cast(arrow.string())
        elif not self.holds_numbers(column):
            require(column.is_null(), column, "is no number")
        values: Array = column.cast(arrow.float64(), safe=False).to_numpy(zero_copy_only=False)
        if not self._missing_numbers:
            return values
        # A float32 column holds -999.9 as the nearest number that it can.
        stored = column.type.to_pandas_dtype() if arrow.types.is_floating(column.type) else float
        with np.errstate(over="ignore"):
            markers = np.array(self._missing_numbers).astype(stored)
        return np.where(np.isin(values, [*markers, *self._missing_numbers]), np.nan, values)

    def _read_text(self, column: Any) -> Any:
        if self._decimal == ".":
            with contextlib.suppress(library("pyarrow").ArrowInvalid):
                return column.cast("float64")
        text = blank_out(column, self._blanks)
        for spelled, plain in ((f"^{_MINUS}", "-"), ("(?i)^true$", "1"), ("(?i)^false$", "0")):
            text = replace(text, spelled, plain)
        if not self._decimal:
            unclear = matches(text, _EITHER)
            if self._point_is_usual and (pointed := matches(text, r"\.")).any():
                self._decimal, unclear = ".", unclear & ~pointed
            advice = 'pass decimal="." or decimal=","'
            require(~unclear, text, f"could have decimals or thousands; {advice}")
        decimal = self._decimal or "."
        valid = matches(text, _number_pattern(decimal)) | np.asarray(text.is_null())
        if not valid.all() and not matches(text, r"\d").any():
            advice = "see missing=, or for categories, read a DataFrame that has their codes"
            require(valid, text, f"is no number; {advice}")
        require(valid, text, f"is no number with decimal={decimal!r}; see missing= and fields=")
        digits = replace(text, rf"[^\w{decimal}+-]", "")
        return replace(digits, ",", ".").cast("float64")
