"""Runs one of several steps on each batch."""

from collections.abc import Sequence
from dataclasses import replace

from stoker.errors import ConfigError
from stoker.native.hashing import make_key
from stoker.native.program import Program
from stoker.transforms.batch.stage import Batch, BatchStage, BatchTransform, Examples
from stoker.transforms.compiler.probability import Probability


class ChoiceStage(BatchStage):
    """The stage that gives a batch to the step whose condition chooses it. None does nothing."""

    def __init__(
        self,
        steps: Sequence[BatchTransform | None],
        conditions: Sequence[Probability],
        examples: Examples,
        salt: int,
    ) -> None:
        outcomes = [*(_copy(examples) for _ in steps[1:]), examples]
        places = [place for place, step in enumerate(steps) if step]
        self._stages = stages = [
            step._stage(outcomes[k], make_key(salt, k)) for k, step in enumerate(steps) if step
        ]
        for step, outcome in zip(steps, outcomes, strict=True):
            if outcome.fields != examples.fields:
                raise ConfigError(
                    f"steps that are chosen at random must give the same fields, but "
                    f"{step or 'no step'} gives {outcome.fields}, and {steps[-1] or 'no step'} "
                    f"gives {examples.fields}"
                )
        self._conditions, self._salt = [conditions[place] for place in places], salt
        self.buffers = {key: field for stage in stages for key, field in stage.buffers.items()}
        self.runs_users_python = any(stage.runs_users_python for stage in stages)
        self.scratch_bytes = max(stage.scratch_bytes for stage in stages)
        self.working_bytes = max(stage.working_bytes for stage in stages)

    def compile(self) -> None:
        for stage in self._stages:
            stage.compile()

    def run(self, program: Program, batch: Batch) -> None:
        seed = batch.seeds(self._salt)[:1]
        for stage, condition in zip(self._stages, self._conditions, strict=True):
            if condition.chooses(seed).any():
                stage.run(program, batch)


def _copy(examples: Examples) -> Examples:
    """Making a stage changes the examples, and may change their arrays in place."""
    batches = [
        replace(batch, arrays={name: x.copy() for name, x in batch.arrays.items()}, faults={})
        for batch in examples.batches
    ]
    described = dict(examples.fields), dict(examples.planned), dict(examples.boxes)
    return Examples(batches, *described, set(examples.padded), examples.targets)
