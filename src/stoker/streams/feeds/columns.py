"""Which columns of a table are the time, the id and the fields, and their conversion to rows."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.streams.extras import library
from stoker.streams.feeds.cells import BadCell, blank_out, matches
from stoker.streams.feeds.feed import TimedRows
from stoker.streams.feeds.formatted import FormattedColumn, is_formatted
from stoker.streams.feeds.ids import WHOLE_NUMBER, SeriesIds
from stoker.streams.feeds.long_tables import evident_id
from stoker.streams.feeds.numbers import NumberReader
from stoker.streams.feeds.time_columns import day_comes_first, find_clock, guess_time, join_time
from stoker.streams.feeds.times import TimeReader, TimeSpelling, zone_without_summer
from stoker.streams.names import Names, find_columns, parse_names, repeated

# Takes Arrow arrays by column number, and a function that names a row in an error.
Converter: TypeAlias = Callable[[Any, Callable[[int], str]], TimedRows]


@dataclass(frozen=True)
class TableOptions:
    """The user's choice of a table's columns, and of how to parse them."""

    time: Names | None
    fields: Names | None
    id: Names | None
    spelling: TimeSpelling
    missing: tuple[list[float], list[str]]
    decimal: str | None = "."
    # By field. All files and readings of a feed share them, and so must agree on each one's sign.
    formats: dict[str, FormattedColumn] = dataclasses.field(default_factory=dict)


class TableColumns:
    """The time, id and value columns of a table, chosen from its header and its first rows.

    `unused` are no fields by default. In a table that is all `text`, an id may be a number.
    """

    def __init__(
        self,
        name: str,
        header: Sequence[str],
        sample: Sequence[Any],
        options: TableOptions,
        *,
        unused: Sequence[str] = (),
        text: bool = False,
        point_is_usual: bool = True,
        joins_clock: bool = True,
    ) -> None:
        self._name = name
        self._header = header
        self._options = options
        self._point_is_usual = point_is_usual
        self.id = [] if options.id is None else self._find(options.id, "id")
        self._numeric_ids = [
            place
            for place, index in enumerate(self.id)
            if text and matches(blank_out(sample[index], [""]), WHOLE_NUMBER).all()
        ]
        if options.time is None:
            self.time = guess_time(header, sample, self.id)
            if joins_clock and len(self.time) == 1:
                self.time += find_clock(sample, self.time[0], self.id)
        else:
            self.time = self._find(options.time, "time")
        self._spelling = options.spelling
        if options.spelling.dayfirst is None:
            self._spelling = replace(self._spelling, dayfirst=day_comes_first(header[self.time[0]]))
        if options.fields is None:
            self.values = self._numeric_columns(sample, unused)
            self.fields = tuple(header[index].strip() for index in self.values)
        else:
            self.fields = parse_names(options.fields, "fields")
            self.values = self._find(self.fields, "fields")
        if set(self.values) & set(self.time):
            raise ConfigError(f"{name}: the time cannot be a field too; Calendar derives features")
        if set(self.id) & set(self.time):
            raise ConfigError(f"{name}: {header[self.time[0]]!r} is both the id and the time")
        if twice := set(repeated(header)) & {header[index] for index in self.selected()}:
            raise DataError(f"{name} has more than one column called {min(twice)!r}")

    def selected(self, with_values: bool = True) -> list[int]:
        return list(dict.fromkeys(self.time + self.id + self.values * with_values))

    def converter(self, ids: SeriesIds, with_values: bool = True) -> Converter:
        """A function that turns blocks into rows, for one reading of the table."""
        options, wanted = self._options, self.values * with_values
        times = TimeReader(self._spelling)
        numbers = NumberReader(options.decimal, options.missing, self._point_is_usual)
        formats = {
            index: options.formats.setdefault(name, FormattedColumn(options.missing))
            for index, name in zip(wanted, self.fields, strict=False)
        }

        def convert(arrays: Any, name_row: Callable[[int], str]) -> TimedRows:
            with self._blaming(self.id, name_row):
                own = [arrays[index] for index in self.id]
                series = ids.numbers(own, len(arrays[self.time[0]]), self._numeric_ids)
            with self._blaming(self.time[:1], name_row):
                stamps = times.read(self._time_of(arrays), series)
            plain = {}
            for index, column in formats.items():
                with self._blaming([index], name_row):
                    plain[index] = column.without_sign(arrays[index])
            numbers.find_decimal_mark(list(plain.values()))
            values = np.empty((len(wanted), len(stamps)))
            for field, index in enumerate(wanted):
                with self._blaming([index], name_row):
                    values[field] = numbers.read(plain[index])
                if formats[index].is_percent:
                    values[field] /= 100
            return TimedRows(stamps, values.T, series)

        return convert

    def read_time(self, column: Any) -> int:
        """The first of an Arrow array, as the time column would give it."""
        with self._blaming(self.time, lambda row: f"at {column[row]}"):
            return int(TimeReader(self._spelling).read(join_time([column], as_written=True))[0])

    def allow_for_a_fixed_clock(self, sample: Sequence[Any]) -> None:
        """A logger whose rows run on through the hour that clocks skip keeps no summer time."""
        if zone := zone_without_summer(self._spelling, self._time_of(sample)):
            warn(
                f"{self._name}: its rows run on through the hour that clocks in "
                f"{self._spelling.tz} skip, so all are read as winter time; pass tz={zone!r}"
            )
            self._spelling = replace(self._spelling, tz=zone)

    def warn_if_several_series(self, sample: Sequence[Any]) -> None:
        if self.id:
            return
        others = {x: sample[n] for n, x in enumerate(self._header) if x and n not in self.time}
        if found := evident_id([sample[index] for index in self.time], others):
            argument = found if len(found) > 1 else found[0]
            warn(
                f"{self._name} looks like several series, and they are mixed into one; to keep "
                f"them apart, pass id={argument!r}. If that is part of the time, add it to time="
            )

    def _time_of(self, arrays: Any) -> Any:
        parts = [arrays[index] for index in self.time]
        return join_time(parts, as_written=self._spelling.time_format is not None)

    @contextlib.contextmanager
    def _blaming(self, columns: list[int], name_row: Callable[[int], str]) -> Iterator[None]:
        column = f"column {' or '.join(repr(self._header[index]) for index in columns)}"
        try:
            yield
        except BadCell as bad:
            raise DataError(f"{self._name}, {name_row(bad.row)}, {column}: {bad}") from None
        except (library("pyarrow").ArrowException, ValueError) as error:
            raise DataError(f"{self._name}, {column} cannot be read: {error}") from None

    def _find(self, names: Names, argument: str) -> list[int]:
        found = []
        for name in parse_names(names, argument):
            if not (place := find_columns(self._header, [name])):
                known = ", ".join(filter(None, self._header))
                raise ConfigError(f"{argument}: {self._name} has no column {name!r}, only {known}")
            found += place
        return found

    def _numeric_columns(self, sample: Sequence[Any], unused: Sequence[str]) -> list[int]:
        numbers = NumberReader(None, self._options.missing, False)
        named = [i for i, name in enumerate(self._header) if name.strip() and name not in unused]
        named = [index for index in named if index not in self.time + self.id]
        numeric = [index for index in named if numbers.holds_numbers(sample[index])]
        others = ", ".join(repr(self._header[index]) for index in named if index not in numeric)
        formatted = [self._header[x] for x in named if x not in numeric and is_formatted(sample[x])]
        hint = f". To read the money or percentages in {formatted}, name them in fields="
        hint *= bool(formatted)
        if not numeric:
            raise DataError(f"{self._name} has no column of numbers beside its time{hint}")
        if others:
            advice = "choose with fields=" + ", or pass id= if it names series" * (not self.id)
            warn(f"{self._name}: no numbers in {others}, so it is left out; {advice}{hint}")
        return numeric
