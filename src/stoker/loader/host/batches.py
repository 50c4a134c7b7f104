"""One job's batches in host memory."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from stoker.errors import DataError, StokerError
from stoker.fields import Array
from stoker.loader.host.slots import Slots
from stoker.loader.order.jobs import Job
from stoker.loader.stages import Unpadded, size_field

ID, VALID = "_id", "_valid"

_NO_MARKS = np.zeros(0, bool)
_log = logging.getLogger("stoker")


class HostBatches:
    """The slots that a job fills, one for each field, and the errors of its damaged samples.

    With `masks_errors`, such a sample is zeroed and marked instead of raising its error.
    """

    def __init__(
        self, job: Job, slots: Mapping[str, Slots], unpadded: Unpadded, masks_errors: bool
    ) -> None:
        self.job, self.masks_errors, self._slots = job, masks_errors, slots
        self.outputs = {name: x.lease(job.sizes) for name, x in slots.items()}
        self.faults: dict[int, StokerError] = {}  # By the sample's index in the job.
        self.unpadded = {
            name: np.full((len(job.samples.ids), 2), sides, np.int64)
            for name, sides in unpadded.items()
        }

    def batches(self, with_ids: bool, with_valid: bool) -> Iterator[tuple[int, dict[str, Array]]]:
        """Each batch with its size, up to the first with a damaged sample that is not masked."""
        job, faults, first = self.job, self.faults, 0
        fields = [(name, x.batch, self.outputs[name]) for name, x in self._slots.items()]
        ids = job.samples.ids
        if job.real < len(ids):
            ids[job.real :] = -1
        valid = ids >= 0 if with_valid else _NO_MARKS
        for number, size in enumerate(job.sizes):
            batch = {name: cut(rows, number, first, size) for name, cut, rows in fields}
            for name, sides in self.unpadded.items():
                batch[size_field(name)] = sides[first : first + size]
            for index in sorted(x for x in faults if 0 <= x - first < size) if faults else ():
                if not (self.masks_errors and isinstance(faults[index], DataError)):
                    raise faults[index]
                if valid[index]:
                    _log.warning("masked a damaged sample: %s", faults[index])
                valid[index] = False
                for values in batch.values():
                    blank(values, index - first)
            if with_ids:
                batch[ID] = ids[first : first + size]
            if with_valid:
                batch[VALID] = valid[first : first + size]
            first += size
            yield size, batch


def blank(values: Array, index: int) -> None:
    values[index] = None if values.dtype.hasobject else np.zeros((), values.dtype)
