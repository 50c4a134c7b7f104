"""One job's batches in host memory."""

import copy
import logging
from collections.abc import Iterator, Mapping

import numpy as np

from stoker.errors import DataError, StokerError
from stoker.fields import Array
from stoker.loader.host.slots import Slots
from stoker.loader.marks import ID, VALID, blank
from stoker.loader.order.jobs import Job
from stoker.transforms.compiler.plan import FieldPlan
from stoker.transforms.compiler.stage import Stage
from stoker.transforms.compiler.uses import size_field

_NO_MARKS = np.zeros(0, bool)
_log = logging.getLogger("stoker")


class HostBatches:
    """The slots that a job fills, one for each field, and the errors of its damaged samples.

    With `masks_errors`, such a sample is zeroed and marked instead of raising its error.
    """

    def __init__(
        self, job: Job, slots: Mapping[str, Slots], plan: FieldPlan, masks_errors: bool
    ) -> None:
        self.job, self.masks_errors, self._slots = job, masks_errors, slots
        self.sizes = job.sizes
        self.outputs = {name: x.lease(job.sizes) for name, x in slots.items()}
        self.faults: dict[int, StokerError] = {}  # By the sample's index in the job.
        self.unpadded = plan.new_unpadded(len(job.samples.ids))
        # After steps on whole batches: the job's one batch, and where its damaged samples now lie.
        self.stepped: dict[str, Array] | None = None
        self.moved_faults: list[int] = []
        self.tables: dict[Stage, Array] = {}  # What they drew for a device's stages.

    @property
    def damaged(self) -> list[int]:
        """The indices of the samples that must be zeros when they are delivered."""
        return list(self.faults) if self.stepped is None else self.moved_faults

    def between(self, first: int, end: int) -> "HostBatches":
        """What one piece of a job of one batch fills. It only serves for that."""
        piece = copy.copy(self)
        piece.sizes = [end - first]
        piece.outputs = {name: x.between(first, end) for name, x in self.outputs.items()}
        piece.unpadded = {name: x[first:end] for name, x in self.unpadded.items()}
        return piece

    def can_mask(self, fault: StokerError) -> bool:
        return self.masks_errors and isinstance(fault, DataError)

    def cut(self, number: int, first: int, size: int) -> dict[str, Array]:
        """One batch as its fields' own stages left it. It starts with the job's sample `first`."""
        rows = self.outputs
        batch = {name: x.batch(rows[name], number, first, size) for name, x in self._slots.items()}
        for name, sides in self.unpadded.items():
            batch[size_field(name)] = sides[first : first + size]
        return batch

    def batches(self, with_ids: bool, with_valid: bool) -> Iterator[tuple[int, dict[str, Array]]]:
        """Each batch with its size, up to the first with a damaged sample that is not masked."""
        job, faults, first = self.job, self.faults, 0
        if self.stepped is not None:
            for index in sorted(x for x in faults if x < job.real):
                _log_masked(faults[index])
            yield job.sizes[0], self.stepped
            return
        ids = job.samples.ids
        if job.real < len(ids):
            ids[job.real :] = -1
        valid = ids >= 0 if with_valid else _NO_MARKS
        for number, size in enumerate(job.sizes):
            batch = self.cut(number, first, size)
            for index in sorted(x for x in faults if 0 <= x - first < size) if faults else ():
                if not self.can_mask(faults[index]):
                    raise faults[index]
                if valid[index]:
                    _log_masked(faults[index])
                valid[index] = False
                for values in batch.values():
                    blank(values, index - first)
            if with_ids:
                batch[ID] = ids[first : first + size]
            if with_valid:
                batch[VALID] = valid[first : first + size]
            first += size
            yield size, batch


def _log_masked(fault: StokerError) -> None:
    _log.warning("masked a damaged sample: %s", fault)
