"""What a ray sees once it has left the scene."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array

Density: TypeAlias = Callable[[Array], ArrayLike]

_BACKDROP_DEVIATION = 0.05
_STRAY_DENSITY = 0.001


@dataclass(frozen=True)
class Background:
    """A probability density over grey values, and the grey that pictures show for it."""

    function: Density
    grey: float

    def density(self, photo: Array) -> Array:
        greys = photo.clip(min=0).astype(float)
        result = self.function(greys)
        try:
            values = np.broadcast_to(np.asarray(result, float), greys.shape)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if not 0 <= values.min() <= values.max() < math.inf:
            raise ConfigError(
                "a background function must give a finite density of at least 0 for each grey "
                "value in the array that it is given"
            )
        return values


def _dark(grey: Array) -> Array:
    peak = 2 / (_BACKDROP_DEVIATION * math.sqrt(2 * math.pi))
    density: Array = peak * np.exp(-0.5 * (grey / _BACKDROP_DEVIATION) ** 2) + _STRAY_DENSITY
    return density


UNIFORM = Background(np.ones_like, 0.5)
_NAMED = {
    "uniform": UNIFORM,
    "black": Background(_dark, 0.0),
    "white": Background(lambda grey: _dark(1 - grey), 1.0),
}


def parse_background(background: str | Density) -> Background:
    if isinstance(background, str) and background in _NAMED:
        return _NAMED[background]
    if not callable(background):
        raise ConfigError(
            f"background must be {', '.join(map(repr, _NAMED))} or a function, not {background!r}"
        )
    greys = np.linspace(0, 1, 1024).reshape(32, 32)
    weights = Background(background, 0).density(greys)
    return Background(background, np.average(greys, weights=weights) if weights.any() else 0.0)
