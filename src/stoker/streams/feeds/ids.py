"""The series of a feed, and the numbers by which its rows refer to them."""

import math
import re
import threading
import unicodedata
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.streams.extras import library
from stoker.streams.feeds.cells import blank_out, is_text, require, row_codes

MOST_SERIES = 1_000_000
# The key of the one series of a feed without ids.
NO_ID = ""
# As Python writes an int, or a float that holds one. With a leading zero, an id stays text.
WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})(\.0)?$"


def id_from_text(text: str) -> int | str:
    whole = re.match(WHOLE_NUMBER, text)
    return int(whole[1]) if whole else text


def plain_id(given: Any) -> Hashable:
    """An int, text, or a tuple of those."""
    if isinstance(given, tuple):
        return tuple(map(plain_id, given))
    if isinstance(given, int | np.integer | np.bool_):
        return int(given)
    if not isinstance(given, str) and library("pandas").isna(given) is True:
        raise DataError(f"{given} is no id")
    is_finite = isinstance(given, float | np.floating | Decimal) and math.isfinite(given)
    if is_finite and given == int(given):
        return int(given)
    # A database pads CHAR columns with spaces.
    return unicodedata.normalize("NFC", str(given).strip())


def key_of(given: Any) -> str:
    """What ids are compared by, so that 7 from a table and "7" from a file are one series."""
    if isinstance(given, tuple):
        return "\t".join(map(key_of, given))
    return NO_ID if given is None else str(plain_id(given))


class SeriesIds:
    """A feed's series, numbered in the order in which they first came. Any thread may add one.

    A feed without ids has one series, whose id is None.
    """

    def __init__(self, name: str, is_panel: bool | None) -> None:
        # None until the first row of a `Push` shows it.
        self.is_panel = is_panel
        self.ids: list[Hashable] = []
        self.keys: list[str] = []
        self._name = name
        self._by_id: dict[Hashable, int] = {}
        self._by_key: dict[str, int] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.keys)

    def name(self, number: int) -> str:
        """For messages."""
        return f"{self._name}, series {self.ids[number]!r}" if self.is_panel else self._name

    def number(self, given: Hashable) -> int:
        number = self._by_id.get(given)
        return self._add(given) if number is None else number

    def numbers(self, columns: Sequence[Any], rows: int, numeric: Sequence[int] = ()) -> Array:
        """Each row's series, from the Arrow arrays of its id. The `numeric` ones spell numbers."""
        if not columns:
            self.number(None)
            return np.zeros(rows, np.int64)
        columns = [blank_out(column, [""]) if is_text(column) else column for column in columns]
        for column in columns:
            is_there = ~np.asarray(column.is_null(nan_is_null=True))
            require(is_there, column, "names no series; fill it in, or delete the row")
        codes = row_codes(columns)
        # Each new maximum is a series' first row.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        parts = [column.take(firsts).to_pylist() for column in columns]
        for place in numeric:
            parts[place] = list(map(id_from_text, parts[place]))
        ids = parts[0] if len(parts) == 1 else zip(*parts, strict=True)
        numbers: Array = np.fromiter(map(self.number, ids), np.int64, len(firsts))[codes]
        return numbers

    def _add(self, given: Hashable) -> int:
        key = key_of(given)
        with self._lock:
            if self.is_panel is not None and self.is_panel != (key != NO_ID):
                raise DataError(f"{self._name}: either every row has an id, or none has")
            if key not in self._by_key:
                if len(self) >= MOST_SERIES:
                    raise DataError(f"{self._name} is over the limit of {MOST_SERIES:,} series")
                self.is_panel = key != NO_ID
                self._by_key[key] = len(self)
                self.ids.append(plain_id(given) if self.is_panel else None)
                self.keys.append(key)
            number = self._by_id[given] = self._by_key[key]
        return number


def with_room(state: Array, series: int, fill: Any) -> Array:
    """`state`, which has an entry for each series, with room for so many. New ones are `fill`."""
    if len(state) >= series:
        return state
    grown = np.empty((max(series, 2 * len(state)), *state.shape[1:]), state.dtype)
    grown[: len(state)], grown[len(state) :] = state, fill
    return grown


def by_series(series: Array) -> dict[int, Array]:
    """The numbers of each series' rows, in their order."""
    order = np.argsort(series, kind="stable")
    starts = np.flatnonzero(np.diff(series[order], prepend=-1))
    return dict(zip(series[order[starts]].tolist(), np.split(order, starts)[1:], strict=True))
