"""Takes one batch through its fields' stages, here and now."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from stoker.fields import Array
from stoker.native.program import Program
from stoker.transforms.compiler.loose import LooseBatches
from stoker.transforms.compiler.plan import FieldPlan
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.targets.scene import Scene, Turn


def run_plan(
    program: Program,
    plan: FieldPlan,
    arrays: Mapping[str, Array],
    works: Mapping[str, Work],
    target_of: Callable[[Stage], LooseBatches] = lambda _: LooseBatches.empty(),
) -> dict[str, Array]:
    """`run_stages` for each field that has a work, each stage in its turn."""
    made, scene = {name: arrays.get(name, np.empty(0)) for name in works}, Scene()
    for stages_of in map(plan.in_turn, Turn):
        for name, work in works.items():
            if stages := plan.by_field[name][stages_of[name]]:
                work.scene = scene
                made[name] = run_stages(program, stages, made[name], work, target_of)
                work.byte_rows = work.blank = None
    return made


def run_stages(
    program: Program,
    stages: Sequence[Stage],
    values: Array,
    work: Work,
    target_of: Callable[[Stage], LooseBatches] = lambda _: LooseBatches.empty(),
) -> Array:
    """`work` has all but a source and a target. If it has `byte_rows`, `values` is not used."""
    for stage in stages:
        target = target_of(stage)
        if not stage.is_loose:
            shape = (work.count, *stage.output.shape)
            target = LooseBatches.of(*target.make([shape], stage.output.dtype))
        stage.add_to(program, replace(work, source=LooseBatches.of(values), target=target))
        program.run()
        (values,), work = target.arrays, replace(work, byte_rows=None, blank=None)
    return values


def stand_in_for_failed(batch: Iterable[Array], failed: Collection[int]) -> None:
    """In an example, overwrite the samples that failed with one that did not, if there is one."""
    for values in batch if failed else ():
        first = min(set(range(len(values))).difference(failed), default=0)
        values[list(failed)] = values[first : first + 1]
