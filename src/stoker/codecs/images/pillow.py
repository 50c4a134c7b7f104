"""WebP, BMP and the rare kinds of other formats, decoded by Pillow, which releases the GIL."""

import io
import re
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from stoker.codecs.images import orientation
from stoker.codecs.images.encoding import MAX_PIXELS, Announce, Encoding, check_pixel_limit
from stoker.codecs.images.raster import Raster, convert
from stoker.errors import DataError, StokerWarning
from stoker.fields import Array

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
# At the peak. The WebP decoder holds several copies of its own.
BYTES_PER_PIXEL, _WEBP_BYTES_PER_PIXEL = 10, 20

_SEGMENT = re.compile(rb"\xff([\xc0-\xfe])(..)", re.DOTALL)
_START_OF_SCAN, _APP0, _APP1, _ADOBE = 0xDA, 0xE0, 0xE1, 0xEE
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
# A JFIF or Adobe segment says what the channels are, unless it is shorter than this.
_LEAST_COLOUR_SEGMENT = 12


def decode_with_pillow(stream: IO[bytes], encoding: Encoding, announce: Announce) -> Array:
    """(height, width, channels). Any error of Pillow's becomes a `DataError`."""
    try:
        with Image.open(stream, formats=_FORMATS) as image:
            check_pixel_limit(image.height, image.width)
            count = image.height * image.width
            each = _WEBP_BYTES_PER_PIXEL if image.format == "WEBP" else BYTES_PER_PIXEL
            announce(count, count * each)
            if image.format != "TIFF":
                pixels = _pixels(image, encoding)
                return orientation.upright(
                    pixels, encoding.upright and orientation.turn_in(image.info)
                )
            # Pillow turns a TIFF upright unasked.
            turn = orientation.turn_for(image.getexif().get(ExifTags.Base.Orientation))
            return orientation.as_stored(_pixels(image, encoding), 0 if encoding.upright else turn)
    except (DataError, StokerWarning):
        raise
    except UnidentifiedImageError:
        raise DataError("it is not a JPEG, PNG, WebP, BMP or TIFF image") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise DataError(f"the image is past the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow reports damage with errors of many kinds.
        raise DataError(f"the image is damaged: {error}") from error


def decode_rare_jpeg(data: bytes, encoding: Encoding, announce: Announce) -> Array:
    """Pillow gets the file without its metadata, which it would refuse if that were odd."""
    pieces, metadata, at = [data[:2]], dict[str, Any](), 2
    while (found := _SEGMENT.search(data, at)) and (kind := found[1][0]) != _START_OF_SCAN:
        at = found.end() + max(int.from_bytes(found[2]) - 2, 0)
        content = data[found.end() : at]
        if kind == _APP1 and content.startswith(_EXIF):  # It may go on in further segments.
            metadata["exif"] = metadata.get("exif", _EXIF) + content.removeprefix(_EXIF)
        elif kind == _APP1 and content.startswith(_XMP):
            metadata["xmp"] = content.removeprefix(_XMP)
        elif kind < _APP0 or (kind in (_APP0, _ADOBE) and len(content) >= _LEAST_COLOUR_SEGMENT):
            pieces.append(data[found.start() : at])
    bare = b"".join([*pieces, memoryview(data)[found.start() if found else at :]])
    pixels = decode_with_pillow(io.BytesIO(bare), encoding, announce)
    return orientation.upright(pixels, encoding.upright and orientation.turn_in(metadata))


def _pixels(image: Image.Image, encoding: Encoding) -> Array:
    image.load()
    if encoding.mode in ("STORED", "MASK") or image.mode[0] in "IF":
        values = np.atleast_3d(np.asarray(image))
        values = values != 0 if image.mode == "1" else values  # Pillow's True is the byte 255.
        return Raster(values, "L", 8 * values.itemsize).in_mode(encoding)
    image.info.pop("transparency", None)

    def strip(top: int, bottom: int) -> Image.Image:
        return image if bottom - top == image.height else image.crop((0, top, image.width, bottom))

    return convert((image.height, image.width), strip, encoding)
