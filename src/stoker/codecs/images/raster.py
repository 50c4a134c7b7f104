"""An image's values as they are stored, and what each mode makes of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from stoker.codecs.images.encoding import Encoding, describe_channels
from stoker.errors import DataError, warn
from stoker.fields import Array

USE_STORED = 'mode="STORED" keeps every page, band and level'
# By Pillow's name for what channels mean, how many there are. A small "a" is premultiplied alpha.
CHANNELS = {"L": 1, "LA": 2, "P": 1, "RGB": 3, "RGBA": 4, "RGBa": 4, "CMYK": 4}

# Conversions make several copies of what they are given, so they get so many pixels at a time.
_STRIP_PIXELS = 1 << 20
# Values within this share of their range leave at most 64 of the 256 levels.
_NARROW_RANGE = 1 / 4


class Raster(NamedTuple):
    """Decoded (height, width, channels), with what it takes to make colours of them."""

    values: Array
    colours: str  # A key of CHANNELS.
    bits: int  # That each value uses.
    palette: bytes = b""  # Red, green and blue for each index.
    white_is_zero: bool = False

    def in_mode(self, encoding: Encoding) -> Array:
        values = self.values
        if encoding.mode == "STORED":
            return values.astype(values.dtype.newbyteorder("="), copy=False)
        if encoding.mode == "MASK":
            return _as_mask(values)
        if values.dtype.kind not in "bu" or self.bits > 16:
            raise DataError(
                f"its pixels are {values.dtype.name}, and signed or 32-bit integers and floats "
                f"have no range to scale from; {USE_STORED}"
            )
        is_plain = self.bits == 8 and not self.white_is_zero
        if is_plain and self.colours == pillow_mode(encoding):
            return values
        if self.bits > 8 and self.colours != "P":
            self._warn_of_lost_levels()
        return convert(values.shape[:2], self._strip, encoding)

    def _strip(self, top: int, bottom: int) -> Image.Image:
        values, largest = self.values[top:bottom], (1 << self.bits) - 1
        if self.colours == "P":
            colours = np.frombuffer(self.palette.ljust(3 << self.bits, b"\0"), np.uint8)
            return Image.fromarray(colours.reshape(-1, 3).take(values[..., 0], axis=0))
        if self.bits > 8 and self.colours != "L":  # The high byte, as in Pillow.
            values = values >> (self.bits - 8)
        elif self.bits != 8:
            values = (values * np.uint32(255) + largest // 2) // largest
        values = np.ascontiguousarray(values, np.uint8)
        values = 255 - values if self.white_is_zero else values
        size = (values.shape[1], len(values))
        if self.colours == "RGBa":
            return Image.frombytes("RGBA", size, values.data, "raw", "RGBa")
        return Image.frombytes(self.colours, size, values.data)

    def _warn_of_lost_levels(self) -> None:
        values = self.values[..., :-1] if self.colours[-1] in "Aa" else self.values
        lowest, highest = int(values.min()), int(values.max())
        # An image of one value loses something only if that value is dark.
        is_narrow = (highest - lowest or highest) < _NARROW_RANGE * (1 << self.bits)
        if is_narrow and (values % 257).any():  # Multiples of 257 were made from 8 bits.
            warn(
                f"an image of {self.bits} bits uses less than a quarter of their range, so that "
                f"few of its levels are left in 8 bits; {USE_STORED}"
            )


def pillow_mode(encoding: Encoding) -> str:
    return "RGB" if encoding.mode == "RGB" else "L"


def convert(
    size: tuple[int, ...], strip: Callable[[int, int], Image.Image], encoding: Encoding
) -> Array:
    """An image of that height and width as "RGB" or "GRAY". `strip` gives a range of its rows."""
    (height, width), mode = size, pillow_mode(encoding)
    pixels = np.empty((height, width, encoding.channels), np.uint8)
    step = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, step):
        rows = strip(top, min(top + step, height))
        pixels[top : top + step] = np.atleast_3d(rows if rows.mode == mode else rows.convert(mode))  # type: ignore[call-overload]
    return pixels


def _as_mask(values: Array) -> Array:
    kind = describe_channels(values.shape[-1], values.dtype)
    if values.shape[-1] != 1 or values.dtype.kind not in "biu":
        raise DataError(f"a mask needs one channel of integers, and it has {kind}; {USE_STORED}")
    if values.dtype != np.uint8 and not 0 <= values.min() <= values.max() <= 255:
        raise DataError(
            f"a mask needs values from 0 to 255, and it has {values.min()} to {values.max()}; "
            + USE_STORED
        )
    return values.astype(np.uint8, copy=False)
