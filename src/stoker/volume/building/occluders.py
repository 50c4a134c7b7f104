"""Masking what stands in front of one camera alone, such as a branch or a passer-by."""

import numpy as np
from PIL import Image, ImageFilter

from stoker.fields import Array
from stoker.volume.photos.pixels import is_masked, per_pixel
from stoker.volume.photos.views import View, assembled, shrunk
from stoker.volume.tracing.tracer import Tracer

_CANVAS = 100  # The longer side of the pictures that are compared. Sizes are in its pixels.
_BLUR, _GROWTH = 2.5, 3
_MISS = 0.17


def without_occluders(view: View, tracer: Tracer) -> View:
    """Masked in each patch that the scene misses widely. Fine detail is too thin to count."""
    camera = view.camera
    small = shrunk(view, min(_CANVAS / max(camera.width, camera.height), 1))
    misses = np.atleast_3d(abs(tracer.render(small.camera) - tracer._photo(small))).mean(axis=-1)
    canvas = Image.fromarray(np.rint(255 * misses * ~is_masked(small.image)).astype(np.uint8))
    canvas = canvas.filter(ImageFilter.BoxBlur(_BLUR)).filter(ImageFilter.MaxFilter(_GROWTH))
    hidden: Array = np.asarray(canvas.resize((camera.width, camera.height))) > 255 * _MISS
    image = np.where(per_pixel(hidden, view.image), -1, view.image)
    return assembled(view.name, camera, image, view.alpha)
