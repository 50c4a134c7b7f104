"""What is done to each field between the source and the batch."""

import functools
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.fields import Array, Field
from stoker.native.hashing import sample_keys
from stoker.native.program import Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.ops.varying import defer_varying
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.reader import open_reader
from stoker.transforms.compiler.entries import Entries, build_chains, named_fields
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.images.decoding import DecodeStage
from stoker.transforms.images.loading import Images

_PROBED_SAMPLES = 2
_PROBED_PLACES = 8

# For each field that PadTo pads, its (height, width) before that, which may be VARIES.
Unpadded: TypeAlias = dict[str, tuple[int, ...]]


class FieldStages(NamedTuple):
    """The stages that each field of a view goes through, and what the loader must know of them."""

    view: View
    by_field: dict[str, list[Stage]]
    outputs: dict[str, Field]  # Each field after its stages.
    unpadded: Unpadded
    # Fields that share a crop, with each one's (height, width) before it, where some are VARIES.
    shared_crops: list[dict[str, tuple[int, ...]]]
    # The first stages that decode, by field, in sets that decode the same images.
    decoded_together: list[dict[str, DecodeStage]]
    runs_users_python: bool


def plan_stages(view: View, transform: Entries | None) -> FieldStages:
    view, arrays = defer_varying(view, named_fields(transform))
    view.require_fixed_shapes()
    varying: dict[str, Images] = {**view.encodings, **arrays}
    chains = build_chains(transform, view.fields, functools.partial(_probe, view), varying)
    unpadded = {name: chain.unpadded for name, chain in chains.items() if chain.unpadded}
    if taken := [size_field(name) for name in unpadded if size_field(name) in view.fields]:
        raise ConfigError(f"PadTo adds the field {taken[0]!r}; rename yours with select()")
    shared_crops = {tuple(x.cropped_with): x.cropped_with for x in chains.values()}
    by_field = {name: chain.finish() for name, chain in chains.items()}
    return field_stages(view, by_field, unpadded, [x for x in shared_crops.values() if x])


def field_stages(
    view: View,
    by_field: dict[str, list[Stage]],
    unpadded: Unpadded,
    shared_crops: list[dict[str, tuple[int, ...]]],
) -> FieldStages:
    outputs = {name: x[-1].output if x else view.fields[name] for name, x in by_field.items()}
    decoded: dict[Hashable, dict[str, DecodeStage]] = {}
    for name, stages in by_field.items():
        if stages and isinstance(first := stages[0], DecodeStage):
            decoded.setdefault((view.layouts[name], first.decoding), {})[name] = first
    others = (x for stages in by_field.values() for x in stages if not isinstance(x, DecodeStage))
    runs_users_python = any(stage.runs_python for stage in others)
    together = list(decoded.values())
    return FieldStages(view, by_field, outputs, unpadded, shared_crops, together, runs_users_python)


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
    as_bytes = reader.byte_fields if stages and stages[0].takes_bytes else ()
    count = len(view.samples)
    errors: list[StokerError] = []
    for first in range(0, count, count // _PROBED_PLACES + 1):
        ids = np.arange(first, first + _PROBED_SAMPLES) % count
        arrays, byte_rows, faults = try_reading(reader, ids, as_bytes=as_bytes)
        if faults:
            errors.append(faults[min(faults)])
            continue
        values, program = arrays.get(name, np.empty(0)), Program()
        for stage in stages:
            source, values = values, np.empty((len(ids), *stage.output.shape), stage.output.dtype)
            work = Work(
                len(ids),
                sample_keys(0, 0, ids),
                SampleAddresses.of(source),
                SampleAddresses.of(values),
            )
            work.byte_rows = byte_rows.pop(name, None)
            stage.add_to(program, work)
            program.run()
            if 0 in work.faults:
                errors.append(name_fault(view, first, name, work.faults[0]))
                break
            values[list(work.faults)] = values[0]
        else:
            return values
    raise errors[0]
