"""Fails the samples that use a row which was found damaged on opening."""

from collections.abc import Mapping

import numpy as np

from stoker.fields import Array
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.columns import Member
from stoker.sources.model.positions import Positions
from stoker.sources.model.view import View
from stoker.sources.reading.assembly import row_uses
from stoker.sources.reading.reader import PendingRead, Reader, Request, own_fault
from stoker.sources.reading.wrapper import ReaderWrapper


def damaged_rows(view: View) -> dict[Member, Array]:
    """For each member that has any, sorted and counted through its column."""
    found = {}
    for member in {x for layout in view.layouts.values() for x in layout.members}:
        parts = zip(member.stored, member.column.row_starts, strict=False)
        if rows := [first + x.faults.rows for x, first in parts if x.faults]:
            found[member] = np.concatenate(rows)
    return found


class KnownFaultsReader(ReaderWrapper):
    """The reader of a view with `damaged_rows`."""

    runs_python = True

    def __init__(self, view: View, inner: Reader, damaged: Mapping[Member, Array]) -> None:
        super().__init__(view, inner)
        self.needs_one_batch, self._damaged = inner.needs_one_batch, damaged

    def scratch_bytes(self, samples: int) -> int:
        return self.inner.scratch_bytes(samples)

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> PendingRead:
        read = self.inner.read(program, request, targets)
        with program.in_python(Meter.READ):
            positions = Positions.of(self.view.samples, request.ids)
            for name, layout in reversed(list(self.view.layouts.items())):
                for uses in row_uses(layout, positions):
                    if (rows := self._damaged.get(uses.member)) is None:
                        continue
                    nearest = rows[rows.searchsorted(uses.rows).clip(max=len(rows) - 1)]
                    bad = uses.only((nearest == uses.rows) & ~uses.is_blank)
                    column = uses.member.column
                    for sample, row in zip(bad.samples.tolist(), bad.rows.tolist(), strict=True):
                        cause = _cause(uses.member, row)
                        read.failed[sample] = own_fault(self.view, column, row, name, cause)
        return read


def _cause(member: Member, row: int) -> str:
    starts = member.column.row_starts
    part = int(starts.searchsorted(row, side="right")) - 1
    faults = member.stored[part].faults
    assert faults
    return faults.cause(row - int(starts[part]))
