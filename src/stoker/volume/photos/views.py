"""Photographs with their cameras."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.prefetch.pool import Pool, usable_cores
from stoker.volume.arguments import parse_positive
from stoker.volume.photos import pixels
from stoker.volume.photos.calibration import read_shots
from stoker.volume.photos.calibration.shots import Shot, find_mask, find_photo, require_one_each
from stoker.volume.photos.cameras import Camera, scaled, scaled_size
from stoker.volume.photos.lenses import undistort
from stoker.volume.photos.sightlines import AnyCamera

# Cut-outs are transparent over more than these shares of their borders, and of their pixels.
_CUT_OUT_BORDER, _CUT_OUT_AREA = 0.6, 0.25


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
        _require_choice(transparent, ("unknown", "empty"))
        values, alpha = _apply(*pixels.split(image, name, colour), transparent)
        if values.shape[:2] != (camera.height, camera.width):
            raise ConfigError(
                f"the image of view {name} has the shape {values.shape}, but its camera has "
                f"{camera.height} rows and {camera.width} columns"
            )
        vars(self).update(name=name, camera=camera, image=values, colour=bool(colour), alpha=alpha)


def read_views(
    path: str | os.PathLike[str],
    scale: float = 1.0,
    *,
    images: str | os.PathLike[str] | None = None,
    colour: bool = False,
    masks: str | os.PathLike[str] | None = None,
    transparent: str = "unknown",
) -> list[View]:
    """The photographs of a calibrated set, with their cameras, corrected for their lenses.

    Args:
        path: A COLMAP model, a `transforms.json`, a Middlebury `*_par.txt`, or a folder with one.
        scale: The factor by which the photographs and cameras are resized.
        images: The photographs' folder, if they are not where the format usually has them.
        colour: Whether to keep them as RGB, for a scene in colour.
        masks: A folder with a mask for each photograph, of the same size, which makes it
            transparent where the mask is black. That of `a.jpg` is `a.jpg.png`, `a.png` or the
            like. By default a frame's `mask_path` counts, if it has one.
        transparent: As for `View`; or `"auto"`, which is `"empty"` if over 60% of the borders and
            25% of the pixels are transparent, and otherwise `"unknown"`.
    """
    scale = parse_positive(scale, "scale")
    _require_choice(transparent, ("unknown", "empty", "auto"))
    shots = read_shots(Path(path))
    photos = [find_photo(shot, images) for shot in shots]
    mask_files = [find_mask(shot, photo, masks) for shot, photo in zip(shots, photos, strict=True)]
    require_one_each(shots, photos)
    if masks is not None:  # The frames of a transforms.json may well share one.
        require_one_each(shots, mask_files)
    files = list(zip(shots, photos, mask_files, strict=True))

    def read(meaning: str) -> list[View]:
        readers = [functools.partial(_read_view, *one, scale, colour, meaning) for one in files]
        with contextlib.closing(Pool(usable_cores())) as pool:
            return list(pool.ordered(readers, ahead=pool.threads))

    if transparent != "auto":
        return read(transparent)
    views = read("empty")
    is_opaque = all(view.alpha is None for view in views)
    return views if is_opaque or _are_cut_outs(views) else read("unknown")


def read_view(
    path: Path,
    name: str | None,
    scale: float,
    *,
    images: Path | None,
    photo: Path | None = None,
    colour: bool = False,
) -> View:
    """The view called `name`, or the first. `photo` is another photograph by the same camera."""
    shots = read_shots(path)
    shot = shots[0 if name is None else place_of(name, [shot.name for shot in shots], path)]
    if photo is None:
        return _read_view(shot, find_photo(shot, images), shot.mask, scale, colour, "unknown")
    if shot.size is None:
        # Only the listed photograph can tell for which size the camera was calibrated.
        height, width = pixels.read_photo(find_photo(shot, images), colour=False)[0].shape
        shot = dataclasses.replace(shot, size=(width, height))
    return _read_view(shot, photo, None, scale, colour, "unknown")


def place_of(name: str, names: Sequence[str], source: Path) -> int:
    """Which of `names` is meant by one, or by its file's name, with or without the extension."""
    for spellings in names, [Path(n).name for n in names], [Path(n).stem for n in names]:
        if name in spellings and (spellings is names or spellings.count(name) == 1):
            return spellings.index(name)
    raise ConfigError(f"{source} has no view {name}; its first is called {names[0]}")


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


def _require_choice(transparent: str, choices: Sequence[str]) -> None:
    if not isinstance(transparent, str) or transparent not in choices:
        raise ConfigError(
            f"transparent must be {' or '.join(map(repr, choices))}, not {transparent!r}"
        )


def _apply(image: Array, alpha: Array | None, transparent: str) -> tuple[Array, Array | None]:
    if alpha is None:
        return image, None
    if transparent == "unknown":
        return np.where(pixels.per_pixel(alpha, image) < 0.5, -1, image), None
    return np.where(image < 0, image, image * pixels.per_pixel(alpha, image)), alpha


def _are_cut_outs(views: Sequence[View]) -> bool:
    alphas = [np.ones((1, 1)) if view.alpha is None else view.alpha for view in views]
    border = np.mean([np.mean(borders(alpha) < 0.5) for alpha in alphas])
    area = np.mean([np.mean(alpha < 0.5) for alpha in alphas])
    return bool(border > _CUT_OUT_BORDER and area > _CUT_OUT_AREA)


def _read_view(
    shot: Shot, path: Path, mask: Path | None, scale: float, colour: bool, transparent: str
) -> View:
    image, alpha = pixels.read_photo(path, colour)
    height, width = image.shape[:2]
    if mask:
        kept = pixels.read_mask(mask)
        if kept.shape != (height, width):
            raise DataError(
                f"the mask {mask} has {kept.shape[1]}x{kept.shape[0]} pixels, but its photograph "
                f"{path} has {width}x{height}"
            )
        alpha = kept if alpha is None else kept * alpha
    image, alpha = _apply(image, alpha, transparent)
    camera = scaled(shot.camera_for(path, width, height), scale)
    layers = np.dstack([image] if alpha is None else [image, alpha])
    layers = undistort(pixels.resized(layers, camera.width, camera.height), camera, shot.lens)
    image = layers[..., :3] if colour else layers[..., 0]
    if alpha is not None:
        alpha = np.where(layers[..., -1] < 0, 1, layers[..., -1])
    return assembled(shot.name, camera, image, alpha)
