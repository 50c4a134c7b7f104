"""What a field of encoded images holds, and what it should become."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array, Field

# Pillow's own limit, above which it suspects a decompression bomb.
MAX_PIXELS = 89_478_485

# Hears, before an image is decoded whole, its pixels and the bytes that this takes. It may wait.
Announce: TypeAlias = Callable[[int, int], object]

_CHANNELS = {"RGB": 3, "GRAY": 1, "MASK": 1}


@dataclass(frozen=True, eq=False)
class Encoding:
    """Says that a field's stored values are the bytes of image files, and how to decode them."""

    mode: str = "RGB"
    upright: bool = True
    # If set, a stored value is a row's number instead, and this reads that row's bytes.
    rows: Callable[[int], Array] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.mode, str) or self.mode not in _CHANNELS:
            raise ConfigError(f"mode must be one of {', '.join(_CHANNELS)}, not {self.mode!r}")

    @property
    def channels(self) -> int:
        return _CHANNELS[self.mode]

    @property
    def field(self) -> Field:
        return Field((self.channels, VARIES, VARIES), np.uint8)


def check_pixel_limit(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(
            f"the image has {width} x {height} pixels; the limit is {MAX_PIXELS:,} in all"
        )
