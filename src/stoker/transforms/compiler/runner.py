"""Takes one batch of one field through its stages, here and now."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from stoker.fields import Array
from stoker.native.program import Program
from stoker.transforms.compiler.loose import LooseBatches
from stoker.transforms.compiler.stage import Stage, Work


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
