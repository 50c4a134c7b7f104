"""How much brighter or hazier than the scene each photograph is."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from stoker.fields import Array
from stoker.volume.photos.pixels import per_pixel
from stoker.volume.photos.views import View, assembled, shrunk
from stoker.volume.tracing.tracer import Tracer

_PIXELS = 10_000  # As many as a fit needs.
_BRIGHT, _CLIPPED = 0.85, 0.98
_OUTLIER = 0.1  # A pixel that misses the fit by this much counts half.
_ROUNDS = 4
_CAUTION = 0.002  # Where a picture varies by less than the root of this, its gain stays near 1.
_GAINS = 0.25, 4.0


class Exposure(NamedTuple):
    """In each channel, a photograph is `gain` times the scene, plus the `offset` of its glare."""

    gain: Array
    offset: Array

    @classmethod
    def of(cls, view: View, tracer: Tracer) -> Self:
        """By least squares, which heed neither clipped pixels nor what the scene lacks."""
        small = shrunk(view, min((_PIXELS / (view.camera.width * view.camera.height)) ** 0.5, 1))
        photo, picture = (
            image.reshape(-1, 3 if view.colour else 1).astype(float)
            for image in (small.image, tracer.render(small.camera))
        )
        usable = (photo >= 0) & (photo < _CLIPPED)
        if small.alpha is not None:
            usable &= small.alpha.reshape(-1, 1) > _CLIPPED
        weights = usable.astype(float)
        for _ in range(_ROUNDS):
            weights /= weights.sum(axis=0).clip(min=1e-9)
            x, y = (weights * picture).sum(axis=0), (weights * photo).sum(axis=0)
            spread = (weights * (picture - x) ** 2).sum(axis=0) + _CAUTION
            shared = (weights * (picture - x) * (photo - y)).sum(axis=0) + _CAUTION
            gain = (shared / spread).clip(*_GAINS)
            fit = cls(gain, y - gain * x)
            weights = usable / (1 + ((fit.applied(picture) - photo) / _OUTLIER) ** 2)
        return fit

    def applied(self, picture: Array) -> Array:
        exposed: Array = (picture * self.gain + self.offset).clip(0, 1)
        return exposed

    def undone(self, view: View) -> View:
        """The photograph at the scene's own exposure."""
        photo = view.image
        alpha = 1.0 if view.alpha is None else per_pixel(view.alpha, photo)
        plain = ((photo - alpha * self.offset) / self.gain).clip(0, 1)
        # What was clipped may have been any brighter, so a white sky stays white.
        plain += ((photo - _BRIGHT) / (1 - _BRIGHT)).clip(0, 1) * (photo - plain).clip(min=0)
        return assembled(view.name, view.camera, np.where(photo < 0, -1, plain), view.alpha)


def centred(exposures: Sequence[Exposure]) -> list[Exposure]:
    """The same differences, about the mean exposure. Otherwise the scene's own would drift."""
    gain, offset = np.mean(exposures, axis=0)
    return [Exposure(one.gain / gain, one.offset - one.gain / gain * offset) for one in exposures]
