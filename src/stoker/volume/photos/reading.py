"""Reading a calibrated set of photographs as views."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stoker.choices import parse_choice
from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.prefetch.pool import Pool, usable_cores
from stoker.volume.arguments import parse_positive
from stoker.volume.photos import pixels
from stoker.volume.photos.calibration import read_shots
from stoker.volume.photos.calibration.shots import Shot, find_mask, find_photo, require_one_each
from stoker.volume.photos.cameras import scaled
from stoker.volume.photos.lenses import undistort
from stoker.volume.photos.views import View, assembled, borders, with_transparency

# Cut-outs are transparent over more than these shares of their borders, and of their pixels.
_CUT_OUT_BORDER, _CUT_OUT_AREA = 0.6, 0.25


class _Photo(NamedTuple):
    """A photograph as it is stored, and its opacities, with its mask's, unless it is opaque."""

    path: Path
    image: Array
    alpha: Array | None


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
    parse_choice(transparent, ("unknown", "empty", "auto"), "transparent")
    shots = read_shots(Path(path))
    photos = [find_photo(shot, images) for shot in shots]
    mask_files = [find_mask(shot, photo, masks) for shot, photo in zip(shots, photos, strict=True)]
    require_one_each(shots, photos)
    if masks is not None:  # The frames of a transforms.json may well share one.
        require_one_each(shots, mask_files)
    # For "auto": the transparent shares of each photograph that is not opaque, by its place.
    shares: dict[int, Array] = {}

    def read(place: int, meaning: str) -> View:
        photo = _read_photo(photos[place], mask_files[place], colour)
        if meaning == "auto" and photo.alpha is not None:
            shares[place] = _transparent_shares(photo.alpha)
            meaning = _evident_meaning(shares[place])
        return _as_view(shots[place], photo, scale, meaning)

    def read_all(places: Sequence[int], meaning: str) -> dict[int, View]:
        readers = [functools.partial(read, place, meaning) for place in places]
        with contextlib.closing(Pool(usable_cores())) as pool:
            return dict(zip(places, pool.ordered(readers, ahead=pool.threads), strict=True))

    views = read_all(range(len(shots)), transparent)
    if shares:  # Each went by its own look, so only those unlike the whole set are read again.
        places = sorted(shares)
        meaning = _evident_meaning(np.sum([shares[x] for x in places], axis=0) / len(shots))
        views |= read_all([x for x in places if _evident_meaning(shares[x]) != meaning], meaning)
    return list(views.values())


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
        listed = _read_photo(find_photo(shot, images), shot.mask, colour)
        return _as_view(shot, listed, scale, "unknown")
    if shot.size is None:
        # Only the listed photograph can tell for which size the camera was calibrated.
        height, width = pixels.read_photo(find_photo(shot, images), colour=False)[0].shape
        shot = dataclasses.replace(shot, size=(width, height))
    return _as_view(shot, _read_photo(photo, None, colour), scale, "unknown")


def place_of(name: str, names: Sequence[str], source: Path) -> int:
    """Which of `names` is meant by one, or by its file's name, with or without the extension."""
    for spellings in names, [Path(n).name for n in names], [Path(n).stem for n in names]:
        if name in spellings and (spellings is names or spellings.count(name) == 1):
            return spellings.index(name)
    raise ConfigError(f"{source} has no view {name}; its first is called {names[0]}")


def _read_photo(path: Path, mask: Path | None, colour: bool) -> _Photo:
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
    return _Photo(path, image, alpha)


def _as_view(shot: Shot, photo: _Photo, scale: float, transparent: str) -> View:
    image, alpha = with_transparency(photo.image, photo.alpha, transparent)
    height, width = image.shape[:2]
    camera = scaled(shot.camera_for(photo.path, width, height), scale)
    layers = np.dstack([image] if alpha is None else [image, alpha])
    layers = undistort(pixels.resized(layers, camera.width, camera.height), camera, shot.lens)
    image = layers[..., :3] if image.ndim == 3 else layers[..., 0]
    if alpha is not None:
        alpha = np.where(layers[..., -1] < 0, 1, layers[..., -1])
    return assembled(shot.name, camera, image, alpha)


def _transparent_shares(alpha: Array) -> Array:
    """Of the border, and of all pixels."""
    return np.array([np.mean(borders(alpha) < 0.5), np.mean(alpha < 0.5)])


def _evident_meaning(shares: Array) -> str:
    return "empty" if (shares > (_CUT_OUT_BORDER, _CUT_OUT_AREA)).all() else "unknown"
