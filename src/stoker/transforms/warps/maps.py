"""Draws a sample's map, as a product of simple factors. `maps.cl` is its twin, to the last bit.

`resample.py` says what a map is. Axes 0, 1 and 2 are z, y and x.
"""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.hashing import draw
from stoker.native.memory import (
    Address,
    Float32s,
    Int64s,
    UInt64s,
    call,
    nth_record,
    stack_words,
)
from stoker.native.records import Record, struct
from stoker.transforms.compiler.constants import as_records
from stoker.transforms.compiler.probability import PROBABILITY, Probability, c_condition, is_chosen
from stoker.transforms.compiler.random import random_below, random_uniform
from stoker.transforms.warps.resample import MAP_FLOATS, multiply_add

# The sample's map, and then the map as it was at the BEND.
DRAWN_FLOATS = 2 * MAP_FLOATS

_F32 = np.float32


class FactorKind(enum.IntEnum):
    """What a `Factor` does to the picture, with the value that it draws."""

    SHIFT = 0  # Along `axis`, by that many elements.
    SHIFT_BY_SHARE = 1  # By that share of the axis.
    SHIFT_BY_WHOLE_SHARE = 2  # The same, rounded to whole elements.
    SCALE = 3  # Along `axis`, from 0.
    SHEAR = 4  # By that many degrees: back along `axis`, the further along `other`.
    TURN = 5  # By that many degrees about 0, from `axis` towards `other`.
    QUARTER_TURN = 6  # The same, by as many right angles as the value has whole ones.
    PERSPECTIVE = 7  # Draws the corners in, by up to that share of half a side. It stands alone.
    BEND = 8  # Nothing: it marks the place of an elastic displacement.


class Factor(NamedTuple):
    """A factor for the samples that `conditions` choose, with a uniform value from `bounds`."""

    kind: FactorKind
    axis: int = 0
    bounds: tuple[float, float] = (0, 0)
    salt: int = 0
    other: int = 0
    conditions: tuple[Probability, ...] = ()

    @property
    def bits(self) -> list[int]:
        """Those of the lower bound and of the span, as float32."""
        low, high = self.bounds
        bits: list[int] = np.array([low, high - low], _F32).view(np.int32).tolist()
        return bits


_FACTOR = struct("kind", "axis", "other", "low", "span", "salt", "conditions", "condition_count")
_SHIFT, _SHARE, _WHOLE_SHARE, _SCALE, _SHEAR, _TURN, _QUARTER_TURN, _PERSPECTIVE, _BEND = map(
    int, FactorKind
)


def factor_records(factors: Sequence[Factor]) -> Record:
    records = Record(_FACTOR, len(factors))
    for k, factor in enumerate(factors):
        low, span = factor.bits
        records.set(k, kind=factor.kind, axis=factor.axis, other=factor.other, low=low, span=span)
        conditions = as_records(PROBABILITY, factor.conditions)
        records.set(k, salt=factor.salt, conditions=conditions, condition_count=len(conditions))
    return records


def c_factors(factors: Sequence[Factor]) -> str:
    """The factors as calls of the macro FACTOR."""
    return " ".join(
        f"FACTOR({c_condition(x.conditions)}, {x.kind.name}, {x.axis}, {x.other}, "
        f"{x.bits[0] % 2**32}u, {x.bits[1] % 2**32}u, {x.salt % 2**64:#x}u)"
        for x in factors
    )


def draw_maps(factors: Record, keys: Array, sizes: Array) -> tuple[Array, Array]:
    """What `draw_map` gives for images of these heights and widths: (images, 2, 4, 4), and more."""
    drawn, are_bent = np.zeros((len(keys), 2, 4, 4), _F32), np.empty(len(keys), np.int64)
    lengths = np.ones((len(keys), 3), np.int64)
    lengths[:, 1:] = sizes
    _draw_each(draw_map.address, drawn, are_bent, len(keys), keys, lengths, factors, len(factors))
    return drawn, are_bent.astype(bool)


@Kernel
def _draw_each(
    draw_one: int,
    drawn: Address,
    are_bent: Int64s,
    count: int,
    keys: UInt64s,
    lengths: Address,
    factors: Address,
    factor_count: int,
) -> None:
    for i in range(count):
        sample = (drawn + 4 * DRAWN_FLOATS * i, keys[i], lengths + 8 * 3 * i)
        are_bent[i] = call(draw_one, (*sample, factors, factor_count))


