"""Reads a view of a user's own source, through its `read` method."""

import abc
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from stoker.errors import DataError, StokerError
from stoker.fields import Array
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.objects import own_objects
from stoker.sources.model.positions import Positions
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.reading.assembly import row_uses
from stoker.sources.reading.computed import STEP_BYTES, Need, fill_needs
from stoker.sources.reading.reader import PendingRead, Reader, ReadPlan, Request

ReadRows: TypeAlias = Callable[[Array, dict[str, Array]], None]


def takes_whole_rows(view: View) -> bool:
    """Whether each field is the sample's own row of a column of its own."""
    layouts = view.layouts.values()
    is_plain = not view.patch and all(x.which.ndim == 0 and x.offsets == 0 for x in layouts)
    return is_plain and len(view.columns) == len(layouts)


def until_stopped(count: int, stopping: Array) -> Iterator[int]:
    """`range(count)`, but it raises once the word `stopping` is set. Users' code may be slow."""
    for at in range(count):
        if stopping[0]:
            raise StokerError("the read was cancelled because its loader was closed")
        yield at


class PythonReader(Reader):
    """A reader whose rows come from users' Python. It keeps and streams nothing."""

    runs_python = needs_one_batch = True

    def __init__(self, view: View) -> None:
        self.view = view
        layouts = view.layouts.values()
        used = [member.name for layout in layouts for member in layout.members]
        self._writes_targets = takes_whole_rows(view)
        unused = (x for x in view.table.columns if not (self._writes_targets and x.name in used))
        self._row_bytes = sum(column.parts[0].row_bytes for column in unused)
        self._sample_rows = len({x for layout in layouts for x in layout.offsets.flat})

    def scratch_bytes(self, samples: int) -> int:
        return min(samples * self._sample_rows * self._row_bytes, max(STEP_BYTES, self._row_bytes))

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> PendingRead:
        view, read = self.view, PendingRead()
        with program.in_python(Meter.READ):
            count = len(request.ids)
            arrays = {name: t.as_array(view.fields[name], count) for name, t in targets.items()}
            positions = Positions.of(view.samples, request.ids)
            origins = view.samples.origins(request.ids, request.keys)
            if origins is not None:
                arrays[ORIGIN][...] = origins
            if self._writes_targets:
                read.failed = self._write_targets(positions.rows, arrays, request.stopping)
            else:
                needs = [
                    Need(layout, arrays[name], uses, operator.itemgetter(uses.member.name))
                    for name, layout in view.layouts.items()
                    for uses in row_uses(layout, positions)
                ]
                compute = functools.partial(self._compute, stopping=request.stopping)
                read.failed = fill_needs(needs, origins, compute, self._row_bytes)
            if origins is not None:
                read.failed |= view.samples.origin_errors(request.ids, request.keys)
            for values in arrays.values():
                own_objects(values)
        return read

    def _write_targets(
        self, rows: Array, targets: Mapping[str, Array], stopping: Array
    ) -> dict[int, DataError]:
        """In steps, if the source has other fields, which it fills too."""
        layouts, failed = self.view.layouts.items(), dict[int, DataError]()
        step = max(STEP_BYTES // self._row_bytes, 1) if self._row_bytes else len(rows)
        for first in range(0, len(rows), step):
            some = slice(first, first + step)
            out = {layout.members[0].name: targets[name][some] for name, layout in layouts}
            errors = self._call(rows[some], out, stopping)
            failed |= {first + at: error for at, error in errors.items()}
        return failed

    def _compute(
        self, rows: Array, stopping: Array
    ) -> tuple[dict[str, Array], dict[int, DataError]]:
        out: dict[str, Array] = {}
        return out, self._call(rows, out, stopping)

    @abc.abstractmethod
    def _call(self, rows: Array, out: dict[str, Array], stopping: Array) -> dict[int, DataError]:
        """Fill `out`, adding the columns that it lacks. Returns the errors by index."""


class CustomReader(PythonReader):
    """The reader of a source that fills arrays itself, with `read_rows(rows, out)`."""

    def __init__(self, read_rows: ReadRows, view: View, plan: ReadPlan | None = None) -> None:
        super().__init__(view)
        self._read_rows = read_rows

    def _call(self, rows: Array, out: dict[str, Array], stopping: Array) -> dict[int, DataError]:
        """After a failure, read row by row to find those at fault."""
        for column in self.view.table.columns:
            if column.name not in out:
                out[column.name] = np.empty((len(rows), *column.row_shape), column.parts[0].dtype)
        failure = self._try(rows, out)
        if failure is None:
            return {}
        failures = {}
        # No comprehension: its frame would stay in the errors' tracebacks, and keep this reader.
        for at in until_stopped(len(rows), stopping):
            one_row = {name: values[at : at + 1] for name, values in out.items()}
            failures[at] = self._try(rows[at : at + 1], one_row)
        blamed = {at: cause for at, cause in failures.items() if cause}
        blamed = blamed or dict.fromkeys(failures, failure)
        return {at: self._blame(int(rows[at]), cause) for at, cause in blamed.items()}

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
