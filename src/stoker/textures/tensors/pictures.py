"""Channels as greyscale image files."""

import math
import os

import numpy as np
from PIL import Image

from stoker.errors import ConfigError
from stoker.fields import Array

_RULE_LEVEL = 128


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


def save(plane: Array, path: str | os.PathLike[str]) -> None:
    try:
        Image.fromarray(plane).save(path)
    except (OSError, ValueError) as cause:
        raise ConfigError(f"cannot save {path}: {cause}") from cause
