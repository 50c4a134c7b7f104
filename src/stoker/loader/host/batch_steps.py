"""Takes a job's one batch through the steps on whole batches, on the worker that filled it."""

from collections.abc import Hashable

import numpy as np

from stoker.errors import StokerError
from stoker.fields import Array
from stoker.loader.host.batches import HostBatches, SteppedBatch
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.marks import ID, VALID, blank, name_fault
from stoker.native.program import Program
from stoker.sources.reading.reader import Request
from stoker.transforms.batch.stage import Batch
from stoker.transforms.compiler.loose import LooseBatches


def run_steps(
    pipeline: HostPipeline,
    program: Program,
    request: Request,
    filled: HostBatches,
    faults: dict[int, StokerError],
) -> SteppedBatch:
    """Each step sees the batch as a consumer would, with its damaged samples zeroed and marked."""
    stages, (size,) = pipeline.stages, filled.job.sizes
    is_real = np.arange(size) < filled.job.real
    marks = {ID: np.where(is_real, request.ids, -1), VALID: is_real}
    marks = {
        name: x for (name, x), wanted in zip(marks.items(), stages.marks, strict=True) if wanted
    }

    def buffer(key: Hashable) -> LooseBatches:
        slots = pipeline.buffers.get(key)
        return slots.lease([size]) if slots else LooseBatches.empty()

    batch = Batch(
        {name: x for name, (x,) in filled.by_field().items()} | marks,
        request.keys,
        request.stopping,
        pipeline.images.semaphore,
        buffer,
        tables=filled.tables,
    )
    damaged = np.zeros(size, bool)
    for step in (*stages.steps, None):
        for index, fault in sorted(faults.items()):
            if not filled.can_mask(fault):
                raise fault
            damaged[index], batch.arrays[VALID][index] = True, False
        filled.faults = faults | filled.faults
        for name in batch.arrays.keys() - marks if damaged.any() else ():
            blank(batch.arrays[name], damaged)
        if step is None or request.stopping[0]:
            break
        before = batch.arrays[VALID].copy() if damaged.any() else None
        step.run(program, batch)
        if before is not None and (before != batch.arrays[VALID]).any():
            damaged = ~batch.arrays[VALID]  # The step has put the samples in another order.
        faults = _take_faults(pipeline, batch, request.ids)
    fields = {name: x for name, x in batch.arrays.items() if name not in marks}
    fields |= {name: batch.arrays[name] for name in marks}
    filled.outputs.clear()  # Frees the slots that the steps have replaced.
    return SteppedBatch(filled, fields, np.flatnonzero(damaged).tolist())


def _take_faults(pipeline: HostPipeline, batch: Batch, ids: Array) -> dict[int, StokerError]:
    found, batch.faults = batch.faults, {}
    stages = pipeline.stages
    if found and stages.marks[0]:
        moved = batch.arrays[ID]
        ids = np.where(np.isin(moved, ids), moved, ids)
    return {k: name_fault(stages.view, ids[k], name, cause) for k, (name, cause) in found.items()}
