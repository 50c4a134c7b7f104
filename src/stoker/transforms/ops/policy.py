"""The one kernel of all policies: it draws operations from a table, and calls their kernels."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.memory import copy_bytes
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.random import random_below, random_uniform
from stoker.transforms.ops import jitter_kernels as jitters
from stoker.transforms.ops import tone_kernels as tones
from stoker.transforms.ops.by_field import Interpolation, fill_for
from stoker.transforms.ops.jitter_kernels import NOTHING, WHITE, blend
from stoker.transforms.ops.kernel_transform import KernelTransform
from stoker.transforms.ops.tone_kernels import change_tone
from stoker.transforms.warps.affine import DEVICE_SOURCES, affine_warp
from stoker.transforms.warps.resample import CUBIC, LINEAR, NEAREST, ORDERS, can_blend, limits_of

# `policy.cl` repeats these. The places in the parameters, after white and luma:
_STEPS, _LENGTH, _CHOICES, _ORDER, _FADES, _FILLS, _LIMITS, _TABLE = 4, 5, 6, 7, 8, 9, 12, 14
# A row of the table has a change, its probability, and its amount or a warp's matrix.
_CHANCE, _AMOUNT, _ROW = 1, 2, 8
_WARP, _SHIFT = 10, 11  # A shift is a warp by whole pixels, which need no blending.
_PASSES_PER_STEP = max(tones.DEVICE_PASSES.values())

_FACTORS = {
    "Brightness": jitters.BRIGHTNESS,
    "Color": jitters.SATURATION,
    "Contrast": jitters.CONTRAST,
    "Sharpness": tones.SHARPEN,
}
_PLAIN = {"Identity": NOTHING, "AutoContrast": tones.AUTOCONTRAST, "Equalize": tones.EQUALIZE}


class Operation(NamedTuple):
    """One of torchvision's, by its name there, with its magnitude."""

    name: str
    magnitude: float
    probability: float = 1.0


@functools.cache
def _kernel(order: int) -> Callable[..., None]:
    warp_affine = affine_warp(order)

    def apply_policy(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        length, choices = int(parameters[_LENGTH]), int(parameters[_CHOICES])
        fills, fades, limits = parameters[_FILLS:], parameters[_FADES] != 0, parameters[_LIMITS:]
        for step in range(int(parameters[_STEPS])):
            choice = random_below(key, 2 * (step // length), choices)
            row = parameters[_TABLE + _ROW * (choice * length + step % length) :]
            change, amount = int(row[0]), row[_AMOUNT]
            if change == NOTHING or random_uniform(key, 2 * step + 1) >= row[_CHANCE]:
                continue
            if change >= _WARP:
                blends = change == _WARP and parameters[_ORDER] != NEAREST
                warp_affine(scratch, sample, row[_AMOUNT:], blends, fills, fades, limits)
                copy_bytes(sample.ctypes.data, scratch.ctypes.data, sample.nbytes)
            elif change > NOTHING:
                change_tone(sample, change, amount, parameters[WHITE], scratch)
            else:
                for frame in range(len(sample)):
                    blend(sample, frame, change, amount, parameters)

    return apply_policy


class Policy(KernelTransform):
    """The base of policies. `rounds` times, it applies one of `choices`, which are equally long.

    Translations are in pixels, or `is_relative` to the image's size.
    """

    device_source = (
        *DEVICE_SOURCES,
        *map(Path(__file__).with_name, ("jitter_kernels.cl", "tone_kernels.cl", "policy.cl")),
    )
    kernel = staticmethod(_kernel(LINEAR))
    _keeps_targets = _suits_masks = False
    _moves_at_random = True
    # These differ by field, so `_extend` sets them on a copy.
    _order: int
    _fills: Array

    def __init__(
        self,
        choices: Sequence[Sequence[Operation]],
        rounds: int,
        interpolation: Any,
        fill: Any,
        *,
        is_relative: bool,
    ) -> None:
        operations = [operation for choice in choices for operation in choice]
        names, self._magnitudes, self._chances = map(np.array, zip(*operations, strict=True))
        self._rows = {name: np.flatnonzero(names == name) for name in set(names)}
        self._length, self._choices = len(choices[0]), len(choices)
        self._steps = rounds * self._length
        self._interpolation = Interpolation(interpolation)
        self._fill, self._is_relative = fill, is_relative
        self.device_passes = max(self._steps * _PASSES_PER_STEP, 1)

    def _extend(self, chain: Chain, salt: int) -> None:
        if chain.is_target or chain.is_mask:
            raise ConfigError(
                "a policy is for images alone, as in torchvision. With a mask, use a RandomChoice "
                "among RandomAffine and transforms of colour"
            )
        fitted = copy.copy(self)
        fitted._order = ORDERS[self._interpolation.of(chain, "nearest")]
        fitted._fills = fill_for(0 if self._fill is None else self._fill, chain)
        KernelTransform._extend(fitted, chain, salt)

    def _host_kernel(self) -> Callable[..., None]:
        return _kernel(CUBIC) if self._order == CUBIC else self.kernel

    def parameters(self, field: Field) -> ArrayLike:
        start = jitters.white_and_luma(field)
        table = np.zeros((len(self._chances), _ROW))
        table[:, _CHANCE] = self._chances
        for name, rows in self._rows.items():
            change, *amounts = self._row(name, self._magnitudes[rows], start[WHITE], field.shape)
            table[rows, 0] = change
            for place, amount in enumerate(amounts, _AMOUNT):
                table[rows, place] = amount
        order = self._order if can_blend(self._order, *field.shape[-2:]) else NEAREST
        options = (self._steps, self._length, self._choices, order, self._fill is not None)
        fills, limits = np.resize(self._fills, 3), limits_of(field.dtype)
        return np.concatenate([start, options, fills, limits, table.ravel()])

    def _row(self, name: str, size: Array, white: float, shape: Sequence[int]) -> tuple[Any, ...]:
        """The change and its amounts, for each magnitude in `size`."""
        height, width = shape[-2:]
        if name in _PLAIN:
            return (_PLAIN[name],)
        if name in _FACTORS:
            return _FACTORS[name], 1 + size
        match name:
            case "Invert":
                return tones.SOLARIZE, -math.inf
            case "Solarize":
                return tones.SOLARIZE, tones.solarize_amount(_exact(size * white), white)
            case "Posterize":
                return tones.POSTERIZE, 2 ** np.rint(size)
            case "ShearX":  # About the top left corner, where a matrix counts from the centre.
                return _WARP, 1, size, size * height / 2, 0, 1, 0
            case "ShearY":
                return _WARP, 1, 0, 0, size, 1, size * width / 2
            case "TranslateX":
                return _SHIFT, 1, 0, -self._pixels(size, width), 0, 1, 0
            case "TranslateY":
                return _SHIFT, 1, 0, 0, 0, 1, -self._pixels(size, height)
        cosine, sine = np.cos(np.radians(size)), np.sin(np.radians(size))
        return _WARP, cosine, -sine, 0, sine, cosine, 0

    def _pixels(self, translation: Array, side: int) -> Array:
        return np.trunc(_exact(translation * (side if self._is_relative else 1)))

    def scratch_size(self, field: Field) -> int:
        return max(tones.tone_scratch_size(field), jitters.jitter_scratch_size(field))


def _exact(amounts: Array) -> Array:
    """A product that should be a whole number must not fall to either side of it."""
    return amounts.round(9)