@Kernel
def draw_map(drawn: Float32s, key: int, lengths: Int64s, factors: Address, count: int) -> int:
    """Fill DRAWN_FLOATS for a source of three `lengths`. Returns whether the sample is bent.

    A map leads back to the source, so it is multiplied by each inverse, from the right.
    """
    is_bent = 0
    for i in range(DRAWN_FLOATS):
        drawn[i] = i % MAP_FLOATS % 5 == 0
    for number in range(count):
        factor = nth_record(factors, _FACTOR, number)
        if not is_chosen(key, factor.conditions, factor.condition_count):
            continue
        kind, own_key = factor.kind, draw(key, factor.salt)
        low, span = np.int32(factor.low).view(_F32), np.int32(factor.span).view(_F32)
        value = multiply_add(random_uniform(own_key, 0), span, low)
        if kind == _BEND:
            is_bent = 1
            for i in range(MAP_FLOATS):
                drawn[MAP_FLOATS + i] = drawn[i]
        elif kind == _PERSPECTIVE:
            _set_perspective(drawn, own_key, value, lengths[1], lengths[2])
        else:
            _apply_factor(drawn, kind, factor.axis, factor.other, value, _F32(lengths[factor.axis]))
    return is_bent


@helper
def _apply_factor(matrix: Any, kind: int, axis: int, other: int, value: Any, length: Any) -> None:
    if kind in (_SHARE, _WHOLE_SHARE):
        value *= length
    if kind == _WHOLE_SHARE:
        value = np.rint(value)
    if kind == _QUARTER_TURN:
        value = np.floor(value) * _F32(90)
    sine, cosine = _sine_and_cosine(value)
    for row in range(0, MAP_FLOATS, 4):
        first, second = matrix[row + axis], matrix[row + other]
        if kind == _SCALE:
            matrix[row + axis] = first / value
        elif kind == _SHEAR:
            matrix[row + other] = multiply_add(first, sine / cosine, second)
        elif kind in (_TURN, _QUARTER_TURN):
            matrix[row + axis] = multiply_add(first, cosine, -second * sine)
            matrix[row + other] = multiply_add(first, sine, second * cosine)
        else:
            matrix[row + 3] = multiply_add(first, -value, matrix[row + 3])


@helper
def _sine_and_cosine(degrees: Any) -> tuple[Any, Any]:
    """Taylor series from the nearest right angle. Libraries would differ in the last bit."""
    quarters = np.rint(degrees * _F32(1 / 90))
    x = multiply_add(quarters, -90, degrees) * _F32(np.pi / 180)
    q = -x * x
    sine = multiply_add(multiply_add(q, 1 / 362880, 1 / 5040), q, 1 / 120)
    sine = x * multiply_add(multiply_add(sine, q, 1 / 6), q, 1)
    cosine = multiply_add(multiply_add(q, 1 / 40320, 1 / 720), q, 1 / 24)
    cosine = multiply_add(multiply_add(cosine, q, 1 / 2), q, 1)
    for _ in range(np.int64(quarters) & 3):
        sine, cosine = cosine, -sine
    return sine, cosine


@helper
def _set_perspective(matrix: Any, key: Any, share: Any, height: int, width: int) -> None:
    """The map that takes four drawn points to the image's corners.

    The points go round from the bottom left. The first three make a triangle, and each has a
    weight that grows from the opposite side. Scaled to 1, -1 and 1 at the fourth point, those
    weights mix the corners.
    """
    xs, ys = stack_words(4), stack_words(4)
    for k in range(4):
        x = random_below(key, 2 * k + 1, int(share * _F32(width // 2)) + 1)
        y = random_below(key, 2 * k + 2, int(share * _F32(height // 2)) + 1)
        xs[k], ys[k] = x if k < 2 else width - 1 - x, y if 0 < k < 3 else height - 1 - y
    line = stack_words(3)
    matrix[15] = 0
    for k in range(3):
        i, j = (k + 1) % 3, (k + 2) % 3
        line[0], line[1], line[2] = xs[j] - xs[i], ys[i] - ys[j], xs[i] * ys[j] - xs[j] * ys[i]
        at_fourth = (line[0] * ys[3] + line[1] * xs[3] + line[2]) * (-1 if k == 1 else 1)
        for n in range(3):
            weight = _F32(line[n]) / _F32(at_fourth)
            matrix[13 + n] += weight
            if k != 1:
                matrix[5 + 2 * k + n] = weight * _F32((width if k else height) - 1)
