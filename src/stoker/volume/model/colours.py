"""A cell's appearance in colour: one bell in boxm2's YUV. `colours.cl` does the same.

A record is 8 uint16: three means, a gap, three deviations and a gap. Its one count is 100 times
the weight of what it has seen. The bell is Student's t, whose tails forgive a passing occluder.
Densities are relative to that of a colour drawn evenly from the RGB cube.
"""

import math
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper, inline_helper
from stoker.volume.model.mixtures import FULL, quantised

_LUMA = np.array([0.299, 0.587, 0.114])
_BLUE, _RED = np.eye(3)[2] - _LUMA, np.eye(3)[0] - _LUMA
_TO_YUV = np.array([_LUMA, 0.492 / 0.872 * _BLUE, 0.877 / 1.23 * _RED])
_TO_RGB = np.linalg.inv(_TO_YUV)
BLACK = np.array([0, 0.5, 0.5])
GREY_OF_RGB = np.array([0.2125, 0.7154, 0.0721], np.float32)

FREEDOM = 5  # The bell's degrees of freedom, with which it falls as a fourth power.
# Its height at deviations of 1, times the share of the YUV cube that RGB fills.
PEAK = (
    math.gamma(4)
    / math.gamma(2.5)
    / (FREEDOM * math.pi) ** 1.5
    * abs(float(np.linalg.det(_TO_YUV)))
)

# Deviations of Y. Those of U and V are smaller by CHROMA_SCALE.
FIRST_SPREAD = 0.1
LEAST_SPREAD = 0.04
CHROMA_SCALE = 0.5
DOUBT = 1.0  # The weight of FIRST_SPREAD, beside that of the observations.
LEAST_WEIGHT = 0.01  # What a count can hold. Cells that are more hidden keep their colour.


def to_yuv(rgb: Array) -> Array:
    yuv: Array = rgb @ _TO_YUV.T.astype(rgb.dtype) + BLACK.astype(rgb.dtype)
    return yuv


def to_rgb(yuv: Array) -> Array:
    rgb: Array = (yuv - BLACK) @ _TO_RGB.T
    return rgb


def means(records: Array) -> Array:
    """As RGB."""
    return to_rgb(records[:, :3] / FULL).clip(0, 1).astype(np.float32)


def bell(pixels: Array, mean: Array, deviation: Array) -> Array:
    """As `density`, for an image."""
    steps = (pixels - mean) / deviation
    fall = 1 / (1 + np.einsum("...i,...i", steps, steps) / FREEDOM)
    densities: Array = np.square(fall * fall) * (PEAK / deviation.prod(axis=-1))
    return densities


@inline_helper
def density(records: Any, cell: int, y: Any, u: Any, v: Any) -> Any:
    """The probability density of a colour, whose parts are numbers or vectors."""
    at = 8 * cell
    per_y, per_u = 1 / max(records[at + 4], 1.0), 1 / max(records[at + 5], 1.0)
    per_v = 1 / max(records[at + 6], 1.0)
    dy = (y * FULL - records[at]) * per_y
    du = (u * FULL - records[at + 1]) * per_u
    dv = (v * FULL - records[at + 2]) * per_v
    fall = 1 / (1 + (dy * dy + du * du + dv * dv) * (1 / FREEDOM))
    return fall * fall * fall * fall * (PEAK * FULL * FULL * FULL * per_y * per_u * per_v)


@helper
def learn(records: Any, counts: Any, cell: int, colour: Any, weight: float, steps: int) -> None:
    """Take in one observation. The record is rounded to `steps` steps: 255 or 65535."""
    if weight < LEAST_WEIGHT:
        return
    before = counts[cell] / 100
    total = before + weight
    share = weight / total
    for part in range(3):
        at, scale = 8 * cell + part, CHROMA_SCALE if part else 1.0
        mean, old = records[at] / FULL, records[at + 4] / FULL if before else FIRST_SPREAD * scale
        miss = colour[part] - mean
        scatter = (before + DOUBT) * old * old + before * share * miss * miss
        deviation = max(math.sqrt(scatter / (total + DOUBT)), LEAST_SPREAD * scale)
        records[at] = quantised(mean + share * miss, steps)
        records[at + 4] = quantised(deviation, steps)
    counts[cell] = min(np.rint(100 * total), FULL)
