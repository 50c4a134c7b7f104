"""Reads a view of a user's own source, through its `read` method."""

from collections.abc import Mapping

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.program import Meter, Program
from stoker.native.rows import Rows
from stoker.sources.reading.assembly import assemble, rows_needed, samples_using
from stoker.sources.reading.reader import Reader, Reading, Request
from stoker.sources.view import ORIGIN, View


class CustomReader(Reader):
    runs_python = True

    def __init__(self, view: View) -> None:
        self.view = view
        layouts = view.layouts.values()
        used = [member.name for layout in layouts for member in layout.members]
        plain = not view.patch and all(x.which.ndim == 0 and x.offsets == 0 for x in layouts)
        # Then the user's method can write into the batch itself.
        self._writes_targets = plain and len(used) == len(set(used))

    def read(self, program: Program, request: Request, targets: Mapping[str, Rows]) -> Reading:
        view, reading = self.view, Reading()
        with program.in_python(Meter.READ):
            count = len(request.ids)
            arrays = {name: t.as_array(view.fields[name], count) for name, t in targets.items()}
            first_rows = view.samples.rows(request.ids)
            if self._writes_targets:
                out = {
                    layout.members[0].name: arrays[name] for name, layout in view.layouts.items()
                }
                errors = self._call(first_rows, out)
            else:
                rows, out = rows_needed(list(view.layouts.values()), first_rows), {}
                errors = self._call(rows, out)
                origins = view.samples.origins(request.ids, request.keys)
                values = {column: out[column.name] for column in view.store.columns}
                for name, layout in view.layouts.items():
                    assemble(layout, arrays[name], first_rows, origins, rows, values)
                if origins is not None:
                    arrays[ORIGIN][...] = origins
        for row, error in errors.items():
            for layout in view.layouts.values():
                reading.fail(samples_using(row, layout, first_rows), error)
        return reading

    def _call(self, rows: Array, out: dict[str, Array]) -> dict[int, DataError]:
        """Complete and fill `out`. After a failure, read row by row to name the rows at fault."""
        for column in self.view.store.columns:
            if column.name not in out:
                out[column.name] = np.zeros((len(rows), *column.row_shape), column.parts[0].dtype)
        failure = self._try(rows, out)
        if failure is None:
            return {}
        failures = {
            row: self._try(rows[at : at + 1], {name: x[at : at + 1] for name, x in out.items()})
            for at, row in enumerate(rows.tolist())
        }
        blamed = {row: cause for row, cause in failures.items() if cause}
        blamed = blamed or dict.fromkeys(failures, failure)
        return {row: self._blame(row, cause) for row, cause in blamed.items()}

    def _try(self, rows: Array, out: dict[str, Array]) -> Exception | None:
        assert self.view.store.read
        given = dict(out)
        try:
            self.view.store.read(rows.copy(), given)
        except Exception as error:
            return error
        if replaced := [name for name in out if given.get(name) is not out[name]]:
            return TypeError(f"it must fill out[{replaced[0]!r}][...], not replace the array")
        return None

    def _blame(self, row: int, cause: Exception) -> DataError:
        error = DataError(f"{self.view.store.name_row(row)}: read() failed: {cause!r}")
        error.__cause__ = cause
        return error
