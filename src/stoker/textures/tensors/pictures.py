"""Images as pixels, and channels as greyscale images."""

import math
import os
from typing import Any

import numpy as np
from PIL import Image

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.textures.tensors import packing

_RULE_LEVEL = 128


def pixels_of(image: Any) -> Array:
    """An array or a Pillow image as uint8 (height, width, channels). Grey becomes RGB."""
    if isinstance(image, Image.Image):
        if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these.
            raise ConfigError(f"scale an image of mode {image.mode} to floats in [0, 1] first")
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = packing.as_levels(image, "the image")
    if pixels.ndim == 2:
        pixels = pixels[:, :, np.newaxis]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise ConfigError(f"an image must be (height, width, 1 to 4 channels), not {pixels.shape}")
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)) if pixels.shape[2] == 1 else pixels


def contact_sheet(tensor: Array) -> Array:
    """The channels in reading order on a near-square grid, with grey lines between them."""
    height, width, depth = tensor.shape
    columns = math.ceil(math.sqrt(depth))
    rows = math.ceil(depth / columns)
    cells = np.full((rows, height + 1, columns, width + 1), _RULE_LEVEL, np.uint8)
    for channel in range(depth):
        row, column = divmod(channel, columns)
        cells[row, :height, column, :width] = tensor[:, :, channel]
    return cells.reshape(rows * (height + 1), -1)[:-1, :-1]


def save(image: Image.Image, path: str | os.PathLike[str]) -> None:
    try:
        image.save(path)
    except (OSError, ValueError) as cause:
        raise ConfigError(f"cannot save {path}: {cause}") from cause
