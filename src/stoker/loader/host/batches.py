"""One job's batches in host memory."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from stoker.errors import DataError, StokerError
from stoker.fields import Array
from stoker.loader.host.slots import Slots
from stoker.loader.marks import ID, VALID, blank
from stoker.loader.order.jobs import Job
from stoker.native.sample_addresses import SampleAddresses
from stoker.transforms.compiler.plan import FieldPlan
from stoker.transforms.compiler.stage import Stage
from stoker.transforms.compiler.uses import size_field

_log = logging.getLogger("stoker")


class JobMemory(NamedTuple):
    """What a job's program writes to, for batches of these `sizes`."""

    sizes: list[int]
    outputs: dict[str, SampleAddresses]  # Each field's slot.
    unpadded: dict[str, Array]  # For a padded field, each sample's own size.

    def between(self, first: int, end: int) -> "JobMemory":
        """What one piece of a job of one batch fills."""
        return JobMemory(
            [end - first],
            {name: x.between(first, end) for name, x in self.outputs.items()},
            {name: x[first:end] for name, x in self.unpadded.items()},
        )


class HostBatches:
    """The slots that a job fills, one for each field, and the errors of its damaged samples.

    With `masks_errors`, such a sample is zeroed and marked instead of raising its error.
    """

    def __init__(
        self, job: Job, slots: Mapping[str, Slots], plan: FieldPlan, masks_errors: bool
    ) -> None:
        self.job, self.masks_errors, self._slots = job, masks_errors, slots
        self.outputs = {name: x.lease(job.sizes) for name, x in slots.items()}
        unpadded = plan.new_unpadded(len(job.samples.ids)) if plan.unpadded else {}
        self.memory = JobMemory(job.sizes, self.outputs, unpadded)
        self.faults: dict[int, StokerError] = {}  # By the sample's index in the job.
        self.tables: dict[Stage, Array] = {}  # What steps drew for a device's stages.

    @property
    def damaged(self) -> list[int]:
        """The indices of the samples that must be zeros when they are delivered."""
        return list(self.faults)

    def can_mask(self, fault: StokerError) -> bool:
        return self.masks_errors and isinstance(fault, DataError)

    def by_field(self) -> dict[str, Iterable[Array]]:
        """Each field's batches, as its own stages left them."""
        sizes, rows, unpadded = self.memory
        fields = {name: x.split(rows[name], sizes) for name, x in self._slots.items()}
        for name, sides in unpadded.items():
            fields[size_field(name)] = _split(sides, sizes)
        return fields

    def batches(self, with_ids: bool, with_valid: bool) -> Iterator[tuple[int, dict[str, Array]]]:
        """Each batch with its size, up to the first with a damaged sample that is not masked."""
        fields, sizes, first = self.by_field(), self.job.sizes, 0
        if with_ids or with_valid:
            ids = self.job.samples.ids
            ids[self.job.real :] = -1
            if with_ids:
                fields[ID] = _split(ids, sizes)
            if with_valid:
                fields[VALID] = _split(ids >= 0, sizes)
        for size, *values in zip(sizes, *fields.values()):  # noqa: B905 (checking is slow)
            batch = dict(zip(fields, values))  # noqa: B905
            if self.faults:
                self._mask(batch, first, size, spared=ID if with_ids else None)
                first += size
            yield size, batch

    def _mask(self, batch: dict[str, Array], first: int, size: int, spared: str | None) -> None:
        for index in sorted(x for x in self.faults if 0 <= x - first < size):
            if not self.can_mask(self.faults[index]):
                raise self.faults[index]
            if index < self.job.real:
                _log_masked(self.faults[index])
            for name, values in batch.items():
                if name != spared:
                    blank(values, index - first)


class SteppedBatch:
    """A job's one `batch` after the steps on whole batches, which may have moved its samples."""

    def __init__(self, filled: HostBatches, batch: dict[str, Array], damaged: list[int]) -> None:
        self.job, self.faults, self.tables = filled.job, filled.faults, filled.tables
        self._batch, self.damaged = batch, damaged
        self.outputs: dict[str, SampleAddresses] = {}  # No field is sure to be in its slot still.

    def batches(self, with_ids: bool, with_valid: bool) -> Iterator[tuple[int, dict[str, Array]]]:
        for index in sorted(x for x in self.faults if x < self.job.real):
            _log_masked(self.faults[index])
        yield self.job.sizes[0], self._batch


FilledJob: TypeAlias = HostBatches | SteppedBatch


def _split(values: Array, sizes: list[int]) -> list[Array]:
    return [values[a:b] for a, b in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _log_masked(fault: StokerError) -> None:
    _log.warning("masked a damaged sample: %s", fault)
