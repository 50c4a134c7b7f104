"""Decodes all of a source, and names what is damaged."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from stoker.errors import DataError, StokerWarning
from stoker.fields import Array
from stoker.io.storage import Location, Paths
from stoker.sources import opening
from stoker.sources.formats.hdf5 import HDF5
from stoker.sources.formats.hdf5.catalog import list_datasets
from stoker.sources.formats.hdf5.fields import FieldsNeeded
from stoker.sources.formats.hdf5.paths import find_files
from stoker.sources.model.view import View
from stoker.sources.ops.sweep import sweep
from stoker.sources.reading.immediate import read_now, try_reading
from stoker.sources.reading.reader import Reader, row_fault
from stoker.sources.source import view_of


class _FailedRows(NamedTuple):
    """Consecutive rows of one file or group that failed for one cause."""

    part: int
    cause: str
    first: int
    last: int


class DamageSearch:
    """A search of a source for damage. Iterating over it gives a line for each problem.

    It tells `advance` of each share of the work that is done.
    """

    def __init__(
        self, paths: Paths, options: Mapping[str, Any], advance: Callable[[float], None]
    ) -> None:
        self._paths, self._options, self._advance = paths, options, advance
        self.decoded_bytes = 0
        self.arrays = 0

    def __iter__(self) -> Iterator[str]:
        if opening.kind_of(self._paths) is not HDF5:
            yield from self._check_view(view_of(opening.open(self._paths, **self._options)), 1)
            return
        # File by file, so that one that cannot be opened hides no other.
        files = find_files(self._paths)
        told = set()
        for path in files:
            for line in self._check_file(path, 1 / len(files)):
                told.add(line)
                yield line
        yield from (line for line in self._disagreements(files) if line not in told)

    def _disagreements(self, files: list[Location]) -> Iterator[str]:
        try:
            with warnings.catch_warnings(action="ignore", category=StokerWarning):
                HDF5(files, **self._options)
        except FieldsNeeded:
            return
        except DataError as error:
            yield str(error)

    def _check_file(self, path: Location, share: float) -> Iterator[str]:
        """The fields that were asked for, or else every dataset."""
        choices = [self._options]
        if not self._options:
            try:
                entries = [x for x in list_datasets(path) if x.has_values]
            except DataError as error:
                entries = []
                yield str(error)
            choices = [{"fields": x.path, "sample_axis": 0 if x.shape else None} for x in entries]
        self._advance(0 if choices else share)
        for options in choices:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*decode=True", StokerWarning)
                    view = view_of(opening.open(path, **options))
            except DataError as error:
                self._advance(share / len(choices))
                yield str(error)
            else:
                yield from self._check_view(view, share / len(choices))

    def _check_view(self, view: View, share: float) -> Iterator[str]:
        # A sample reports one fault, so each stored array is read alone, and only once.
        names = {layout.members[0].column: name for name, layout in view.layouts.items()}
        for name in names.values():
            self.arrays += 1
            alone = replace(view, layouts={name: view.layout(name)})
            runs = self._failed_rows(alone, name, share / len(names))
            yield from (_describe(view, name, run) for run in _joined(runs))

    def _failed_rows(self, view: View, name: str, share: float) -> Iterator[_FailedRows]:
        for count, nbytes, runs in sweep(view, functools.partial(_read_piece, name)):
            self._advance(share * count / len(view.samples))
            self.decoded_bytes += nbytes
            yield from runs


def _read_piece(name: str, reader: Reader, ids: Array) -> tuple[int, int, list[_FailedRows]]:
    try:
        return len(ids), read_now(reader, ids)[name].nbytes, []
    except DataError as error:
        # Image files come one to a piece, and fail only when they are decoded.
        faults = try_reading(reader, ids, as_bytes=reader.view.encodings).faults or {0: error}
    table, rows, runs = reader.view.table, reader.view.samples.rows(ids), []
    for place, fault in sorted(faults.items()):
        row = int(rows[place])
        cause = str(fault).removeprefix(str(row_fault(reader.view, row, name, "")))
        runs.append(
            _FailedRows(row if table.rows_are_files else int(table.part_of(row)), cause, row, row)
        )
    return len(ids), 0, list(_joined(iter(runs)))


def _joined(runs: Iterator[_FailedRows]) -> Iterator[_FailedRows]:
    if (held := next(runs, None)) is None:
        return
    for run in runs:
        if (run.part, run.cause, run.first) == (held.part, held.cause, held.last + 1):
            held = held._replace(last=run.last)
        else:
            yield held
            held = run
    yield held


def _describe(view: View, name: str, run: _FailedRows) -> str:
    table = view.table
    if table.rows_are_files:
        return f"{table.name_row(run.first)}: {run.cause}"
    start = table.starts[run.part]
    rows = f"rows {run.first - start} to {run.last - start}"
    cause = run.cause.replace(f" of {rows}", "")
    return f"{table.labels[run.part]}, {rows}, field {name!r}: {cause}"
