"""Applies transforms to some samples only, or a step to some batches."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from stoker.errors import ConfigError
from stoker.native.hashing import make_key
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.conditional import ConditionalStage
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.transform import Transform, extend, require_transform, with_places
from stoker.transforms.ops.arguments import parse_probability, vary
from stoker.transforms.ops.step_choice import StepChoice
from stoker.transforms.targets.motions import ChosenMotion, Motion, joined


class RandomApply(Transform, StepChoice):
    """Apply a list of transforms to some samples only: all of the list, or none.

    Around one step on whole batches, such as `MixUp`, it is itself such a step, and draws for each
    batch.

    Args:
        transforms: The list. Together they keep the dtype, and the shape too, unless a later
            transform brings images to one size.
        p: The probability that they are applied.
    """

    def __init__(self, transforms: Iterable[Any], p: float = 0.5) -> None:
        self._transforms: list[Any] = [transforms]
        if isinstance(transforms, Iterable) and not isinstance(transforms, range):
            self._transforms = list(transforms)
        self._p = parse_probability(p)
        self._choose_among([self._transforms, []], [self._p, 1 - self._p])
        if self._steps:
            self._transforms = []
        # The height and width of the samples that it chooses, if its transforms tell them.
        self._chosen_size: tuple[int, int] | None = None
        for transform in self._transforms:
            require_transform(transform)
            self._chosen_size = transform._size_after(self._chosen_size)
        self._keeps_targets = not self._steps and all(x._keeps_targets for x in self._transforms)
        self._varies_size = any(x._varies_size for x in self._transforms)
        self._moves_at_random = any(x._moves_at_random for x in self._transforms)
        self._can_be_conditional = all(
            transform._can_be_conditional for transform in self._transforms
        )
        self._can_be_conditional_before_sizing = all(
            x._can_be_conditional or x._can_be_conditional_before_sizing for x in self._transforms
        )

    def _extend(self, chain: Chain, salt: int) -> None:
        self._refuse_steps()
        self._extend_if(Probability.of(self._p, salt), chain, salt)

    def _extend_if(self, condition: Probability, chain: Chain, salt: int) -> None:
        can_wait = self._can_wait_for_sizing(chain)
        if can_wait and self._varies_size:
            vary(chain)
        if not (self._can_be_conditional or (can_wait and chain.varying)):
            try:
                self._append_stage(condition, chain, salt)
                return
            except ConfigError:  # It changes the size, or else fails again below.
                if not can_wait:
                    raise
            vary(chain)
        outer, chain.conditions = chain.conditions, (*chain.conditions, condition)
        self._extend_with_each(chain, salt)
        chain.conditions = outer

    def _append_stage(self, condition: Probability, chain: Chain, salt: int) -> None:
        chain.require_axes(0)
        field, branch = chain.field, chain.branch()
        self._extend_with_each(branch, salt)
        if stages := branch.finish():
            if stages[-1].output != field:
                raise ConfigError(
                    f"it must keep shape and dtype, but gives {stages[-1].output}; it may change "
                    "the size of images if Resize((height, width)), a crop or PadTo follows"
                )
            chain.append(ConditionalStage(stages, condition))

    def _can_wait_for_sizing(self, chain: Chain) -> bool:
        """Whether it may work on images of their own sizes, which a later transform evens out."""
        if not (self._can_be_conditional_before_sizing and chain.is_sized_later):
            return False
        # One that keeps the size of all images gets a stage of its own, which devices can run.
        return bool(chain.conditions) or not (
            self._chosen_size and chain.has_size(self._chosen_size)
        )

    def _size_after(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        after = functools.reduce(lambda before, x: x._size_after(before), self._transforms, size)
        return size if after == size else None

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion] | None:
        return self._motions_if(Probability.of(self._p, salt), salt, shape)

    def _motions_if(
        self, condition: Probability, salt: int, shape: tuple[int, ...]
    ) -> list[Motion] | None:
        each = (x._motions(make_key(salt, k), shape) for k, x in enumerate(self._transforms))
        motions = joined(each)
        return motions and [ChosenMotion(motion, condition) for motion in motions]

    def _check_sharing(self, shapes: Sequence[tuple[int, ...]]) -> None:
        for transform in self._transforms:
            transform._check_sharing(shapes)

    def _extend_with_each(self, chain: Chain, salt: int) -> None:
        for place, transform in with_places(self._transforms):
            extend(chain, transform, make_key(salt, place))
