"""One whole image at a time, from Python."""

import io
from typing import IO

from stoker.codecs.images import jpeg, png
from stoker.codecs.images.encoding import Announce, Encoding
from stoker.codecs.images.pillow import decode_rare_jpeg, decode_with_pillow
from stoker.errors import DataError
from stoker.fields import Array

# The slower routes that images take, as messages name them.
NOT_JPEG = "images that are not JPEG are decoded whole, through Python"
RARE_JPEG = "JPEGs of a rare kind, such as CMYK, are decoded by Pillow"

# Either byte order, classic or BigTIFF.
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def decode_image(
    stream: IO[bytes],
    encoding: Encoding,
    announce: Announce = lambda *_: None,
    slow_routes: set[str] | None = None,
) -> Array:
    """(height, width, channels) in any order in memory, or a `DataError` that gives the cause.

    If the image is one that kernels cannot take, its route is added to `slow_routes`.
    """
    start, size = stream.read(len(png.SIGNATURE)), stream.seek(0, io.SEEK_END)
    if not size:
        raise DataError("it is empty")
    stream.seek(0)
    route: str | None = NOT_JPEG
    if start.startswith(jpeg.SIGNATURE) and size <= jpeg.LARGEST_FILE:
        data, route = stream.read(), None
        if (pixels := jpeg.decode_whole(data, encoding, announce)) is None:
            pixels, route = decode_rare_jpeg(data, encoding, announce), RARE_JPEG
    elif start == png.SIGNATURE:
        pixels = png.decode_png(stream, encoding, announce)
    elif start.startswith(_TIFF_SIGNATURES):
        from stoker.codecs.images.tiff import decode_tiff  # tifffile is slow to import.

        pixels = decode_tiff(stream, encoding, announce)
    else:
        pixels = decode_with_pillow(stream, encoding, announce)
        route = RARE_JPEG if start.startswith(jpeg.SIGNATURE) else NOT_JPEG
    encoding.check(pixels)
    if route and slow_routes is not None:
        slow_routes.add(route)
    return pixels
