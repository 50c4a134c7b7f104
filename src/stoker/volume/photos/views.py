"""Photographs with their cameras."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.prefetch.pool import Pool, usable_cores
from stoker.volume.arguments import parse_positive
from stoker.volume.photos.calibration import Shot, read_shots
from stoker.volume.photos.cameras import Camera, scaled
from stoker.volume.photos.lenses import undistort

_GREY_OF_RGB = np.array([0.2125, 0.7154, 0.0721], np.float32)


@dataclasses.dataclass(frozen=True, init=False, eq=False)
class View:
    """A photograph as float32 grey values from 0 to 1, in which negative pixels are masked.

    `image` may also be RGB or RGBA, uint8 or uint16, or a Pillow image. Transparency masks.
    """

    name: str
    camera: Camera
    image: Array

    def __init__(self, name: str, camera: Camera, image: ArrayLike | Image.Image) -> None:
        if not isinstance(camera, Camera):
            raise ConfigError(f"view {name} needs a Camera, not a {type(camera).__name__}")
        grey = _to_grey(_pixels(image), name)
        if grey.shape != (camera.height, camera.width):
            raise ConfigError(
                f"the image of view {name} has the shape {grey.shape}, but its camera has "
                f"{camera.height} rows and {camera.width} columns"
            )
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "camera", camera)
        object.__setattr__(self, "image", grey)


def read_views(
    path: str | os.PathLike[str],
    scale: float = 1.0,
    *,
    images: str | os.PathLike[str] | None = None,
) -> list[View]:
    """The views in a Middlebury parameter file or a COLMAP text model, or in a folder with one.

    The photographs are resized by `scale`. They are looked for in `images`, or else where each
    format usually has them.
    """
    scale = parse_positive(scale, "scale")
    readers = [
        functools.partial(_read_view, shot, _find_photo(shot, images), scale)
        for shot in read_shots(Path(path))
    ]
    with contextlib.closing(Pool(usable_cores())) as pool:
        return list(pool.ordered(readers, ahead=pool.threads))


def read_view(
    path: Path, name: str | None, scale: float, *, images: Path | None, photo: Path | None = None
) -> View:
    """The view called `name`, or the first. `photo` is another photograph by the same camera."""
    shots = read_shots(path)
    shot = next((shot for shot in shots if name in (None, shot.name)), None)
    if shot is None:
        raise ConfigError(f"{path} has no view {name}; its first is called {shots[0].name}")
    if photo and not shot.sized:
        # Only the listed photograph can tell for which size the camera was calibrated.
        camera = _read_view(shot, _find_photo(shot, images), 1).camera
        shot = dataclasses.replace(shot, camera=camera, sized=True)
    return _read_view(shot, photo or _find_photo(shot, images), scale)


def shrunk(view: View, scale: float) -> View:
    if scale == 1:
        return view
    camera = scaled(view.camera, scale)
    return View(view.name, camera, _resized(view.image, camera))


def require_greys(grey: Array, name: str) -> None:
    # Rounding may leave white just above 1.
    if not (grey <= 1.001).all():
        raise ConfigError(f"the image of {name} must stay between 0 and 1, but has {grey.max()}")


def _find_photo(shot: Shot, images: str | os.PathLike[str] | None) -> Path:
    folders = shot.folders if images is None else [Path(images)]
    for folder in folders:
        if (path := folder / shot.name.replace("\\", "/")).is_file():
            return path
    raise DataError(
        f"the photograph {shot.name} is not in {' or '.join(map(str, folders))}; "
        "name its folder with the images option"
    )


def _read_view(shot: Shot, path: Path, scale: float) -> View:
    grey, camera = _read_grey(path), shot.camera
    height, width = grey.shape
    if shot.sized:
        _require_same_shape(grey, camera, path)
    else:
        camera = Camera(camera.K, camera.R, camera.t, width, height)
    camera = scaled(camera.resized(width, height), scale)
    return View(shot.name, camera, undistort(_resized(grey, camera), camera, shot.lens))


def _require_same_shape(grey: Array, camera: Camera, path: Path) -> None:
    """The sizes may differ by one factor, and by rounding to whole pixels."""
    height, width = grey.shape
    skew = abs(width * camera.height - height * camera.width)
    if skew > max(width + height, camera.width + camera.height) / 2:
        raise DataError(
            f"{path} has {width}x{height} pixels, but its camera was calibrated for "
            f"{camera.width}x{camera.height}"
        )


def _read_grey(path: Path) -> Array:
    """As stored, since calibration ignores EXIF orientation."""
    try:
        with Image.open(path) as photo:
            return _to_grey(_pixels(photo), str(path))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as cause:
        raise DataError(f"cannot read the photograph {path}: {cause}") from cause


def _pixels(image: ArrayLike | Image.Image) -> Array:
    if not isinstance(image, Image.Image):
        return np.asarray(image)
    if image.mode == "I":  # As Pillow opens a 16-bit PGM.
        return np.asarray(image, np.float32) / 65535
    is_deep = image.mode.startswith(("I", "F"))  # Pillow's conversion would clip these.
    return np.asarray(image if is_deep else image.convert("RGBA"))


def _to_grey(pixels: Array, name: str) -> Array:
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 2:
        grey = pixels / np.float32(np.iinfo(pixels.dtype).max)
    elif pixels.dtype.kind == "f":
        grey = pixels.astype(np.float32)
    else:
        raise ConfigError(f"the image of {name} must be uint8, uint16 or float, not {pixels.dtype}")
    if grey.ndim == 3 and grey.shape[2] == 3:
        grey = grey @ _GREY_OF_RGB
    elif grey.ndim == 3 and grey.shape[2] == 4:
        grey = np.where(grey[..., 3] < 0.5, -1, grey[..., :3] @ _GREY_OF_RGB)
    require_greys(grey, name)
    clipped: Array = grey.clip(-1, 1)
    return clipped


def _resized(grey: Array, camera: Camera) -> Array:
    """Averaged over each new pixel's area, and masked where that touches a masked pixel."""
    photo = Image.fromarray(np.where(grey < 0, np.float32(np.nan), grey))
    resized = np.asarray(photo.resize((camera.width, camera.height), Image.Resampling.BOX))
    return np.where(np.isnan(resized), -1, resized)
