"""Which way up an image is, as Pillow reads it from metadata, and turning it upright."""

from typing import Any

from PIL import ExifTags, Image

from stoker.fields import Array

# How to get from the upright image to the stored one: swap the axes, then reverse stored ones.
SWAPPED, Y_REVERSED, X_REVERSED = 1, 2, 4
# By EXIF orientation, from 1.
TURNS = (0, 4, 6, 2, 1, 3, 7, 5)


def turn_for(orientation: object) -> int:
    """A sum of SWAPPED, Y_REVERSED and X_REVERSED. What is no orientation gives 0."""
    return next((turn for k, turn in enumerate(TURNS, 1) if orientation == k), 0)


def turn_in(metadata: dict[Any, Any]) -> int:
    """The turn that the `info` of a Pillow image asks for, or 0 if it makes no sense."""
    carrier = Image.new("1", (1, 1))
    carrier.info = metadata
    try:
        return turn_for(carrier.getexif().get(ExifTags.Base.Orientation))
    except Exception:  # Pillow reports damage with errors of many kinds.
        return 0


def upright(stored: Array, turn: int) -> Array:
    """A view of (height, width, channels)."""
    stored = _reversed(stored, turn)
    return stored.swapaxes(0, 1) if turn & SWAPPED else stored


def as_stored(pixels: Array, turn: int) -> Array:
    """Undo `upright`."""
    return _reversed(pixels.swapaxes(0, 1) if turn & SWAPPED else pixels, turn)


def _reversed(pixels: Array, turn: int) -> Array:
    return pixels[:: -1 if turn & Y_REVERSED else 1, :: -1 if turn & X_REVERSED else 1]
