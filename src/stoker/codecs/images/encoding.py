"""What a field of encoded images holds, and what it should become."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array, Field

# Pillow's own limit, above which it suspects a decompression bomb.
MAX_PIXELS = 89_478_485

# Hears, before an image is decoded whole, its pixels and the bytes that this takes. It may wait.
Announce: TypeAlias = Callable[[int, int], object]

MODES = ("RGB", "GRAY", "MASK", "STORED")


@dataclass(frozen=True)
class Encoding:
    """Says that a field's stored values are the bytes of image files, and how to decode them."""

    mode: str = "RGB"
    upright: bool = True
    # If set, a stored value is a row's number instead, and this reads that row's bytes.
    rows: Callable[[int], Array] | None = None
    # For "STORED": the type and channels that all images must have, once the first has told them.
    first: Field | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.mode, str) or self.mode not in MODES:
            raise ConfigError(f"mode must be one of {', '.join(MODES)}, not {self.mode!r}")

    @property
    def channels(self) -> int:
        return self.field.shape[0]

    @property
    def field(self) -> Field:
        if self.mode == "STORED":
            assert self.first
            return self.first
        return Field((3 if self.mode == "RGB" else 1, VARIES, VARIES), np.uint8)

    def like(self, channels: int, dtype: np.dtype[Any]) -> "Encoding":
        return replace(self, first=Field((channels, VARIES, VARIES), dtype))

    def check(self, pixels: Array) -> None:
        """Refuse (height, width, channels) of another kind than the first image's."""
        found = pixels.shape[-1], pixels.dtype
        if self.first and found != (first := (self.channels, self.first.dtype)):
            raise DataError(
                f"it has {describe_channels(*found)}, but the first image has "
                f'{describe_channels(*first)}; mode="STORED" needs them all alike'
            )


def describe_channels(channels: int, dtype: np.dtype[Any]) -> str:
    return f"{channels} channel{'s' * (channels != 1)} of {dtype.name}"


def check_pixel_limit(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(
            f"the image has {width} x {height} pixels; the limit is {MAX_PIXELS:,} in all"
        )
