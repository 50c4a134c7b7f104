"""The filling of one lot of batches."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stoker.errors import DataError, StokerError
from stoker.fields import Array
from stoker.loader.pipeline import Pipeline
from stoker.loader.recipe import Unpadded, name_fault, size_field
from stoker.loader.schedule import Lot
from stoker.loader.slots import Slots
from stoker.native.program import Program
from stoker.native.rows import Rows
from stoker.sources.reading.reader import Reading, Request
from stoker.transforms.stage import Work

ID, VALID = "_id", "_valid"

_log = logging.getLogger("stoker")


class Filling:
    """The host memory of a lot, and the errors of its damaged samples by their place in it."""

    def __init__(self, lot: Lot, slots: dict[str, Slots], masks: bool, unpadded: Unpadded) -> None:
        self.lot, self._slots, self._masks = lot, slots, masks
        self.outputs = {name: x.lease(lot.sizes) for name, x in slots.items()}
        self.faults: dict[int, StokerError] = {}
        self._unpadded = {
            name: np.full((len(lot.draw.ids), 2), sides, np.int64)
            for name, sides in unpadded.items()
        }

    def batches(self, with_ids: bool, with_valid: bool) -> Iterator[tuple[int, dict[str, Array]]]:
        """Each batch with its size, up to the first with a damaged sample that is not masked."""
        lot, faults, first = self.lot, self.faults, 0
        fields = [(name, x.batch, self.outputs[name]) for name, x in self._slots.items()]
        ids = lot.draw.ids
        ids[lot.real :] = -1
        valid = ids >= 0 if with_valid else ids
        for index, size in enumerate(lot.sizes):
            batch = {name: cut(rows, index, first, size) for name, cut, rows in fields}
            for name, sides in self._unpadded.items():
                batch[size_field(name)] = sides[first : first + size]
            for place in sorted(x for x in faults if 0 <= x - first < size) if faults else ():
                if not (self._masks and isinstance(faults[place], DataError)):
                    raise faults[place]
                if valid[place]:
                    _log.warning("masked a damaged sample: %s", faults[place])
                valid[place] = False
                for values in batch.values():
                    _blank(values, place - first)
            if with_ids:
                batch[ID] = ids[first : first + size]
            if with_valid:
                batch[VALID] = valid[first : first + size]
            first += size
            yield size, batch


class Job(Filling):
    """Made and emptied on the consumer's thread, and run on a worker."""

    def __init__(
        self, pipeline: Pipeline, lot: Lot, cohorts: Sequence[Any], stopping: Array, masks: bool
    ) -> None:
        super().__init__(lot, pipeline.outputs, masks, pipeline.recipe.unpadded)
        self._pipeline = pipeline
        draw = lot.draw
        self._request: Request | None = Request(
            draw.ids, draw.keys, stopping, cohorts, draw.cohort_of, draw.slots
        )
        self._program = Program()
        self.meters = self._program.meters
        self._stage_faults: dict[str, dict[int, StokerError]] = {}
        self._reading: Reading | None = None
        self._inputs: list[Rows] = []
        # NumPy lets go of the GIL in many calls, and a worker would wait 5 ms to get it back.
        if pipeline.reader.is_quick_to_queue and not pipeline.runs_python:
            self._queue()

    def run(self) -> None:
        try:
            reading = self._reading or self._queue()
            self._program.run()
            for name, faults in self._stage_faults.items():
                for place, fault in faults.items():
                    sample = self.lot.draw.ids[place]
                    self.faults[place] = name_fault(self._pipeline.recipe.view, sample, name, fault)
            self.faults.update(reading.faults())
        finally:
            self._reading = self._request = None
            self._inputs.clear()

    def _queue(self) -> Reading:
        pipeline, program, sizes = self._pipeline, self._program, self.lot.sizes
        assert self._request
        count, keys, stopping = len(self._request.ids), self._request.keys, self._request.stopping
        # For each field, where its samples lie before each stage and after the last.
        stops = {
            name: [
                *(slots.lease(sizes) if slots else None for slots in inputs),
                self.outputs[name],
            ]
            for name, inputs in pipeline.inputs.items()
        }
        self._inputs = [rows for route in stops.values() for rows in route if rows]
        targets = {name: route[0] for name, route in stops.items() if route[0]}
        self._reading = reading = pipeline.reader.read(program, self._request, targets)
        if pipeline.recipe.runs_users_python:
            self._keep_damage_from_python(reading, targets)
        for name, stages in pipeline.recipe.stages.items():
            source = stops[name][0] or reading.in_place[name]
            reports = (self._stage_faults.setdefault(name, {}), self._unpadded.get(name))
            for stage, target in zip(stages, stops[name][1:], strict=True):
                assert target
                stage.add_to(program, Work(count, keys, source, target, stopping, *reports))
                source = target
        reading.add_last_checks(program)
        return reading

    def _keep_damage_from_python(self, reading: Reading, targets: dict[str, Rows]) -> None:
        """A user's function must not see, or fail on, memory that nothing was read into."""
        self._program.run()
        faults, count = reading.faults(), len(self.lot.draw.ids)
        if faults and not self._masks:
            raise faults[min(faults)]
        for name, rows in targets.items() if faults else ():
            values = rows.as_array(self._pipeline.recipe.view.fields[name], count)
            for place in faults:
                _blank(values, place)


def _blank(values: Array, place: int) -> None:
    values[place] = None if values.dtype.hasobject else np.zeros((), values.dtype)
