"""What users give a network: arrays in the model's own units, or photographs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.textures.arguments import parse_floats
from stoker.textures.network.graph import require
from stoker.textures.tensors.pictures import pixels_of

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Normalisation(NamedTuple):
    """How a model was trained to see a photograph: as (pixels / 255 - mean) / std, by channel."""

    mean: Array
    std: Array

    def apply(self, pixels: Array) -> Array:
        """Bytes of (height, width, channels) as the model's (channels, height, width)."""
        return np.asarray((pixels / np.float32(255) - self.mean) / self.std).transpose(2, 0, 1)


def parse_normalisation(mean: Any, std: Any, shape: tuple[int, ...]) -> Normalisation | None:
    if mean is None and std is None:
        return None
    require(mean is not None and std is not None, "give both mean and std, or neither")
    require(
        len(shape) == 3 and shape[0] in _MODES and all(shape),
        "mean and std are for photographs, and need a model whose input has 1, 3 or 4 channels "
        f"and a fixed size, not {_spelt(shape)}",
    )
    vectors = parse_floats(mean, "mean").ravel(), parse_floats(std, "std").ravel()
    require(
        all(len(x) in (1, shape[0]) for x in vectors) and vectors[1].min() > 0,
        f"mean and std must each be one number or {shape[0]}, and std must be positive",
    )
    return Normalisation(*(np.resize(x, shape[0]) for x in vectors))


def as_input(image: Any, shape: tuple[int, ...], normalisation: Normalisation | None) -> Array:
    """Float32 values of `shape`, in which a 0 stands for any length."""
    is_photo = isinstance(image, str | os.PathLike | Image.Image)
    is_bytes = str(getattr(image, "dtype", "")).endswith("uint8")  # PyTorch has its own dtypes.
    if normalisation and (is_photo or is_bytes):
        return _from_photo(image, shape, normalisation)
    require(not is_photo, "to take photographs, a network needs the mean= and std= of its training")
    values = parse_floats(image, "an image")
    if values.ndim != len(shape) or any(
        a not in (0, b) for a, b in zip(shape, values.shape, strict=True)
    ):
        raise ConfigError(
            f"the network takes {_spelt(shape)} without a batch axis, not {values.shape}; "
            "a photograph is uint8 (height, width, channels)"
            + ("" if normalisation else ", and needs mean= and std=")
        )
    return values


def listed(images: Any) -> Iterable[Any]:
    """The calibration images: those given, or the photographs in a folder and below it."""
    if isinstance(images, str | os.PathLike):
        require(Path(images).is_dir(), f"calibrate must be images or their folder, not {images}")
        known = Image.registered_extensions()
        formats = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
        found = sorted(Path(images).rglob("[!.]*"))
        return [x for x in found if known.get(x.suffix.lower()) in formats and x.is_file()]
    if not isinstance(images, Iterable):
        raise ConfigError(f"calibrate must be several images, not {type(images).__name__}")
    return images


def _spelt(shape: tuple[int, ...]) -> str:
    return f"({', '.join(str(length or 'any') for length in shape)})"


def _from_photo(photo: Any, shape: tuple[int, ...], normalisation: Normalisation) -> Array:
    """The photograph's centre, upright and resized."""
    if isinstance(photo, str | os.PathLike):
        try:
            with Image.open(photo) as opened:
                photo = pixels_of(ImageOps.exif_transpose(opened))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as cause:
            raise DataError(f"{photo} cannot be read as an image: {cause}") from cause
    elif isinstance(photo, Image.Image):
        photo = ImageOps.exif_transpose(photo)
    channels, height, width = shape
    image = Image.fromarray(pixels_of(photo)).convert(_MODES[channels])
    pixels = np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))
    return normalisation.apply(np.atleast_3d(pixels))
