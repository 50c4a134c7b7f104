"""The filling of one lot of batches."""

import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stoker.errors import DataError, StokerError
from stoker.fields import Array
from stoker.loader.host.frame import Frame, blank
from stoker.loader.host.pipeline import Pipeline
from stoker.loader.host.slots import Slots
from stoker.loader.order.schedule import Lot
from stoker.loader.recipe import Unpadded, size_field
from stoker.prefetch.pool import Pool, ProgramTask, Task
from stoker.sources.reading.reader import Request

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
        if lot.real < len(ids):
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
                    blank(values, place - first)
            if with_ids:
                batch[ID] = ids[first : first + size]
            if with_valid:
                batch[VALID] = valid[first : first + size]
            first += size
            yield size, batch


class Job(Filling):
    """Made and collected on the consumer's thread, and run on a worker."""

    def __init__(self, pipeline: Pipeline, lot: Lot, masks: bool) -> None:
        super().__init__(lot, pipeline.outputs, masks, pipeline.recipe.unpadded)
        self._pipeline = pipeline
        self._frame: Frame | None = None

    def submit(self, pool: Pool, cohorts: Sequence[Any]) -> Task[None] | ProgramTask:
        pipeline, draw = self._pipeline, self.lot.draw
        placing = (cohorts, draw.cohort_of, draw.slots, draw.first_cohort)
        request = Request(draw.ids, draw.keys, pool.stopping, *placing)
        if pipeline.runs_python or not pipeline.reader.is_quick_to_queue:
            return pool.submit(functools.partial(self._queue_and_run, request))
        repeats = len(draw.ids) == pipeline.repeated_samples
        frame = pipeline.idle_frames.pop() if pipeline.idle_frames else None
        if frame and repeats:
            frame.repeat(request, self.outputs)
        else:
            del frame  # The new one takes its scratch memory.
            frame = self._queue(request, repeats)
        self._frame = frame
        return pool.submit_program(frame.program, self)

    def finish(self) -> Sequence[int]:
        """Note the faults of a job that has run, and give its meters."""
        frame, self._frame = self._frame, None
        assert frame
        self.faults = frame.finish()
        if frame.program.repeats and not self.faults:
            self._pipeline.idle_frames.append(frame)
        return frame.program.meters

    def _queue_and_run(self, request: Request) -> None:
        self._frame = self._queue(request, repeats=False)
        self._frame.program.run()

    def _queue(self, request: Request, repeats: bool) -> Frame:
        pipeline, sizes = self._pipeline, self.lot.sizes
        inputs = {
            name: [slots.lease(sizes) if slots else None for slots in before_stages]
            for name, before_stages in pipeline.inputs.items()
        }
        frame = Frame(pipeline.recipe, inputs, repeats, pipeline.allowance)
        frame.queue(pipeline.reader, request, self.outputs, self._unpadded, self._masks)
        return frame
