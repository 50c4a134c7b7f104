"""The filling of one lot of batches."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stoker.errors import DataError, StokerError
from stoker.fields import Array
from stoker.loader.frame import Frame, blank
from stoker.loader.pipeline import Pipeline
from stoker.loader.recipe import Unpadded, size_field
from stoker.loader.schedule import Lot
from stoker.loader.slots import Slots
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
    """Made and emptied on the consumer's thread, and run on a worker."""

    def __init__(
        self, pipeline: Pipeline, lot: Lot, cohorts: Sequence[Any], stopping: Array, masks: bool
    ) -> None:
        super().__init__(lot, pipeline.outputs, masks, pipeline.recipe.unpadded)
        self._pipeline, draw = pipeline, lot.draw
        request = Request(draw.ids, draw.keys, stopping, cohorts, draw.cohort_of, draw.slots)
        self._request: Request | None = None
        self._frame: Frame | None = None
        self.meters: Sequence[int] = ()
        repeats = len(draw.ids) == pipeline.repeated_samples
        if repeats and pipeline.idle_frames:
            self._frame = pipeline.idle_frames.pop()
            self._frame.repeat(request, self.outputs)
        # NumPy lets go of the GIL in many calls, and a worker would wait 5 ms to get it back.
        elif pipeline.reader.is_quick_to_queue and not pipeline.runs_python:
            if pipeline.idle_frames:
                pipeline.idle_frames.pop()  # For its scratch memory.
            self._frame = self._queue(request, repeats)
        else:
            self._request = request

    def run(self) -> None:
        frame, request = self._frame, self._request
        self._frame = self._request = None
        if frame is None:
            assert request
            frame = self._queue(request, repeats=False)
        self.faults = frame.run()
        self.meters = frame.program.meters.tolist()
        if frame.program.repeats and not self.faults:
            self._pipeline.idle_frames.append(frame)

    def _queue(self, request: Request, repeats: bool) -> Frame:
        pipeline, sizes = self._pipeline, self.lot.sizes
        inputs = {
            name: [slots.lease(sizes) if slots else None for slots in before_stages]
            for name, before_stages in pipeline.inputs.items()
        }
        frame = Frame(pipeline.recipe, inputs, repeats)
        frame.queue(pipeline.reader, request, self.outputs, self._unpadded, self._masks)
        return frame
