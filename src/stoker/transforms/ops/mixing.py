"""Transforms that mix the samples of a batch, and their labels."""

import abc
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Field
from stoker.native.hashing import draws
from stoker.native.numbers import is_float
from stoker.transforms.batch.mix_step import MixedFields, MixStep, require_mixable
from stoker.transforms.batch.mixer import WHOLE, Mixture
from stoker.transforms.batch.stage import BatchStage, BatchTransform, Examples
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.ops.arguments import warn_if_channels_last
from stoker.units import parse_count

_MOST_CLASSES = 2**24
_ALPHAS = (1e-6, 1e6)
_RADIUS, _ANGLE, _ROW, _COLUMN = range(4)  # The numbers of a batch's draws.


class Mixing(BatchTransform):
    """The base of `MixUp` and `CutMix`, which draw one `Mixture` for each batch."""

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: str = "default",
        image: str = "image",
        label: str = "label",
    ) -> None:
        low, high = _ALPHAS
        if not (isinstance(alpha, numbers.Real) and low <= alpha <= high):
            raise ConfigError(f"alpha must be a number from {low:g} to {high:g}, not {alpha!r}")
        if num_classes is not None and parse_count(num_classes, "num_classes") > _MOST_CLASSES:
            raise ConfigError(f"num_classes may be up to {_MOST_CLASSES:,}")
        if not (isinstance(labels_getter, str) and labels_getter == "default"):
            raise ConfigError("in place of labels_getter, name the labels' field with label=")
        if not (isinstance(image, str) and isinstance(label, str) and image != label):
            raise ConfigError(f"image and label must name two fields, not {image!r} and {label!r}")
        self._alpha: float = float(alpha)
        self._names: MixedFields = MixedFields(image, label, num_classes and int(num_classes))

    @abc.abstractmethod
    def _draw(self, seed: int, height: int, width: int) -> Mixture: ...

    @abc.abstractmethod
    def _check(self, images: Field) -> None:
        """Raise `ConfigError` if it cannot mix such images."""

    def _stage(self, examples: Examples, salt: int) -> BatchStage:
        return mix_step([self], [Probability.of(1, salt)], examples, salt)

    def _beta(self, seed: int) -> float:
        """A draw from Beta(alpha, alpha), through Student's t by Bailey's polar method.

        NumPy's own draws may change with its version.
        """
        power = (1 - _uniform(seed, _RADIUS)) ** (1 / self._alpha)
        leg = math.sqrt(1 - power) * math.cos(2 * math.pi * _uniform(seed, _ANGLE))
        return (1 + leg / math.sqrt(power + leg * leg)) / 2


class MixUp(Mixing):
    """A step that blends each image with another of its batch, and their labels alike.

    It goes in the list of steps, beside the dicts of fields. Each sample is paired with the one
    before it, so shuffle. Padding and masked samples are left out. The images must be floats.

    Args:
        alpha: The batch's one weight is drawn from Beta(`alpha`, `alpha`).
        num_classes: How many classes there are. Class numbers become vectors of that many float32
            shares. Labels that are vectors already do not need it.
        labels_getter: Accepted as in torchvision, with its default only. Use `label`.
        image: The name of the field to mix.
        label: The name of the labels' field.
    """

    def _check(self, images: Field) -> None:
        if not is_float(images.dtype):
            raise ConfigError(f"{self._names.image!r} must be floats; put ToFloat() before it")

    def _draw(self, seed: int, height: int, width: int) -> Mixture:
        return Mixture(round(self._beta(seed) * WHOLE), 0, 0, height, width)


class CutMix(Mixing):
    """A step that gives each image a box from another of its batch, and mixes labels by area.

    It goes in the list of steps, beside the dicts of fields. Each sample is paired with the one
    before it, so shuffle. Padding and masked samples are left out.

    Args:
        alpha: The batch has one box. Its share of the area, before the edges cut it, is drawn from
            Beta(`alpha`, `alpha`).
        num_classes: How many classes there are. Class numbers become vectors of that many float32
            shares. Labels that are vectors already do not need it.
        labels_getter: Accepted as in torchvision, with its default only. Use `label`.
        image: The name of the field to mix.
        label: The name of the labels' field.
    """

    def _check(self, images: Field) -> None:
        if len(images.shape) < 2:
            raise ConfigError(f"{self._names.image!r} must have a height and a width")
        warn_if_channels_last(self._names.image, images.shape)

    def _draw(self, seed: int, height: int, width: int) -> Mixture:
        reach = math.sqrt(max(1 - self._beta(seed), 0)) / 2
        y, x = int(_uniform(seed, _ROW) * height), int(_uniform(seed, _COLUMN) * width)
        down, across = int(reach * height), int(reach * width)
        top, left = max(y - down, 0), max(x - across, 0)
        return Mixture(0, top, left, min(y + down, height), min(x + across, width))


def can_share_a_step(steps: Sequence[Any]) -> bool:
    given = [x for x in steps if x]
    return all(isinstance(x, Mixing) and x._names == given[0]._names for x in given)


def mix_step(
    choices: Sequence[Mixing | None],
    conditions: Sequence[Probability],
    examples: Examples,
    salt: int,
) -> MixStep:
    """One step, which draws from the choice whose condition chooses the batch.

    None mixes nothing, but class numbers still become shares.
    """

    def draw(seed: int, height: int, width: int) -> Mixture:
        chosen = [x.chooses(np.array([seed], np.uint64))[0] for x in conditions]
        choice = choices[chosen.index(True)]
        return choice._draw(seed, height, width) if choice else Mixture(WHOLE, 0, 0, 0, 0)

    transforms = [x for x in choices if x]
    names = transforms[0]._names
    try:
        for transform in transforms:
            transform._check(require_mixable(names, examples))
        return MixStep(names, draw, salt, examples)
    except ConfigError as error:
        raise ConfigError(f"{transform!r} does not fit the batch: {error}") from None


def _uniform(seed: int, number: int) -> float:
    """In [0, 1)."""
    return (int(draws(np.array([seed], np.uint64), number)[0]) >> 12) / 2**52
