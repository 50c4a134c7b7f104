"""One whole image at a time, from Python."""

import io
from typing import IO

from stoker.codecs.images import jpeg
from stoker.codecs.images.encoding import Announce, Encoding
from stoker.codecs.images.pillow import decode_with_pillow
from stoker.errors import DataError
from stoker.fields import Array

# The kinds of image that are left to Pillow, as messages name them.
NOT_JPEG = "images that are not JPEG"
RARE_JPEG = "JPEGs of a rare kind, such as CMYK,"


def decode_image(
    stream: IO[bytes],
    encoding: Encoding,
    announce: Announce = lambda *_: None,
    left_to_pillow: set[str] | None = None,
) -> Array:
    """uint8 (height, width, channels), or a `DataError` that gives the cause.

    If Pillow decodes the image, its kind is added to `left_to_pillow`.
    """
    start, size = stream.read(len(jpeg.SIGNATURE)), stream.seek(0, io.SEEK_END)
    if not size:
        raise DataError("it is empty")
    if start == jpeg.SIGNATURE and size <= jpeg.LARGEST_FILE:
        stream.seek(0)
        if (pixels := jpeg.decode_whole(stream.read(), encoding, announce)) is not None:
            encoding.check(pixels)
            return pixels
    stream.seek(0)
    pixels = decode_with_pillow(stream, encoding, announce)
    encoding.check(pixels)
    if left_to_pillow is not None:
        left_to_pillow.add(RARE_JPEG if start == jpeg.SIGNATURE else NOT_JPEG)
    return pixels
