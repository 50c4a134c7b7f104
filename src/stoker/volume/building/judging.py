"""How well a scene predicts photographs that it has not learned from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.units import parse_count
from stoker.volume.building.exposures import Exposure
from stoker.volume.photos.pixels import is_masked
from stoker.volume.photos.reading import place_of
from stoker.volume.photos.views import View
from stoker.volume.tracing.tracer import Tracer

_MANY_MASKED = 0.1  # A lens's correction masks fewer pixels than this.


def hold_out(
    views: Sequence[View], which: str, source: Path, first: int = 0
) -> tuple[list[View], list[View]]:
    """The views to learn from, and those to judge by: every so many, or names between commas.

    Counting starts at `first`, or in the middle of fewer views.
    """
    names = [view.name for view in views]
    is_number = which.removeprefix("-").isdecimal()
    # A number such as 7103 or 0007 is no stride if a photograph is called that.
    if is_number and (int(which) > len(views) or which != str(int(which))):
        is_number = which not in [Path(name).stem for name in names]
    if is_number:
        every = parse_count(int(which), "hold-out", 0)
        held = set(range(min(first, len(views) // 2), len(views), every) if every else ())
    else:
        held = {place_of(name.strip(), names, source) for name in which.split(",") if name}
    if len(held) == len(views):
        raise ConfigError(f"a hold-out of {which} leaves no view to learn from; 0 holds none out")
    training = [view for place, view in enumerate(views) if place not in held]
    return training, [views[place] for place in sorted(held)]


class _Prediction(NamedTuple):
    """The scene's picture from a view's camera, and the photograph that it should equal."""

    view: View
    photo: Array
    picture: Array
    covered: Array  # The pixels whose rays mostly stop in the scene.

    @classmethod
    def of(cls, view: View, tracer: Tracer) -> Self:
        picture, vis = tracer._render(view.camera)
        return cls(view, tracer._photo(view), picture, vis < 0.5)

    def exposed(self, tracer: Tracer) -> Self:
        """With the photograph's gain."""
        return self._replace(picture=Exposure.of(self.view, tracer).applied(self.picture))

    def errors(self) -> Array:
        """Of the unmasked pixels."""
        errors: Array = (self.picture - self.photo)[self.view.image >= 0]
        return errors


def psnr(tracer: Tracer, views: Sequence[View], *, exposed: bool = False) -> float:
    """In decibels, over all unmasked pixels. `exposed` gives each picture its photograph's gain."""
    predictions = (_Prediction.of(view, tracer) for view in views)
    return _psnr(x.exposed(tracer) if exposed else x for x in predictions)


def blank_psnr(tracer: Tracer, views: Sequence[View]) -> float:
    """That of a picture which has only the photographs' mean shade."""
    pixels = np.concatenate([tracer._photo(view)[~is_masked(view.image)] for view in views])
    return _decibels(pixels - pixels.sum(axis=0, dtype=float) / max(len(pixels), 1))


def report(tracer: Tracer, views: Sequence[View], *, gains: bool) -> Iterator[str]:
    """The PSNR, with all that it takes to tell a good one from a blob's."""
    views = [view for view in views if not is_masked(view.image).all()]
    if not views:
        yield "The held-out photographs are wholly masked, so there is no PSNR"
        return
    predictions = [_Prediction.of(view, tracer) for view in views]
    yield f"PSNR on {len(views)} held-out photographs: {_psnr(predictions):.2f} dB"
    if len(views) > 1:
        each = sorted((_psnr([x]), x.view.name) for x in predictions)
        yield "  from {:.2f} dB on {} to {:.2f} dB on {}".format(*each[0], *each[-1])
    else:
        yield f"  on {views[0].name} alone, so others may differ"
    if gains:
        fitted = _psnr(x.exposed(tracer) for x in predictions)
        yield f"  with each one's exposure fitted: {fitted:.2f} dB"
    yield f"  of a blank picture: {blank_psnr(tracer, views):.2f} dB"

    masked = np.concatenate([is_masked(view.image).ravel() for view in views])
    if masked.mean() > _MANY_MASKED:
        errors = [(x.picture - x.photo.clip(min=0)).ravel() for x in predictions]
        yield (
            f"  It leaves out the masked {masked.mean():.0%} of the pixels; if those should be "
            f"black, it is {_decibels(np.concatenate(errors)):.2f} dB"
        )
    outlines = [(x.view.alpha > 0.5, x.covered) for x in predictions if x.view.alpha is not None]
    if outlines:
        both = sum(np.sum(theirs & own) for theirs, own in outlines)
        either = sum(np.sum(theirs | own) for theirs, own in outlines)
        yield f"  Its outline and theirs have {both / max(either, 1):.0%} in common"


def _psnr(predictions: Iterable[_Prediction]) -> float:
    return _decibels(np.concatenate([x.errors() for x in predictions]))


def _decibels(errors: Array) -> float:
    squares = float(np.square(errors, dtype=float).sum())
    return 10 * math.log10(errors.size / squares) if squares else math.inf
