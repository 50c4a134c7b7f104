"""What every transform is."""

import abc
from collections.abc import Iterable, Sequence

from stoker.errors import ConfigError
from stoker.transforms.batch.stage import BatchTransform
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.described import Described, brief
from stoker.transforms.compiler.foreign import TORCHVISION_ADVICE, is_from_torchvision
from stoker.transforms.targets.motions import Motion


class Transform(Described, abc.ABC):
    """The base of all transforms: a description of work on each sample, for a `Chain` to fuse."""

    # Its own kernel skips the samples that `Chain.conditions` do not choose, so a RandomApply
    # around it needs no stage of its own.
    _can_be_conditional = False
    # It can skip samples in that way only while `Chain.is_before_sizing`, as a flip can.
    _can_be_conditional_before_sizing = False
    # It can bring images of varying sizes to one size, as Resize and the crops do.
    _sets_size = False
    # The height and width that it then gives, if its arguments tell them.
    _given_size: tuple[int, int] | None = None
    # It can make the sizes of images differ, even if they had one.
    _varies_size = False
    # It can work on `Chain.ragged` arrays, or turn them into images.
    _accepts_ragged = False
    # It takes a field of Python objects as that, and not as the arrays that they may be.
    _takes_objects = False
    # It changes values and moves nothing, so it leaves masks, boxes and key points alone.
    _keeps_targets = False
    # It leaves each pixel at its row and column, though it may change the shape.
    _moves_nothing = False
    # Where it takes a pixel depends on its draws, so a mask must share them.
    _moves_at_random = False

    @abc.abstractmethod
    def _extend(self, chain: Chain, salt: int) -> None:
        """Add the work to `chain`, or raise `ConfigError`. `salt` makes its draws its own."""

    def _motions(self, salt: int, shape: tuple[int, ...]) -> Sequence[Motion] | None:
        """How it moves the coordinates of images of `shape`, whose last two axes may be VARIES.

        None if it cannot tell: boxes and key points are then refused.
        """
        return () if self._keeps_targets or self._moves_nothing else None

    def _size_after(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        """The height and width that it gives images of `size`. None is unknown, for both."""
        return self._given_size if self._sets_size or self._varies_size else size

    def _joined(self, following: "Transform") -> "Transform | None":
        """One transform that also does the work of the next in its list, if that is better."""
        return None

    def _check_sharing(self, shapes: Sequence[tuple[int, ...]]) -> None:
        """Raise `ConfigError` if equal draws would not keep fields of these shapes aligned."""


def with_places(transforms: Sequence[Transform]) -> Iterable[tuple[int, Transform]]:
    """The transforms by their places in the list. Those that join have the place of the first."""
    placed: list[tuple[int, Transform]] = []
    for place, transform in enumerate(transforms):
        require_transform(transform)
        if placed and (both := placed[-1][1]._joined(transform)):
            placed[-1] = placed[-1][0], both
        else:
            placed.append((place, transform))
    return placed


def extend(chain: Chain, transform: Transform, salt: int) -> None:
    """Add `transform` to `chain`, unless it leaves such a field alone."""
    if not (chain.is_target and transform._keeps_targets):
        transform._extend(chain, salt)
        if not type(transform).__module__.startswith("stoker."):  # A user's may change the scale.
            chain.divided_by = 1


def require_transform(transform: object) -> None:
    if isinstance(transform, type) and issubclass(transform, Transform):
        raise ConfigError(f"{transform.__name__} is a class; write {transform.__name__}()")
    if isinstance(transform, Transform):
        return
    advice = "wrap a function in Map() if it works on NumPy batches"
    if is_from_torchvision(transform):
        advice = TORCHVISION_ADVICE
    if isinstance(transform, list):
        advice = "put * before a list inside a list"
    if isinstance(transform, BatchTransform):
        raise ConfigError(
            f"{transform!r} works on all fields, so it is a step of its own, as in "
            f"transform=[{{...}}, {transform!r}]"
        )
    raise ConfigError(f"{brief(transform)} is not a Stoker transform; {advice}")
