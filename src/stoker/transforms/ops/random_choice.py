"""Applies one of several transforms to each sample, or one of several steps to each batch."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.native.hashing import make_key
from stoker.transforms.batch.choice import ChoiceStage
from stoker.transforms.batch.stage import BatchStage, BatchTransform, Examples
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.mixing import can_share_a_step, mix_step
from stoker.transforms.ops.random_apply import RandomApply
from stoker.transforms.targets.motions import Motion, joined
from stoker.units import parse_array


class RandomChoice(Transform, BatchTransform):
    """Apply one of `transforms`, drawn with the weights `p`.

    Among a field's transforms it draws for each sample, and each choice is a transform or a list
    that keeps shape and dtype. A choice of steps on whole batches is itself such a step.
    """

    def __init__(self, transforms: Iterable[Any], p: Sequence[float] | None = None) -> None:
        is_list = isinstance(transforms, Iterable) and not isinstance(transforms, range)
        if not (choices := list(transforms) if is_list else []):
            raise ConfigError(f"transforms must be a list of at least one, not {transforms!r}")
        self._weights = weights = parse_array([1] * len(choices) if p is None else p, "p", float)
        fits = weights.shape == (len(choices),) and np.isfinite(weights).all()
        if not (fits and weights.min() >= 0 and weights.any()):
            raise ConfigError(
                f"p must be {len(choices)} weights, none negative and not all 0, not {p!r}"
            )
        self._steps = choices if all(map(_is_step, choices)) else []
        self._branches = [] if self._steps else [RandomApply(choice) for choice in choices]
        self._keeps_targets = not self._steps and all(x._keeps_targets for x in self._branches)
        self._varies_size = any(x._varies_size for x in self._branches)
        self._can_be_conditional = all(x._can_be_conditional for x in self._branches)
        self._can_be_conditional_before_sizing = all(
            x._can_be_conditional_before_sizing for x in self._branches
        )

    def _extend(self, chain: Chain, salt: int) -> None:
        if self._steps:
            raise ConfigError("it chooses among steps on whole batches, so it is a step of its own")
        for place, condition in enumerate(Probability.one_of(self._weights, salt)):
            self._branches[place]._extend_if(condition, chain, make_key(salt, place))

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion] | None:
        conditions = Probability.one_of(self._weights, salt)
        return joined(
            branch._motions_if(conditions[place], make_key(salt, place), shape)
            for place, branch in enumerate(self._branches)
        )

    def _check_sharing(self, shapes: Sequence[tuple[int, ...]]) -> None:
        for branch in self._branches:
            branch._check_sharing(shapes)

    def _stage(self, examples: Examples, salt: int) -> BatchStage:
        if not self._steps:
            raise ConfigError(
                f"{self!r} works on one field's samples, so it belongs in a dict, as in "
                f"{{{next(iter(examples.fields))!r}: [RandomChoice(...)]}}"
            )
        conditions = Probability.one_of(self._weights, salt)
        if can_share_a_step(self._steps):  # It can then run on a device.
            return mix_step(self._steps, conditions, examples, salt)
        return ChoiceStage(self._steps, conditions, examples, salt)


def _is_step(choice: object) -> bool:
    if isinstance(choice, RandomChoice):
        return bool(choice._steps)
    return isinstance(choice, BatchTransform)
