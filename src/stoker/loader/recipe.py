"""What is done to each field between the source and the batch."""

from dataclasses import dataclass, replace

import numpy as np

from stoker.fields import Array, Field
from stoker.native.hashing import sample_keys
from stoker.native.program import Program
from stoker.native.rows import Rows
from stoker.sources.reading.immediate import open_reader, try_reading
from stoker.sources.view import ORIGIN, View
from stoker.transforms.entries import Entries, build_stages
from stoker.transforms.stage import Stage, Work

_PROBED_SAMPLES = 2
_PROBED_PLACES = 8


@dataclass(frozen=True)
class Recipe:
    view: View
    stages: dict[str, list[Stage]]

    @classmethod
    def of(cls, view: View, transform: Entries | None) -> "Recipe":
        view.require_fixed_shapes()
        return cls(view, build_stages(transform, view.fields, lambda *x: _probe(view, *x)))

    @property
    def outputs(self) -> dict[str, Field]:
        fields = self.view.fields
        return {name: x[-1].output if x else fields[name] for name, x in self.stages.items()}

    @property
    def sample_bytes(self) -> int:
        return sum(field.nbytes for field in self.outputs.values())

    @property
    def runs_python(self) -> bool:
        return any(stage.runs_python for stages in self.stages.values() for stage in stages)


def _probe(view: View, name: str, stages: list[Stage]) -> Array:
    """A small batch of one field after `stages`, from the first place that is not damaged."""
    reader = open_reader(
        view if name == ORIGIN else replace(view, layouts={name: view.layout(name)})
    )
    count = len(view.samples)
    for first in range(0, count, count // _PROBED_PLACES + 1):
        ids = np.arange(first, first + _PROBED_SAMPLES) % count
        batch, faults = try_reading(reader, ids)
        if not faults:
            break
    else:
        raise faults[min(faults)]
    values, program = batch[name], Program()
    for stage in stages:
        source, values = values, np.empty((len(ids), *stage.output.shape), stage.output.dtype)
        stage.add_to(
            program, Work(len(ids), sample_keys(0, 0, ids), Rows.of(source), Rows.of(values))
        )
        program.run()
    return values
