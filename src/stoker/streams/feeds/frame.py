"""Tables in memory: a DataFrame, or anything that gives Arrow's."""

import contextlib
from typing import Any

from stoker.errors import DataError
from stoker.streams.clock import DAWN
from stoker.streams.extras import library
from stoker.streams.feeds.ahead import Blocks
from stoker.streams.feeds.cells import decoded, to_arrow
from stoker.streams.feeds.columns import TableColumns, TableOptions
from stoker.streams.feeds.feed import COLUMNAR_BLOCK_VALUES
from stoker.streams.feeds.ids import SeriesIds
from stoker.streams.feeds.long_tables import SAMPLE_ROWS

NAME = "the DataFrame"


def is_frame(table: object) -> bool:
    return hasattr(table, "__arrow_c_stream__") or hasattr(table, "to_frame")


class Frame:
    """A table in memory, which gives its rows in blocks. Columns of numbers are not copied."""

    def __init__(self, table: Any, options: TableOptions) -> None:
        pandas = library("pandas")
        if isinstance(table, pandas.DataFrame | pandas.Series):
            header, self._arrays = _from_pandas(pandas.DataFrame(table))
        else:
            table = library("pyarrow").table(table)
            header, self._arrays = table.column_names, table.columns
        if not header:
            raise DataError(f"{NAME} has no columns")
        self.sample = [decoded(array[:SAMPLE_ROWS]) for array in self._arrays]
        self.columns = TableColumns(NAME, header, self.sample, options)

    def blocks(self, ids: SeriesIds, follow: bool, with_values: bool) -> Blocks:
        convert = self.columns.converter(ids, with_values)
        wanted = self.columns.selected(with_values)
        size = max(COLUMNAR_BLOCK_VALUES // max(len(self.columns.values) * with_values, 1), 1)
        for done in range(0, len(self._arrays[0]), size):
            arrays = {index: decoded(self._arrays[index][done : done + size]) for index in wanted}
            yield convert(arrays, lambda row: f"row {done + row}")  # noqa: B023


def _from_pandas(frame: Any) -> tuple[list[str], list[Any]]:
    """The index counts as columns, unless it only numbers the rows or repeats a column."""
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    named = [(x.name, x) for x in levels if x.name is not None or x.dtype.kind not in "iu"]
    named = [*((name, x) for name, x in named if name not in frame.columns), *frame.items()]
    return [_name(name) for name, _ in named], [_array(column) for _, column in named]


def _name(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return ".".join(str(part) for part in parts if part is not None and part != "")


def _array(column: Any) -> Any:
    arrow, pandas = library("pyarrow"), library("pandas")
    if isinstance(column.dtype, pandas.PeriodDtype):
        column = pandas.Index(column.array.to_timestamp())
    # Arrow's own search for NaT, which is the least int64, takes several times as long.
    times = column.array
    if isinstance(times, pandas.arrays.DatetimeArray) and times.asi8.min(initial=0) > DAWN:
        return arrow.array(times.asi8).view(arrow.array(pandas.Series(times[:0])).type)
    with contextlib.suppress(arrow.ArrowException, OverflowError, TypeError):
        # A float's NaN can stay one, which saves a pass over it.
        return arrow.array(column, from_pandas=column.dtype != float)
    return to_arrow([None if gone else x for x, gone in zip(column, column.isna(), strict=True)])
