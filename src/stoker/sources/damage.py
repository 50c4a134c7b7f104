"""Decodes all of a source, and names what is damaged."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError, StokerWarning
from stoker.fields import Array, Field
from stoker.io.storage import Location, Paths, Storage
from stoker.sources import opening
from stoker.sources.formats.conventions.fields import FieldsNeeded
from stoker.sources.model.view import View
from stoker.sources.ops import encoded
from stoker.sources.ops.sweep import sweep
from stoker.sources.reading.immediate import read_now, try_reading
from stoker.sources.reading.reader import Reader, open_reader, row_fault
from stoker.sources.source import view_of


class _FailedRows(NamedTuple):
    """Consecutive rows of one file or group that failed for one cause."""

    part: int
    cause: str
    first: int
    last: int


class DamageSearch:
    """A search of a source for damage. Iterating over it gives a line for each problem.

    It tells `advance` of each share of the work that is done. `access` has `storage_options` and
    the like, and `options` all the other arguments of the source.
    """

    def __init__(
        self,
        paths: Paths,
        options: Mapping[str, Any],
        access: Mapping[str, Any],
        advance: Callable[[float], None],
    ) -> None:
        self._paths, self._options, self._access, self._advance = paths, options, access, advance
        self.decoded_bytes = 0
        self.arrays = 0

    def __iter__(self) -> Iterator[str]:
        everything = {**self._options, **self._access}
        found = opening.recognise(self._paths, everything)
        found.require(everything)
        if found.kind not in opening.ARRAY_FORMATS:
            yield from self._check_view(view_of(opening.open(found.paths, **everything)), 1)
            return
        # File by file, so that one that cannot be opened hides no other.
        files = opening.ARRAY_FORMATS[found.kind].find(self._paths, Storage(**self._access))
        told = set()
        for path in files:
            for line in self._check_file(found.kind, path, 1 / len(files)):
                told.add(line)
                yield line
        yield from (x for x in self._disagreements(found.kind, files) if x not in told)

    def _disagreements(self, kind: opening.Kind, files: list[Location]) -> Iterator[str]:
        try:
            with warnings.catch_warnings(action="ignore", category=StokerWarning):
                kind(files, **self._options)
        except FieldsNeeded:
            return
        except DataError as error:
            yield str(error)

    def _check_file(self, kind: opening.Kind, path: Location, share: float) -> Iterator[str]:
        """The fields that were asked for, or else every array."""
        open_catalog = None if self._options else opening.ARRAY_FORMATS[kind].open_catalog
        choices = [] if open_catalog else [self._options]
        try:
            if open_catalog:
                with open_catalog(path, None) as catalog:
                    for x in (x for x in catalog.entries if x.has_values):
                        choices.append({"fields": x.path, "sample_axis": 0 if x.shape else None})
        except DataError as error:
            yield str(error)
        self._advance(0 if choices else share)
        for options in choices:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*decode=True", StokerWarning)
                    view = view_of(kind(path, **options))
                    if open_catalog and _is_one_image(view):
                        view = view_of(kind(path, **{**options, "sample_axis": None}))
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
        read = functools.partial(_read_piece, name, bool(encoded.encoded_fields(view)))
        for count, nbytes, runs in sweep(view, read):
            self._advance(share * count / len(view.samples))
            self.decoded_bytes += nbytes
            yield from runs


def _is_one_image(view: View) -> bool:
    """Whether its one array is the bytes of an image file."""
    ((name, field), *others), ids = view.fields.items(), np.arange(encoded.SIGNATURE_BYTES)
    if others or field != Field((), np.uint8) or len(view.samples) < len(ids):
        return False
    arrays, _, faults = try_reading(open_reader(view), ids)
    return not faults and encoded.starts_like_an_image(arrays[name])


def _read_piece(
    name: str, holds_images: bool, reader: Reader, ids: Array
) -> tuple[int, int, list[_FailedRows]]:
    view, nbytes = reader.view, 0
    if view.encodings:  # They come one to a piece, and fail only when they are decoded.
        try:
            return len(ids), read_now(reader, ids)[name].nbytes, []
        except DataError as error:
            faults = dict(try_reading(reader, ids, as_bytes=view.encodings).faults or {0: error})
    else:
        arrays, _, unread = try_reading(reader, ids)
        values, faults = arrays[name], dict(unread)
        if holds_images:
            nbytes = _decode_rows(values, faults)
        elif not faults:
            nbytes = sum(x.nbytes for x in (values.flat if view.layout(name).boxed else [values]))
    rows, runs = view.samples.rows(ids), []
    for place, fault in sorted(faults.items()):
        row = int(rows[place])
        cause = str(fault).removeprefix(str(row_fault(view, row, name, "")))
        part = row if _has_row_names(view, name) else int(view.table.part_of(row))
        runs.append(_FailedRows(part, cause, row, row))
    return len(ids), nbytes, list(_joined(iter(runs)))


def _decode_rows(values: Array, faults: dict[int, DataError]) -> int:
    """Adds to `faults`, and returns the decoded bytes."""
    nbytes = 0
    for place in (k for k in range(len(values)) if k not in faults):
        try:
            nbytes += encoded.decoded(values[place]).nbytes
        except DataError as error:
            faults[place] = DataError(str(error))
    return nbytes


def _has_row_names(view: View, name: str) -> bool:
    return view.table.rows_are_files or view.named_column(name) is not None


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
        return f"{table.name_row(run.first, view.named_column(name))}: {run.cause}"
    if _has_row_names(view, name):
        return str(row_fault(view, run.first, name, run.cause))
    start = table.parts.starts[run.part]
    rows = f"rows {run.first - start} to {run.last - start}"
    cause = run.cause.replace(f" of {rows}", "")
    return f"{table.labels[run.part]}, {rows}, field {name!r}: {cause}"
