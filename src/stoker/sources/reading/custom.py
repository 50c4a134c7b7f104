"""Reads a view of a user's own source, through its `read` method."""

import itertools
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.objects import own_objects
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.reading.assembly import assemble, rows_needed, samples_using
from stoker.sources.reading.reader import PendingRead, Reader, ReadPlan, Request

# Rows that go into no batch as they are, such as volumes to crop, are read this much at a time.
_STEP_BYTES = 4 << 20

ReadRows: TypeAlias = Callable[[Array, dict[str, Array]], None]


class CustomReader(Reader):
    """The reader of a source that fills arrays itself, with `read_rows(rows, out)`.

    It keeps and streams nothing, so it has no use for a `plan`.
    """

    runs_python = True

    def __init__(
        self,
        read_rows: ReadRows,
        view: View,
        plan: ReadPlan | None = None,
    ) -> None:
        self.view, self._read_rows = view, read_rows
        layouts = view.layouts.values()
        used = [member.name for layout in layouts for member in layout.members]
        plain = not view.patch and all(x.which.ndim == 0 and x.offsets == 0 for x in layouts)
        # Then the user's method can write into the batch itself.
        self._writes_targets = plain and len(used) == len(set(used))
        unused = (x for x in view.table.columns if not (self._writes_targets and x.name in used))
        rows = len(rows_needed(list(layouts), np.zeros(1, np.int64)))
        self._sample_bytes = rows * sum(column.parts[0].row_bytes for column in unused)

    def scratch_bytes(self, samples: int) -> int:
        return min(samples * self._sample_bytes, max(_STEP_BYTES, self._sample_bytes))

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> PendingRead:
        view, read = self.view, PendingRead()
        with program.in_python(Meter.READ):
            count = len(request.ids)
            arrays = {name: t.as_array(view.fields[name], count) for name, t in targets.items()}
            first_rows = view.samples.rows(request.ids)
            origins = view.samples.origins(request.ids, request.keys)
            if origins is not None:
                arrays[ORIGIN][...] = origins
            errors: dict[int, DataError] = {}
            for step in self._steps(first_rows):
                corners = None if origins is None else origins[step]
                pieces = {name: values[step] for name, values in arrays.items()}
                errors |= self._fill(pieces, first_rows[step], corners)
        for row, error in errors.items():
            for layout in view.layouts.values():
                read.failed |= dict.fromkeys(samples_using(row, layout, first_rows), error)
        return read

    def _steps(self, first_rows: Array) -> list[slice]:
        """Neighbouring samples of one row stay together, so that it is read once."""
        if len(first_rows) * self._sample_bytes <= _STEP_BYTES:
            return [slice(None)]
        starts = np.flatnonzero(np.diff(first_rows, prepend=-1))
        cuts = [*starts[:: max(_STEP_BYTES // self._sample_bytes, 1)].tolist(), None]
        return list(itertools.starmap(slice, itertools.pairwise(cuts)))

    def _fill(
        self, targets: dict[str, Array], first_rows: Array, origins: Array | None
    ) -> dict[int, DataError]:
        layouts = self.view.layouts
        if self._writes_targets:
            out = {layout.members[0].name: targets[name] for name, layout in layouts.items()}
            errors = self._call(first_rows, out)
            for target in targets.values():
                own_objects(target)
            return errors
        rows, out = rows_needed(list(layouts.values()), first_rows), {}
        errors = self._call(rows, out)
        values = {column: out[column.name] for column in self.view.table.columns}
        for name, layout in layouts.items():
            assemble(layout, targets[name], first_rows, origins, rows, values)
        return errors

    def _call(self, rows: Array, out: dict[str, Array]) -> dict[int, DataError]:
        """Complete and fill `out`. After a failure, read row by row to name the rows at fault."""
        for column in self.view.table.columns:
            if column.name not in out:
                out[column.name] = np.empty((len(rows), *column.row_shape), column.parts[0].dtype)
        failure = self._try(rows, out)
        if failure is None:
            return {}
        failures = {}
        # No comprehension: its frame would stay in the errors' tracebacks, and keep this reader.
        for at, row in enumerate(rows.tolist()):
            one_row = {name: values[at : at + 1] for name, values in out.items()}
            failures[row] = self._try(rows[at : at + 1], one_row)
        blamed = {row: cause for row, cause in failures.items() if cause}
        blamed = blamed or dict.fromkeys(failures, failure)
        return {row: self._blame(row, cause) for row, cause in blamed.items()}

    def _try(self, rows: Array, out: dict[str, Array]) -> Exception | None:
        given = dict(out)
        for values in out.values():  # They hold an earlier batch, or half of a failed read.
            _zero(values)
        try:
            returned: object = self._read_rows(rows.copy(), given)
        except Exception as error:
            return error
        if replaced := [name for name in out if given.get(name) is not out[name]]:
            return TypeError(f"it must fill out[{replaced[0]!r}][...], not replace the array")
        if isinstance(returned, Mapping) and any(returned.get(x) is not out[x] for x in out):
            return TypeError("it must fill the arrays in `out`, not return new ones")
        return None

    def _blame(self, row: int, cause: Exception) -> DataError:
        error = DataError(f"{self.view.table.name_row(row)}: read() failed: {cause!r}")
        error.__cause__ = cause
        return error


def _zero(values: Array) -> None:
    if values.dtype.hasobject:
        values[...] = np.empty((), values.dtype)  # Python objects become None.
    else:
        values.reshape(-1).view(np.uint8).fill(0)
