"""What `RandomApply` and `RandomChoice` are when they hold steps on whole batches."""

import numpy as np

from stoker.errors import ConfigError
from stoker.transforms.batch.choice import ChoiceStage
from stoker.transforms.batch.stage import BatchStage, BatchTransform, Examples
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.ops.mixing import can_share_a_step, mix_step


class StepChoice(BatchTransform):
    """The base of the transforms that may choose among steps, and are then a step themselves."""

    # Each step with its probability, where None changes nothing. Empty if it holds no steps.
    _steps: tuple[tuple[BatchTransform | None, float], ...] = ()

    def _choose_among(self, choices: list[object], shares: list[float]) -> None:
        """Set `_steps`, if some of `choices` are steps and the others are empty lists."""
        steps: list[tuple[BatchTransform | None, float]] = []
        for choice, share in zip(choices, shares, strict=True):
            listed = choice if isinstance(choice, list | tuple) else [choice]
            only = listed[0] if len(listed) == 1 else None
            if isinstance(only, StepChoice) and only._steps:
                steps += [(step, share * own) for step, own in only._steps]
            elif isinstance(only, BatchTransform) and not isinstance(only, StepChoice):
                steps.append((only, share))
            elif not listed:
                steps.append((None, share))
            else:
                return
        if any(step for step, _ in steps):
            self._steps = tuple(steps)

    def _refuse_steps(self) -> None:
        if self._steps:
            raise ConfigError("it holds steps on whole batches, so it is a step of its own")

    def _stage(self, examples: Examples, salt: int) -> BatchStage:
        if not self._steps:
            raise ConfigError(
                f"{self!r} works on one field's samples, so it belongs in a dict, as in "
                f"{{{next(iter(examples.fields))!r}: [{type(self).__name__}(...)]}}"
            )
        steps, shares = zip(*self._steps, strict=True)
        conditions = Probability.one_of(np.array(shares), salt)
        if can_share_a_step(steps):  # It can then run on a device.
            return mix_step(steps, conditions, examples, salt)
        return ChoiceStage(steps, conditions, examples, salt)
