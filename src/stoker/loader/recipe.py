"""What is done to each field between the source and the batch."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.fields import Array, Field
from stoker.native.hashing import sample_keys
from stoker.native.program import Program
from stoker.native.rows import Rows
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.ops.varying import defer_varying
from stoker.sources.reading.immediate import open_reader, try_reading
from stoker.transforms.compiler.entries import Entries, build_chains, named_fields
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.images.decoding import DecodeStage, Images

_PROBED_SAMPLES = 2
_PROBED_PLACES = 8

# For each field that PadTo pads, its (height, width) before that, which may be VARIES.
Unpadded: TypeAlias = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Recipe:
    view: View
    stages: dict[str, list[Stage]]
    unpadded: Unpadded
    # Fields that share a crop, with each one's (height, width) before it, where some are VARIES.
    shared_crops: list[dict[str, tuple[int, ...]]]

    @classmethod
    def of(cls, view: View, transform: Entries | None) -> "Recipe":
        view, arrays = defer_varying(view, named_fields(transform))
        view.require_fixed_shapes()
        varying: dict[str, Images] = {**view.encodings, **arrays}
        chains = build_chains(transform, view.fields, lambda *x: _probe(view, *x), varying)
        unpadded = {name: chain.unpadded for name, chain in chains.items() if chain.unpadded}
        if taken := [size_field(name) for name in unpadded if size_field(name) in view.fields]:
            raise ConfigError(f"PadTo adds the field {taken[0]!r}; rename yours with select()")
        shared_crops = {tuple(x.cropped_with): x.cropped_with for x in chains.values()}
        stages = {name: chain.finish() for name, chain in chains.items()}
        return cls(view, stages, unpadded, [sizes for sizes in shared_crops.values() if sizes])

    @functools.cached_property
    def decoded_together(self) -> list[dict[str, DecodeStage]]:
        """The first stages that decode, by field, in groups that decode the same images."""
        groups: dict[Hashable, dict[str, DecodeStage]] = {}
        for name, stages in self.stages.items():
            if stages and isinstance(first := stages[0], DecodeStage):
                groups.setdefault((self.view.layouts[name], first.decoding), {})[name] = first
        return list(groups.values())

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

    @property
    def runs_users_python(self) -> bool:
        stages = (stage for stages in self.stages.values() for stage in stages)
        return any(stage.runs_python and not isinstance(stage, DecodeStage) for stage in stages)

    @property
    def scratch_bytes(self) -> int:
        return sum(stage.scratch_bytes for stages in self.stages.values() for stage in stages)


def size_field(name: str) -> str:
    return f"{name}_size"


def name_fault(view: View, sample: int, name: str, fault: StokerError) -> StokerError:
    """A stage's `fault`, with the sample and field that it is about."""
    named = type(fault)(f"{view.name(sample)}, field {name!r}: {fault}")
    named.__cause__ = fault.__cause__
    return named


def _probe(view: View, name: str, stages: list[Stage]) -> Array:
    """A small batch of one field after `stages`, from the first place that is not damaged."""
    reader = open_reader(
        view if name == ORIGIN else replace(view, layouts={name: view.layout(name)})
    )
    count = len(view.samples)
    errors: list[StokerError] = []
    for first in range(0, count, count // _PROBED_PLACES + 1):
        ids = np.arange(first, first + _PROBED_SAMPLES) % count
        batch, faults = try_reading(reader, ids)
        if faults:
            errors.append(faults[min(faults)])
            continue
        values, program = batch[name], Program()
        for stage in stages:
            source, values = values, np.empty((len(ids), *stage.output.shape), stage.output.dtype)
            work = Work(len(ids), sample_keys(0, 0, ids), Rows.of(source), Rows.of(values))
            stage.add_to(program, work)
            program.run()
            if 0 in work.faults:
                errors.append(name_fault(view, first, name, work.faults[0]))
                break
            values[list(work.faults)] = values[0]
        else:
            return values
    raise errors[0]
