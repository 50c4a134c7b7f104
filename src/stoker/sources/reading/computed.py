"""Puts the rows of computed parts into batches whose other rows are stored."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.objects import own_objects
from stoker.sources.model.computed import ComputedPart
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.positions import Positions
from stoker.sources.model.view import View
from stoker.sources.reading.assembly import RowUses, put_rows, row_uses, rows_of
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.reader import PendingRead, Reader, Request, open_reader
from stoker.sources.reading.wrapper import ReaderWrapper

# Rows that go into no batch as they are, such as volumes to crop, are read this much at a time.
STEP_BYTES = 4 << 20

# Takes sorted rows. Gives each field's values, and the errors of the rows that failed, by index.
ComputeRows: TypeAlias = Callable[[Array], tuple[Mapping[str, Array], Mapping[int, DataError]]]


class Need(NamedTuple):
    """Computed rows that one field needs. `take` finds its values among those of all fields."""

    layout: FieldLayout
    target: Array
    uses: RowUses
    take: Callable[[Mapping[str, Array]], Array]


def fill_needs(
    needs: Sequence[Need], origins: Array | None, compute: ComputeRows, row_bytes: int
) -> dict[int, DataError]:
    """Compute each row once. Returns the errors of the samples that failed."""
    rows, failed = rows_of(need.uses for need in needs), {}
    step = max(STEP_BYTES // row_bytes, 1)
    for first in range(0, len(rows), step):
        some = rows[first : first + step]
        values, errors = compute(some)
        for layout, target, uses, take in needs:
            ours = uses.only((uses.rows >= some[0]) & (uses.rows <= some[-1]))
            found = some.searchsorted(ours.rows)
            put_rows(layout, ours, target, origins, take(values), found)
            for place in np.flatnonzero(np.isin(found, list(errors))).tolist() if errors else ():
                failed[int(ours.samples[place])] = errors[int(found[place])]
    return failed


def computed_fields(view: View) -> list[str]:
    parts = {column: column.alike.examples for column in view.columns}
    computed = {x for x in parts if any(isinstance(part, ComputedPart) for part in parts[x])}
    return [name for name, layout in view.layouts.items() if computed & {*layout.columns}]


class ComputedReader(ReaderWrapper):
    """The reader of a view with computed parts, which `inner` reads as zeros."""

    runs_python = needs_one_batch = True

    def __init__(self, view: View, inner: Reader, names: Sequence[str]) -> None:
        super().__init__(view, inner)
        self._names = names
        self.zero_copy, self.byte_fields = inner.zero_copy - {*names}, inner.byte_fields - {*names}
        parts = (part for column in view.columns for part in column.parts)
        views = {part.view for part in parts if isinstance(part, ComputedPart)}
        self._readers = {x: open_reader(x) for x in views}
        self._row_bytes = {x: sum(field.nbytes for field in x.fields.values()) for x in views}

    def scratch_bytes(self, samples: int) -> int:
        return self.inner.scratch_bytes(samples) + 2 * max(STEP_BYTES, *self._row_bytes.values())

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> PendingRead:
        view, read = self.view, self.inner.read(program, request, targets)
        with program.in_python(Meter.READ):
            positions, count = Positions.of(view.samples, request.ids), len(request.ids)
            origins = view.samples.origins(request.ids, request.keys)
            arrays = {x: targets[x].as_array(view.fields[x], count) for x in self._names}
            needs = collections.defaultdict(list)
            for name, target in arrays.items():
                for source, need in _needs(view.layouts[name], target, positions):
                    needs[source].append(need)
            for source, listed in needs.items():
                compute = _computing(self._readers[source])
                read.failed |= fill_needs(listed, origins, compute, self._row_bytes[source])
            for target in arrays.values():
                own_objects(target)
        return read


def _computing(reader: Reader) -> ComputeRows:
    def compute(rows: Array) -> tuple[Mapping[str, Array], Mapping[int, DataError]]:
        arrays, _, faults = try_reading(reader, rows)
        return arrays, faults

    return compute


def _needs(layout: FieldLayout, target: Array, positions: Positions) -> Iterator[tuple[View, Need]]:
    """Each with its rows counted as the samples of the view that computes them."""
    for uses in row_uses(layout, positions):
        column = uses.member.column
        numbers = column.part_of(uses.rows)
        for number in np.unique(numbers).tolist():
            if isinstance(part := column.parts[number], ComputedPart):
                ours = uses.only(numbers == number)
                ours = ours._replace(rows=ours.rows + (part.first - column.starts[number]))
                yield part.view, Need(layout, target, ours, part.values_in)
