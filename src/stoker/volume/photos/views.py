"""Photographs with their cameras."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from stoker.choices import parse_choice
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.volume.photos import pixels
from stoker.volume.photos.cameras import Camera, scaled_size
from stoker.volume.photos.sightlines import AnyCamera


@dataclasses.dataclass(frozen=True, init=False, eq=False)
class View:
    """A photograph with its camera.

    Args:
        name: What messages call it.
        camera: A `Camera`, `AffineCamera` or `RationalCamera` of the image's size.
        image: A Pillow image, or a grey, RGB or RGBA array of uint8, uint16 or floats up to 1.
            Negative pixels are masked, and teach nothing.
        colour: Whether to keep it as RGB, for a scene in colour. Otherwise it becomes grey.
        transparent: Whether its transparent pixels are `"unknown"`, and so masked, or `"empty"`:
            nothing stands in their way, as around a cut-out.

    Attributes:
        image: Float32 (height, width), or with `colour` (height, width, 3). Empty pixels are black.
        alpha: Each pixel's opacity if some are empty, or else `None`.
    """

    name: str
    camera: AnyCamera
    image: Array
    colour: bool = False
    alpha: Array | None = dataclasses.field(default=None, init=False)

    def __init__(
        self,
        name: str,
        camera: AnyCamera,
        image: ArrayLike | Image.Image,
        *,
        colour: bool = False,
        transparent: str = "unknown",
    ) -> None:
        if not isinstance(camera, AnyCamera):
            raise ConfigError(f"view {name} needs a Camera, not a {type(camera).__name__}")
        parse_choice(transparent, ("unknown", "empty"), "transparent")
        values, alpha = with_transparency(*pixels.split(image, name, colour), transparent)
        if values.shape[:2] != (camera.height, camera.width):
            raise ConfigError(
                f"the image of view {name} has the shape {values.shape}, but its camera has "
                f"{camera.height} rows and {camera.width} columns"
            )
        vars(self).update(name=name, camera=camera, image=values, colour=bool(colour), alpha=alpha)


def shrunk(view: View, scale: float) -> View:
    if scale == 1:
        return view
    size = scaled_size(view.camera.width, view.camera.height, scale)
    alpha = None if view.alpha is None else pixels.resized(view.alpha, *size)
    return assembled(
        view.name, view.camera.resized(*size), pixels.resized(view.image, *size), alpha
    )


def assembled(name: str, camera: AnyCamera, image: Array, alpha: Array | None) -> View:
    """A view of an image that is already on black."""
    view = View(name, camera, image, colour=image.ndim == 3)
    vars(view)["alpha"] = None if alpha is None else alpha.clip(0, 1)
    return view


def pinholes(views: Sequence[View]) -> list[Camera]:
    """The cameras of views that were read from files."""
    return [cast(Camera, view.camera) for view in views]


def borders(image: Array) -> Array:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def with_transparency(
    image: Array, alpha: Array | None, transparent: str
) -> tuple[Array, Array | None]:
    if alpha is None:
        return image, None
    if transparent == "unknown":
        return np.where(pixels.per_pixel(alpha, image) < 0.5, -1, image), None
    return np.where(image < 0, image, image * pixels.per_pixel(alpha, image)), alpha
