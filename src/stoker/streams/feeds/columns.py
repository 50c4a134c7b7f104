"""Which columns of a table are the time and the fields, and their conversion to rows."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.streams.extras import library
from stoker.streams.feeds.cells import BadCell, blank_out, holds_instants, is_text
from stoker.streams.feeds.feed import TimedRows
from stoker.streams.feeds.numbers import NumberReader
from stoker.streams.feeds.times import TimeReader, TimeSpelling
from stoker.streams.names import Names, parse_names, repeated

_USUAL_TIME_COLUMNS = [["timestamp"], ["datetime"], ["date", "time"], ["date"], ["time"], ["ts"]]


def _plain(name: str) -> str:
    return name.strip().casefold()


def find_columns(header: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where `wanted` are. Letter case and outer spaces matter only if a name needs them."""
    plain = [_plain(name) for name in header]
    if not all(_plain(name) in plain for name in wanted):
        return None
    return [header.index(n) if n in header else plain.index(_plain(n)) for n in wanted]


def find_time(header: Sequence[str], time: Names | None) -> list[int] | None:
    choices = _USUAL_TIME_COLUMNS if time is None else [list(parse_names(time, "time"))]
    return next(filter(None, (find_columns(header, names) for names in choices)), None)


@dataclass(frozen=True)
class TableOptions:
    """The user's choice of a table's columns, and of how to parse them."""

    time: Names | None
    fields: Names | None
    spelling: TimeSpelling
    missing: tuple[list[float], list[str]]
    decimal: str | None = "."


class TableColumns:
    """The time and value columns of a table, chosen from its header and its first rows."""

    def __init__(
        self,
        name: str,
        header: Sequence[str],
        sample: Sequence[Any],
        options: TableOptions,
        point_is_usual: bool = True,
        counter: str | None = None,
    ) -> None:
        self._name = name
        self._header = header
        self._options = options
        self._point_is_usual = point_is_usual
        self.time = self._choose_time(sample)
        if options.fields is None:
            self.values = self._numeric_columns(sample, counter)
            self.fields = tuple(header[index].strip() for index in self.values)
        else:
            self.fields = parse_names(options.fields, "fields")
            self.values = [self._find(field, "fields") for field in self.fields]
        if set(self.values) & set(self.time):
            raise ConfigError(f"{name}: the time cannot be a field too; Calendar derives features")
        if twice := set(repeated(header)) & {header[index] for index in self.time + self.values}:
            raise DataError(f"{name} has more than one column called {min(twice)!r}")

    def converter(self) -> Callable[[Any, Callable[[int], str]], TimedRows]:
        """A function that turns blocks into rows, for one reading of the table.

        It takes Arrow arrays by column number, and a function that names a row in an error.
        """
        options = self._options
        times = TimeReader(options.spelling)
        numbers = NumberReader(options.decimal, options.missing, self._point_is_usual)

        def convert(arrays: Any, name_row: Callable[[int], str]) -> TimedRows:
            with self._blaming(self.time[0], name_row):
                stamps = times.read(_join_time([arrays[index] for index in self.time]))
            numbers.find_decimal_mark([arrays[index] for index in self.values])
            values = np.empty((len(stamps), len(self.values)))
            for field, index in enumerate(self.values):
                with self._blaming(index, name_row):
                    values[:, field] = numbers.read(arrays[index])
            return TimedRows(stamps, values)

        return convert

    @contextlib.contextmanager
    def _blaming(self, index: int, name_row: Callable[[int], str]) -> Iterator[None]:
        column = f"column {self._header[index]!r}"
        try:
            yield
        except BadCell as bad:
            raise DataError(f"{self._name}, {name_row(bad.row)}, {column}: {bad}") from None
        except (library("pyarrow").ArrowException, ValueError) as error:
            raise DataError(f"{self._name}, {column} cannot be read: {error}") from None

    def _choose_time(self, sample: Sequence[Any]) -> list[int]:
        if self._options.time is None:
            typed = [index for index, column in enumerate(sample) if holds_instants(column)]
            return find_time(self._header, None) or typed[:1] or [0]
        return [self._find(name, "time") for name in parse_names(self._options.time, "time")]

    def _find(self, wanted: str, argument: str) -> int:
        if found := find_columns(self._header, [wanted]):
            return found[0]
        known = ", ".join(filter(None, self._header))
        raise ConfigError(f"{argument}: {self._name} has no column {wanted!r}, only {known}")

    def _numeric_columns(self, sample: Sequence[Any], counter: str | None) -> list[int]:
        numbers = NumberReader(None, self._options.missing, False)
        named = [i for i, name in enumerate(self._header) if name.strip() and i not in self.time]
        named = [index for index in named if self._header[index] != counter]
        numeric = [index for index in named if numbers.holds_numbers(sample[index])]
        others = ", ".join(repr(self._header[index]) for index in named if index not in numeric)
        if not numeric:
            raise DataError(f"{self._name} has no column of numbers beside its time")
        if others:
            warn(f"{self._name}: no numbers in {others}, so it is left out; choose with fields=")
        return numeric


def _join_time(parts: list[Any]) -> Any:
    """The time column, or a date column and a time-of-day column as one."""
    if len(parts) == 1 and not is_text(parts[0]):
        return parts[0]
    texts = [blank_out(part, [""]) for part in parts]
    return library("pyarrow.compute").binary_join_element_wise(*texts, " ")
