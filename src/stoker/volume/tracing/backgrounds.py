"""What a ray sees once it has left the scene. Photographs and pictures here are grey or RGB."""

import abc
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.volume.model import colours, surroundings
from stoker.volume.photos.pixels import is_masked
from stoker.volume.photos.sightlines import Sightlines
from stoker.volume.photos.views import View
from stoker.volume.scene import Scene

Density: TypeAlias = Callable[[Array], ArrayLike]

NAMES = ("uniform", "black", "white", "learned")
STRAY_DENSITY = 0.001  # Of a pixel that is not the background.

_NOTE = "background"  # In a scene's metadata: one of NAMES, or _FUNCTION.
_FUNCTION = "function"
_BACKDROP_DEVIATION = 0.05
_BACKDROP_DEVIATIONS = np.array([0.03, 0.015, 0.015])
# Cells in front of the sky can match it as well as the background does, so that is preferred:
# a little for any pixel, and much for one that differs from its neighbours by less than _SMOOTH.
_PREFERENCE, _SKY_PREFERENCE, _SMOOTH = 2.0, 30.0, 0.015
_OUTLIER = 0.2  # A pixel that misses the background by this much teaches a quarter as much.


class Background(abc.ABC):
    """A probability density over each ray's pixel, and what pictures show for it."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abc.abstractmethod
    def density(self, lines: Sightlines, photo: Array) -> Array: ...

    @abc.abstractmethod
    def picture(self, lines: Sightlines) -> Array:
        """An image, or one pixel that stands for all."""

    def learn(self, lines: Sightlines, view: View, image: Array, density: Array) -> None:
        """Take in a photograph, given its image of pre and vis, and its `density`."""
        return

    def note_in(self, scene: Scene) -> None:
        """Make this the scene's own background, unless the user keeps another note there."""
        noted = scene.metadata.get(_NOTE, "uniform")
        if noted != self.name and noted in (*NAMES, _FUNCTION):
            scene.metadata[_NOTE] = self.name


class _Backdrop(Background):
    """A background that is the same in every direction."""

    def __init__(self, name: str, function: Density, shade: ArrayLike) -> None:
        super().__init__(name)
        self._function = function
        self._shade = np.asarray(shade, float)

    def density(self, lines: Sightlines, photo: Array) -> Array:
        return _evaluate(self._function, photo)

    def picture(self, lines: Sightlines) -> Array:
        return self._shade


class _Learned(Background):
    """The scene's own `surroundings`."""

    def __init__(self, scene: Scene) -> None:
        super().__init__("learned")
        self._files = scene._files
        self._colour = scene.colour
        self._expected: tuple[Sightlines, tuple[Array, Array, Array]] | None = None

    def density(self, lines: Sightlines, photo: Array) -> Array:
        mean, deviation, sureness = self._expect(lines)
        pixels = self._pixels(photo)
        bell = (
            colours.bell(pixels, mean, deviation)
            if self._colour
            else _grey_bell(pixels, mean, deviation)
        )
        preference = _PREFERENCE + _SKY_PREFERENCE * np.exp(-_roughness(pixels) / _SMOOTH**2)
        density: Array = preference * sureness * bell + (1 - sureness) + STRAY_DENSITY
        return density

    def picture(self, lines: Sightlines) -> Array:
        mean, _, _ = self._expect(lines)
        return colours.to_rgb(mean).clip(0, 1) if self._colour else mean[..., 0]

    def learn(self, lines: Sightlines, view: View, image: Array, density: Array) -> None:
        if view.alpha is not None:  # Nothing of a cut-out is background.
            return
        passing = image[..., 1] * density
        weights = ~is_masked(view.image) * passing / (image[..., 0] + passing).clip(min=1e-300)
        pixels, (mean, _, sureness) = self._pixels(view.image), self._expect(lines)
        # A branch in front of one camera is not in the scene either, and must not stain the sky.
        misses = sureness * np.square(pixels - mean).sum(axis=-1) / _OUTLIER**2
        self._files.surroundings = sums = self._sums()
        surroundings.learn(sums, lines.directions, pixels, weights / (1 + misses) ** 2)
        self._expected = None

    def _expect(self, lines: Sightlines) -> tuple[Array, Array, Array]:
        if not self._expected or self._expected[0] is not lines:
            self._expected = lines, surroundings.expect(self._sums(), lines.directions)
        return self._expected[1]

    def _sums(self) -> Array:
        if self._files.surroundings is None:
            return surroundings.blank(self._files.appearance.channels)
        return self._files.surroundings

    def _pixels(self, photo: Array) -> Array:
        return colours.to_yuv(photo) if self._colour else photo[..., None]


def parse_background(background: str | Density | None, scene: Scene) -> Background:
    background = noted_in(scene) if background is None else background
    if callable(background):
        return _Backdrop(_FUNCTION, background, _mean_shade(background, scene.colour))
    if not isinstance(background, str) or background not in NAMES:
        raise ConfigError(
            f"background must be 'learned', 'uniform', 'black', 'white' or a function, "
            f"not {background!r}"
        )
    if background == "learned":
        return _Learned(scene)
    if background == "uniform":
        return _Backdrop(background, lambda photo: 1.0, 0.5)
    shade = float(background == "white")
    return _Backdrop(background, lambda photo: _near(shade, photo), shade)


def noted_in(scene: Scene) -> str:
    name = scene.metadata.get(_NOTE, "uniform")
    if name == _FUNCTION:
        warn(
            "this scene learned with a function as its background, which cannot be saved; "
            "pass it as background= again, or the background is uniform"
        )
    return name if name in NAMES else "uniform"


def _near(shade: float, photo: Array) -> Array:
    """Half a bell, at black or at white."""
    if photo.ndim == 3:
        bell = colours.bell(
            colours.to_yuv(photo), np.array([shade, 0.5, 0.5]), _BACKDROP_DEVIATIONS
        )
    else:
        peak = 1 / (_BACKDROP_DEVIATION * math.sqrt(2 * math.pi))
        bell = peak * np.exp(-0.5 * ((photo - shade) / _BACKDROP_DEVIATION) ** 2)
    return np.asarray(2 * bell + STRAY_DENSITY)


def _roughness(pixels: Array) -> Array:
    """The mean square of the steps in brightness to the four neighbours."""
    padded = np.pad(pixels[..., 0], 1, mode="edge")
    sides = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.asarray(np.square(np.subtract(sides, pixels[..., 0])).mean(axis=0))


def _grey_bell(pixels: Array, mean: Array, deviation: Array) -> Array:
    bell: Array = np.exp(-0.5 * ((pixels - mean) / deviation) ** 2) / deviation
    return bell[..., 0] / math.sqrt(2 * math.pi)


def _evaluate(function: Density, photo: Array) -> Array:
    result = function(photo.clip(min=0).astype(float))
    try:
        values = np.broadcast_to(np.asarray(result, float), photo.shape[:2])
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not 0 <= values.min() <= values.max() < math.inf:
        raise ConfigError(
            "a background function must give a finite density of at least 0 for each pixel "
            "of the image that it is given"
        )
    return values


def _mean_shade(function: Density, colour: bool) -> Array:
    if colour:
        shades = np.indices((32, 32, 32)).T.reshape(32, -1, 3) / 31
    else:
        shades = np.linspace(0, 1, 1024).reshape(32, 32)
    weights = _evaluate(function, shades)
    return np.asarray(np.tensordot(weights, shades, 2) / (weights.sum() or 1))
