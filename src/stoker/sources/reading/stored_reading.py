"""One read of stored data: the record that its kernels share, and the faults that they report."""

from array import array
from collections.abc import Sequence

import numpy as np

from stoker.codecs.chunks import explain
from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.program import Program, Variable
from stoker.native.rows import overwrite
from stoker.prefetch.ring import Lease
from stoker.sources.reading import records
from stoker.sources.reading.reader import Reader, Reading, Request
from stoker.sources.reading.rooms import Scratch
from stoker.sources.reading.shelves import Shelf
from stoker.sources.reading.supply import Places, Route, Supply

_CAUSES = {
    records.UNREADABLE: "the file cannot be read there",
    records.RESIZED: "the file was truncated, or grew, after opening",
    records.WRONG_SIZE: "the chunk is damaged: it decodes to the wrong size",
    records.INEXACT: "an integer is too large to be stacked with floats exactly",
}


class Housed:
    """A cohort of the shuffle window, with its memory."""

    def __init__(self, shelves: dict[Supply, Shelf]) -> None:
        self.shelves = shelves


class StoredReading(Reading):
    def __init__(
        self,
        reader: Reader,
        supplies: Sequence[Supply],
        scratch: Lease[Scratch],
        copy_box: int,
        program: Program,
        rows: Array,
        origins: Array | None,
        stopping: Array,
    ) -> None:
        super().__init__()
        self.rows, self._origins, self._stopping = rows, origins, stopping
        self.where = list(np.empty((len(supplies), len(rows)), np.int64))
        self.shelves: list[Shelf] = []
        self._reader, self._supplies, self._program = reader, supplies, program
        self._records = np.zeros(len(rows), records.FAULT)
        self._scratch = scratch
        self._streamed: dict[Supply, Variable] = {}
        self._addresses: dict[Supply, array[int]] = {}
        self._cohorts: Sequence[Housed] = ()
        self._job = array(
            "q",
            (
                len(rows),
                rows.ctypes.data,
                0 if origins is None else origins.ctypes.data,
                self._records.ctypes.data,
                0,
                stopping.ctypes.data,
                program.meters_address,
                *self._scratch.slot.words,
                copy_box,
            ),
        )
        self.job = self._job.buffer_info()[0]

    def add_streamed(self, supply: Supply, request: Request) -> tuple[list[Shelf], Places]:
        if not self._streamed:
            self._placed = np.array(request.cohort_of), np.array(request.slots)
            self._cohorts = request.cohorts
        self._streamed[supply] = Variable(self._list_shelves(supply, request))
        shelves = [cohort.shelves[supply] for cohort in request.cohorts]
        return shelves, (self._streamed[supply], *self._placed)

    def repeat(self, request: Request) -> None:
        samples = self._reader.view.samples
        overwrite(self.rows, samples.rows(request.ids))
        if self._origins is not None:
            self._origins[:] = samples.origins(request.ids, request.keys)
        if request.stopping is not self._stopping:
            self._stopping = request.stopping
            self._job[records.STOPPING_WORD] = request.stopping.ctypes.data
        if self._streamed:
            assert request.cohort_of is not None and request.slots is not None
            self._cohorts = request.cohorts
            overwrite(self._placed[0], request.cohort_of)
            overwrite(self._placed[1], request.slots)
            for supply, variable in self._streamed.items():
                self._program.assign(variable, self._list_shelves(supply, request))

    def let_go(self) -> None:
        self._cohorts = ()

    def _list_shelves(self, supply: Supply, request: Request) -> int:
        """The address of a list that `cohort_of` indexes."""
        self._addresses[supply] = array("q", [x.shelves[supply].address for x in self._cohorts])
        return self._addresses[supply].buffer_info()[0] - 8 * request.first_cohort

    def add_last_checks(self, program: Program) -> None:
        # The last page of a file that was cut meanwhile reads as zeros.
        for supply, where in zip(self._supplies, self.where, strict=True):
            if supply.route is Route.MAPPED:
                supply.add_size_check(program, self.job, where)

    def faults(self) -> dict[int, DataError]:
        if self._job[records.FAULT_COUNT_WORD]:
            for sample in np.flatnonzero(self._records["code"]).tolist():
                self._faults[sample] = self._explain(sample, *self._records[sample].item())
        return self._faults

    def _explain(self, sample: int, code: int, region_address: int) -> DataError:
        streamed = (shelf for cohort in self._cohorts for shelf in cohort.shelves.values())
        shelf, index = next(
            (shelf, index)
            for shelf in (*self.shelves, *streamed)
            if (index := shelf.index_of(region_address)) is not None
        )
        layouts = self._reader.view.layouts.items()
        name = next(n for n, x in layouts if any(m.column is shelf.column for m in x.members))
        row = max(int(self.rows[sample]), int(shelf.regions["first_row"][index]))
        cause = shelf.errors.get(index) or _CAUSES.get(code)
        if cause is None:
            cause = f"the chunk of {shelf.column.name_group(row)} is damaged: {explain(code)}"
        return self._reader.fault(row, name, str(cause))
