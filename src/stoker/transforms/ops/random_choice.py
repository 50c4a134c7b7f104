"""Applies one of several transforms to each sample, or one of several steps to each batch."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.native.hashing import make_key
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.random_apply import RandomApply
from stoker.transforms.ops.step_choice import StepChoice
from stoker.transforms.targets.motions import Motion, joined
from stoker.units import parse_array


class RandomChoice(Transform, StepChoice):
    """Apply one of several transforms, drawn for each sample.

    A choice among steps on whole batches, such as `MixUp` and `CutMix`, is itself such a step, and
    draws for each batch.

    Args:
        transforms: The choices. Each is a transform or a list, as for `RandomApply`, and `[]` does
            nothing. They may also all give one new size.
        p: A weight for each choice. By default all are as likely.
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
        weights = weights / weights.max()
        self._choose_among(choices, (weights / weights.sum()).tolist())
        self._branches = [] if self._steps else [RandomApply(choice) for choice in choices]
        if any(x._steps for x in self._branches):
            raise ConfigError(f"{self!r} mixes transforms with what must be a step of its own")
        self._keeps_targets = not self._steps and all(x._keeps_targets for x in self._branches)
        sizes = {x._chosen_size for x in self._branches}
        self._given_size = sizes.pop() if len(sizes) == 1 else None
        self._sets_size = bool(self._given_size)
        self._varies_size = any(x._varies_size for x in self._branches)
        self._moves_at_random = any(x._moves_at_random for x in self._branches)
        self._can_be_conditional = all(x._can_be_conditional for x in self._branches)
        self._can_be_conditional_before_sizing = all(
            x._can_be_conditional_before_sizing for x in self._branches
        )

    def _extend(self, chain: Chain, salt: int) -> None:
        self._refuse_steps()
        is_sized_later = chain.is_sized_later
        chain.is_sized_later |= self._sets_size
        for place, condition in enumerate(Probability.one_of(self._weights, salt)):
            self._branches[place]._extend_if(condition, chain, make_key(salt, place))
        chain.is_sized_later = is_sized_later
        if self._given_size and chain.varying and not chain.conditions:
            chain.expect_size(self._given_size)

    def _size_after(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        is_kept = all(x._size_after(size) == size for x in self._branches)
        return self._given_size or (size if is_kept else None)

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion] | None:
        conditions = Probability.one_of(self._weights, salt)
        return joined(
            branch._motions_if(conditions[place], make_key(salt, place), shape)
            for place, branch in enumerate(self._branches)
        )

    def _check_sharing(self, shapes: Sequence[tuple[int, ...]]) -> None:
        for branch in self._branches:
            branch._check_sharing(shapes)
