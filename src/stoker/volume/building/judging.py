"""How well a scene predicts photographs that it has not learned from."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.units import parse_count
from stoker.volume.building.exposures import Exposure
from stoker.volume.photos.pixels import is_masked
from stoker.volume.photos.views import View, place_of
from stoker.volume.tracing.tracer import Tracer

_MANY_MASKED = 0.1  # A lens's correction masks fewer pixels than this.


def hold_out(views: Sequence[View], which: str, source: Path) -> tuple[list[View], list[View]]:
    """The views to learn from, and those to judge by: every so many, or names between commas."""
    if which.lstrip("-").isdecimal():
        every = parse_count(int(which), "hold-out", 0)
        held = set(range(0, len(views), every) if every else ())
    else:
        names = [view.name for view in views]
        held = {place_of(name.strip(), names, source) for name in which.split(",") if name}
    if len(held) == len(views):
        raise ConfigError(f"a hold-out of {which} leaves no view to learn from; 0 holds none out")
    training = [view for place, view in enumerate(views) if place not in held]
    return training, [views[place] for place in sorted(held)]


def psnr(tracer: Tracer, views: Sequence[View], *, exposed: bool = False) -> float:
    """In decibels, over all unmasked pixels. `exposed` gives each picture its photograph's gain."""
    errors = []
    for view in views:
        picture = tracer.render(view.camera)
        picture = Exposure.of(view, tracer).applied(picture) if exposed else picture
        errors.append((picture - tracer._photo(view))[view.image >= 0])
    return _decibels(np.concatenate(errors))


def report(tracer: Tracer, views: Sequence[View], *, gains: bool) -> Iterator[str]:
    """The PSNR, with all that it takes to tell a good one from a blob's."""
    known = [tracer._photo(view)[~is_masked(view.image)] for view in views]
    pixels = np.concatenate(known)
    if not len(pixels):
        yield "The held-out photographs are wholly masked, so there is no PSNR"
        return
    yield f"PSNR on {len(views)} held-out photographs: {psnr(tracer, views):.2f} dB"
    if len(each := sorted((psnr(tracer, [view]), view.name) for view in views)) > 1:
        yield "  from {:.2f} dB on {} to {:.2f} dB on {}".format(*each[0], *each[-1])
    if gains:
        yield f"  with each one's exposure fitted: {psnr(tracer, views, exposed=True):.2f} dB"
    yield f"  of a blank picture: {_decibels(pixels - pixels.mean(axis=0, dtype=float)):.2f} dB"

    masked = np.concatenate([is_masked(view.image).ravel() for view in views])
    if masked.mean() > _MANY_MASKED:
        errors = [(tracer.render(v.camera) - v.image.clip(min=0)).ravel() for v in views]
        yield (
            f"  It leaves out the masked {masked.mean():.0%} of the pixels; if those should be "
            f"black, it is {_decibels(np.concatenate(errors)):.2f} dB"
        )
    if cut_outs := [view for view in views if view.alpha is not None]:
        shapes = np.concatenate([v.alpha.ravel() > 0.5 for v in views if v.alpha is not None])
        covered = _covered(tracer, cut_outs)
        overlap = np.sum(shapes & covered) / max(np.sum(shapes | covered), 1)
        yield f"  Its outline and theirs have {overlap:.0%} in common"


def _covered(tracer: Tracer, views: Sequence[View]) -> Array:
    return np.concatenate([tracer._render(view.camera)[1].ravel() < 0.5 for view in views])


def _decibels(errors: Array) -> float:
    squares = float(np.square(errors, dtype=float).sum())
    return 10 * math.log10(errors.size / squares) if squares else math.inf
