"""A data set in device memory: read and uploaded once, then gathered there."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stoker.cleanup import clear_own_frames
from stoker.devices.protocol import ComputeQueue
from stoker.errors import DataError
from stoker.fields import Array
from stoker.loader.device.outputs import DeviceOutput
from stoker.loader.report.stats import Counters
from stoker.native.program import Program
from stoker.sources.model.view import View
from stoker.sources.ops.subsets import subset
from stoker.sources.ops.sweep import sweep
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.reader import Reader


class _ReadSamples(NamedTuple):
    """Some samples that were read for the upload."""

    ids: Array
    values: dict[str, Array]
    faults: Mapping[int, DataError]
    program: Program


class ResidentData:
    """Fields that stay in device memory, with their samples in stored order.

    A field that is selected twice lies there once.
    """

    def __init__(
        self, view: View, queue: ComputeQueue, output: DeviceOutput, counters: Counters
    ) -> None:
        count = len(view.samples)
        names = {layout: name for name, layout in view.layouts.items()}
        held = {x: queue.device.allocate((count, x.field.nbytes), np.uint8) for x in names}
        self.memory = {name: held[layout] for name, layout in view.layouts.items()}
        self._rows = None if view.samples.ascending else np.empty(count, np.int64)
        self._faults: dict[int, DataError] = {}
        distinct, first = (
            replace(view, layouts={name: x for x, name in names.items()}, draw=None),
            0,
        )
        self._view, self._queue, self._output = distinct, queue, output
        with contextlib.closing(sweep(distinct, _read)) as pieces:
            for ids, batch, faults, program in pieces:
                counters.add(program.meters)
                self._faults |= {int(ids[place]): error for place, error in faults.items()}
                if self._rows is not None:
                    self._rows[ids] = np.arange(first, first + len(ids))
                start = time.perf_counter()
                for name, values in batch.items():
                    values[list(faults)] = 0
                    output.require_fit(name, values)
                    queue.upload(self.memory[name], values, first * view.fields[name].nbytes)
                queue.record().wait()
                counters.on_device["transfer"] += time.perf_counter() - start
                first += len(ids)
        self._damaged = np.fromiter(self._faults, np.int64)

    def retry_damaged(self) -> None:
        """Read the samples that failed again, and upload those that now succeed."""
        if not len(damaged := self._damaged):
            return
        with contextlib.closing(sweep(subset(self._view, damaged), _read)) as pieces:
            for places, batch, faults, _ in pieces:
                ids = damaged[places]
                mended = [place for place in range(len(ids)) if place not in faults]
                for name, values in batch.items():
                    self._output.require_fit(name, values[mended])
                    offsets = self.rows(ids) * self._view.fields[name].nbytes
                    for at in mended:
                        self._queue.upload(self.memory[name], values[at : at + 1], int(offsets[at]))
                self._queue.record().wait()
                self._damaged = np.setdiff1d(self._damaged, ids[mended])

    def rows(self, ids: Array) -> Array:
        return ids if self._rows is None else self._rows[ids]

    def faults(self, ids: Array) -> dict[int, DataError]:
        """The errors of the samples that could not be read, by their place in `ids`."""
        places = np.flatnonzero(np.isin(ids, self._damaged)).tolist() if self._faults else []
        return {place: self._faults[ids[place]] for place in places}


def _read(reader: Reader, ids: Array) -> _ReadSamples:
    program = Program()
    arrays, _, faults = try_reading(reader, ids, program)
    for error in faults.values():
        clear_own_frames(error)
    return _ReadSamples(ids, arrays, faults, program)
