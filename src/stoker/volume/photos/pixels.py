"""Photographs as float32 arrays from 0 to 1, grey or RGB, in which negative pixels are masked."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.volume.model.colours import GREY_OF_RGB

_LOSSY = (".jpg", ".jpeg", ".webp")
_MOST_CLASSES = 32  # A white mask with more shades than this has soft edges.


def is_masked(image: Array) -> Array:
    if image.ndim == 2:
        return image < 0
    return (image[..., 0] < 0) | (image[..., 1] < 0) | (image[..., 2] < 0)


def per_pixel(values: Array, image: Array) -> Array:
    """One value for each pixel, shaped to go with all of the image's channels."""
    return values if image.ndim == 2 else values[..., None]


def require_range(image: Array, name: str) -> None:
    # Rounding may leave white just above 1.
    if not (image <= 1.001).all():
        raise ConfigError(f"the image of {name} must stay between 0 and 1, but has {image.max()}")


def split(image: ArrayLike | Image.Image, name: str, colour: bool) -> tuple[Array, Array | None]:
    """The greys or the RGB of any image, and its opacities unless it is opaque."""
    pixels, alpha = _as_floats(_as_array(image), name), None
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        pixels, alpha = pixels[..., :3], pixels[..., 3].clip(0, 1)
        require_range(alpha, name)
        if not pixels.max(initial=0) <= 1:  # Floats that were divided by their alpha.
            pixels[alpha < 0.5] = np.nan_to_num(pixels[alpha < 0.5]).clip(max=1)
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        pixels = pixels if colour else pixels @ GREY_OF_RGB
    elif pixels.ndim != 2:
        raise ConfigError(f"the image of {name} must be grey, RGB or RGBA, not {pixels.shape}")
    elif colour:
        pixels = np.dstack([pixels] * 3)
    require_range(pixels, name)
    pixels = pixels.clip(-1, 1)
    if colour:
        pixels[is_masked(pixels)] = -1
    return pixels, None if alpha is None or alpha.min(initial=1) == 1 else alpha


def read_photo(path: Path, colour: bool) -> tuple[Array, Array | None]:
    """As stored, since calibration ignores EXIF orientation."""
    return _read(path, "photograph", colour)


def read_mask(path: Path) -> Array:
    """Opacities: those of a mask that is cut out, or else 0 where it is black and 1 elsewhere."""
    grey, alpha = _read(path, "mask", colour=False)
    if alpha is not None and alpha.min() < 0.5:
        return alpha
    # In a mask of classes' numbers, even a 1 beside a 255 is not black.
    is_soft = grey.max() > 0.9 and len(np.unique(grey)) > _MOST_CLASSES
    is_blurred = is_soft or path.suffix.lower() in _LOSSY
    return (grey > (grey.max() / 2 if is_blurred else 0)).astype(np.float32)


def resized(image: Array, width: int, height: int) -> Array:
    """Averaged over each new pixel's area, and masked where that touches a masked pixel."""
    if image.ndim == 3:
        return np.dstack([resized(plane, width, height) for plane in np.moveaxis(image, -1, 0)])
    photo = Image.fromarray(np.where(image < 0, np.float32(np.nan), image))
    smaller = np.asarray(photo.resize((width, height), Image.Resampling.BOX))
    return np.where(np.isnan(smaller), -1, smaller)


def _read(path: Path, what: str, colour: bool) -> tuple[Array, Array | None]:
    try:
        with Image.open(path) as photo:
            return split(photo, str(path), colour)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as cause:
        raise DataError(f"cannot read the {what} {path}: {cause}") from cause


def _as_array(image: ArrayLike | Image.Image) -> Array:
    if not isinstance(image, Image.Image):
        return np.asarray(image)
    if image.mode == "I":  # As Pillow opens a 16-bit PGM.
        return np.asarray(image, np.float32) / 65535
    is_deep = image.mode.startswith(("I", "F"))  # Pillow's conversion would clip these.
    return np.asarray(image if is_deep else image.convert("RGBA"))


def _as_floats(pixels: Array, name: str) -> Array:
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 2:
        return pixels / np.float32(np.iinfo(pixels.dtype).max)
    if pixels.dtype.kind != "f":
        raise ConfigError(f"the image of {name} must be uint8, uint16 or float, not {pixels.dtype}")
    return pixels.astype(np.float32)
