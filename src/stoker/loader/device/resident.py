"""A data set in device memory: read and uploaded once, then gathered there."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stoker.devices.protocol import ComputeQueue
from stoker.errors import DataError
from stoker.fields import Array
from stoker.loader.device.receivers import Receiver
from stoker.loader.report.stats import Tally
from stoker.native.program import Program
from stoker.sources.model.view import View
from stoker.sources.ops.sweep import sweep
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.reader import Reader


class _Block(NamedTuple):
    ids: Array
    values: dict[str, Array]
    faults: Mapping[int, DataError]
    program: Program


class Resident:
    """Samples lie in the order in which they are stored. A repeated field lies there once."""

    def __init__(self, view: View, queue: ComputeQueue, receiver: Receiver, tally: Tally) -> None:
        count = len(view.samples)
        names = {layout: name for name, layout in view.layouts.items()}
        held = {x: queue.device.allocate((count, x.field.nbytes), np.uint8) for x in names}
        self.memory = {name: held[layout] for name, layout in view.layouts.items()}
        self._rows = None if view.samples.ascending else np.empty(count, np.int64)
        self._faults: dict[int, DataError] = {}
        distinct, first = replace(view, layouts={name: x for x, name in names.items()}), 0
        with contextlib.closing(sweep(distinct, _read)) as blocks:
            for ids, batch, faults, program in blocks:
                tally.add(program.meters)
                self._faults |= {int(ids[place]): error for place, error in faults.items()}
                if self._rows is not None:
                    self._rows[ids] = np.arange(first, first + len(ids))
                start = time.perf_counter()
                for name, values in batch.items():
                    values[list(faults)] = 0
                    receiver.require_fit(name, values)
                    queue.upload(self.memory[name], values, first * view.fields[name].nbytes)
                queue.record().wait()
                tally.on_device["transfer"] += time.perf_counter() - start
                first += len(ids)
        self._damaged = np.fromiter(self._faults, np.int64)

    def rows(self, ids: Array) -> Array:
        return ids if self._rows is None else self._rows[ids]

    def faults(self, ids: Array) -> dict[int, DataError]:
        """The errors of the samples that could not be read, by their place in `ids`."""
        places = np.flatnonzero(np.isin(ids, self._damaged)).tolist() if self._faults else []
        return {place: self._faults[ids[place]] for place in places}


def _read(reader: Reader, ids: Array) -> _Block:
    program = Program()
    return _Block(ids, *try_reading(reader, ids, program), program)
