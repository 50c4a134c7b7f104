"""Reads a few real samples as the loader is made, from which transforms learn their types."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stoker.errors import StokerError
from stoker.fields import Array
from stoker.loader.marks import ID, VALID, name_fault
from stoker.native.hashing import sample_keys
from stoker.native.program import Program
from stoker.native.sample_addresses import NO_SAMPLES
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.reading.assembly import blank_rows
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.reader import Reader, open_reader
from stoker.transforms.batch.stage import Batch
from stoker.transforms.compiler.plan import FieldPlan
from stoker.transforms.compiler.probing import PROBED_SAMPLES, undamaged
from stoker.transforms.compiler.runner import run_plan, stand_in_for_failed
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.compiler.uses import size_field

_PROBED_PLACES = 8
# Of the places between those, for whoever wants more.
_PLACES_BETWEEN = 3


def probe(view: View, name: str, stages: list[Stage]) -> Iterator[Array]:
    """Small batches of one field after `stages`, from each place that is not damaged."""
    reader = open_reader(
        view if name == ORIGIN else replace(view, layouts={name: view.layout(name)})
    )
    count = len(view.samples)
    step = count // _PROBED_PLACES + 1
    shifts = sorted({step * k // (_PLACES_BETWEEN + 1) for k in range(_PLACES_BETWEEN + 1)})

    def attempt(first: int) -> Array | StokerError:
        ids = np.arange(first, first + PROBED_SAMPLES) % count
        arrays, faults = _read(reader, FieldPlan({name: stages}, {}, []), ids)
        return faults[0] if 0 in faults else arrays[name]

    yield from undamaged(attempt(x) for shift in shifts for x in range(shift, count, step))


def example_batches(
    view: View, plan: FieldPlan, wanted: int, size: int, with_ids: bool, with_valid: bool
) -> list[Batch]:
    """Up to so many whole batches after `plan`, with good samples in place of damaged ones."""
    reader, count = open_reader(view), len(view.samples)

    def attempt(first: int) -> Batch | StokerError:
        ids = np.arange(first, first + size) % count
        arrays, faults = _read(reader, plan, ids)
        if len(faults) == size:
            return faults[0]
        arrays |= {ID: ids} if with_ids else {}
        arrays |= {VALID: np.ones(size, bool)} if with_valid else {}
        return Batch(arrays, sample_keys(0, 0, ids))

    places = range(0, count, count // _PROBED_PLACES + 1)
    return list(itertools.islice(undamaged(map(attempt, places)), wanted))


def _read(
    reader: Reader, plan: FieldPlan, ids: Array
) -> tuple[dict[str, Array], dict[int, StokerError]]:
    view, count = reader.view, len(ids)
    as_bytes = reader.byte_fields & {x for x, y in plan.by_field.items() if y and y[0].takes_bytes}
    arrays, byte_rows, unread = try_reading(reader, ids, as_bytes=as_bytes)
    faults: dict[int, StokerError] = dict(unread)
    if len(faults) == count:
        return {}, faults
    stand_in_for_failed(arrays.values(), faults)
    works, unpadded = {}, plan.new_unpadded(count)
    for name in plan.by_field:
        work = Work(count, sample_keys(0, 0, ids), NO_SAMPLES, NO_SAMPLES, byte_rows.get(name))
        work.unpadded, work.blank = unpadded.get(name), blank_rows(view, name, ids)
        works[name] = work
    made = run_plan(Program(), plan, arrays, works)
    for name, work in works.items():
        faults = {k: name_fault(view, ids[k], name, x) for k, x in work.faults.items()} | faults
    made |= {size_field(name): sizes for name, sizes in unpadded.items()}
    stand_in_for_failed(made.values(), faults)
    return made, faults
