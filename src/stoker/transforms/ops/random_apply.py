"""Applies transforms to some samples only."""

from collections.abc import Iterable, Sequence
from typing import Any

from stoker.errors import ConfigError
from stoker.native.hashing import make_key
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.conditional import ConditionalStage
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.transform import Transform, extend, require_transform, with_places
from stoker.transforms.ops.arguments import parse_probability, vary
from stoker.transforms.targets.motions import ChosenMotion, Motion, joined


class RandomApply(Transform):
    """With probability `p`, apply all of `transforms`, which together keep shape and dtype."""

    def __init__(self, transforms: Iterable[Transform], p: float = 0.5) -> None:

        self._transforms: list[Any] = [transforms]
        if isinstance(transforms, Iterable) and not isinstance(transforms, range):
            self._transforms = list(transforms)
        for transform in self._transforms:
            require_transform(transform)
        self._p = parse_probability(p)
        self._keeps_targets = all(x._keeps_targets for x in self._transforms)
        self._varies_size = any(x._varies_size for x in self._transforms)
        self._can_be_conditional = all(
            transform._can_be_conditional for transform in self._transforms
        )
        self._can_be_conditional_before_sizing = all(
            x._can_be_conditional or x._can_be_conditional_before_sizing for x in self._transforms
        )

    def _extend(self, chain: Chain, salt: int) -> None:
        self._extend_if(Probability.of(self._p, salt), chain, salt)

    def _extend_if(self, condition: Probability, chain: Chain, salt: int) -> None:
        if self._varies_size and self._can_be_conditional_before_sizing and chain.is_sized_later:
            vary(chain)
        if self._can_be_conditional or (
            self._can_be_conditional_before_sizing and chain.is_before_sizing
        ):
            outer, chain.conditions = chain.conditions, (*chain.conditions, condition)
            self._extend_with_each(chain, salt)
            chain.conditions = outer
            return
        chain.require_axes(0)
        field, branch = chain.field, chain.branch()
        self._extend_with_each(branch, salt)
        if stages := branch.finish():
            if stages[-1].output != field:
                raise ConfigError(f"it must keep shape and dtype, but gives {stages[-1].output}")
            chain.append(ConditionalStage(stages, condition))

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
