"""What is done to each field, and to each batch, between the source and the consumer."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from stoker.fields import VARIES, Field
from stoker.loader.examples import example_batches, probe
from stoker.loader.varying_fields import open_varying
from stoker.native.hashing import make_key
from stoker.sources.model.view import View
from stoker.transforms.batch.field_step import FieldStep
from stoker.transforms.batch.stage import BatchStage, Examples
from stoker.transforms.compiler.entries import Entries, build_chains, split_steps
from stoker.transforms.compiler.plan import FieldPlan
from stoker.transforms.compiler.uses import targets_by_image
from stoker.transforms.images.decoding import DecodeStage
from stoker.transforms.targets.scene import Turn

# To tell which axes vary in what a step makes of ragged rows.
_VARYING_EXAMPLES = 3


@dataclass(frozen=True, eq=False)
class FieldStages:
    """The stages that each field of a view goes through, and then the steps of each whole batch."""

    view: View
    plan: FieldPlan
    steps: list[BatchStage] = field(default_factory=list)
    after_steps: dict[str, Field] | None = None  # The fields, at the sizes that are planned for.
    # Whether the steps get, and give, the loader's "_id" and its "_valid".
    marks: tuple[bool, bool] = (False, False)

    @functools.cached_property
    def filled(self) -> dict[str, Field]:
        """Each field after its own stages. A loose one has the size that is planned for."""
        return self.plan.planned(self.view.fields)

    @property
    def outputs(self) -> dict[str, Field]:
        return self.after_steps or self.filled

    @functools.cached_property
    def loose(self) -> set[str]:
        """Those of `filled` whose shape differs from batch to batch."""
        return {name for name, x in self.plan.by_field.items() if x and x[-1].is_loose}

    @property
    def sample_bytes(self) -> int:
        """What a batch holds for each sample."""
        buffers = (x for step in self.steps for x in step.buffers.values())
        return sum(x.nbytes for x in (*self.filled.values(), *buffers))

    @functools.cached_property
    def decoded_together(self) -> list[dict[str, DecodeStage]]:
        """The first stages that decode, by field, in sets that decode the same images."""
        decoded: dict[Hashable, dict[str, DecodeStage]] = {}
        for name, stages in self.plan.by_field.items():
            is_early = self.turns[Turn.USUAL][name].start > 0
            if stages and isinstance(first := stages[0], DecodeStage) and not is_early:
                decoded.setdefault((self.view.layouts[name], first.decoding), {})[name] = first
        return list(decoded.values())

    @functools.cached_property
    def turns(self) -> list[dict[str, slice]]:
        return [self.plan.in_turn(turn) for turn in Turn]

    @functools.cached_property
    def runs_users_python(self) -> bool:
        """Whether any field's own stages do."""
        return any(stage.runs_users_python for stage in self.plan.stages)


def plan_stages(
    view: View,
    transform: Entries | None,
    batch_size: int = 2,
    with_ids: bool = False,
    with_valid: bool = False,
) -> FieldStages:
    """The last three arguments describe the batches that steps on whole batches will get."""
    dicts, *later = split_steps(transform, next(iter(view.fields)))
    assert not isinstance(dicts, tuple)
    view, contents = open_varying(view, dicts, batch_size, boxes_all=bool(later))
    chains = build_chains(dicts, view.fields, functools.partial(probe, view), contents)
    plan = FieldPlan.of(chains, keeps_boxes=bool(later))
    if not later:
        return FieldStages(view, plan)

    fields, marks = plan.outputs(view.fields) | plan.size_fields, (with_ids, with_valid)
    may_vary = any(VARIES in x.shape or x.dtype == np.object_ for x in fields.values())
    count = _VARYING_EXAMPLES if may_vary and len(later) > 1 else 1
    examples = Examples(
        example_batches(view, plan, count, batch_size, *marks),
        fields,
        plan.planned(view.fields) | plan.size_fields,
        {name: chain.boxes for name, chain in chains.items() if chain.boxes},
        set(plan.unpadded),
        targets_by_image(dicts),
    )
    steps: list[BatchStage] = []
    for step in later:
        if isinstance(step, tuple):
            steps.append(step[1]._stage(examples, make_key("batch", step[0])))
        else:
            steps.append(FieldStep.of(step, examples, is_last=step is later[-1]))
    return FieldStages(view, plan, steps, examples.planned, marks)
