"""Any supported format, decoded whole by Pillow, which releases the GIL while it works."""

from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from stoker.codecs.images.encoding import MAX_PIXELS, Announce, Encoding, check_pixel_limit
from stoker.errors import DataError, StokerWarning
from stoker.fields import Array

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_ORIENTATION = ExifTags.Base.Orientation
# Pillow turns a TIFF upright unasked. These undo that, by orientation.
_UNDONE = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}
_BAND_PIXELS = 1 << 20
# At the peak. The WebP decoder holds several copies of its own.
_BYTES_PER_PIXEL, _WEBP_BYTES_PER_PIXEL = 10, 20


def decode_with_pillow(stream: IO[bytes], encoding: Encoding, announce: Announce) -> Array:
    """uint8 (height, width, channels)."""
    try:
        with Image.open(stream, formats=_FORMATS) as image:
            check_pixel_limit(image.height, image.width)
            pixels = image.height * image.width
            each = _WEBP_BYTES_PER_PIXEL if image.format == "WEBP" else _BYTES_PER_PIXEL
            announce(pixels, pixels * each)
            return np.atleast_3d(_pixels(image, encoding))
    except (DataError, StokerWarning):
        raise
    except UnidentifiedImageError:
        raise DataError("it is not a JPEG, PNG, WebP, BMP or TIFF image") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise DataError(f"the image is past the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow reports damage with errors of many kinds.
        raise DataError(f"the image is damaged: {error}") from error


def _pixels(image: Image.Image, encoding: Encoding) -> Array:
    if encoding.upright:
        ImageOps.exif_transpose(image, in_place=True)
    elif image.format == "TIFF" and (turn := _UNDONE.get(image.getexif().get(_ORIENTATION, 1))):
        image = image.transpose(Image.Transpose[turn])
    if encoding.mode == "STORED":
        values = np.asarray(image)
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if encoding.mode == "MASK":
        return _stored_values(image)
    if image.mode in ("I", "F"):
        raise DataError("its pixels are signed, of 32 bits or floats, with no range to scale from")
    image.info.pop("transparency", None)
    # Band by band, because converting a whole image makes several copies of it.
    pixels = np.empty((image.height, image.width, encoding.channels), np.uint8)
    step = max(_BAND_PIXELS // image.width, 1)
    for top in range(0, image.height, step):
        box = (0, top, image.width, min(top + step, image.height))
        band = image if step >= image.height else image.crop(box)
        pixels[top : top + step] = np.atleast_3d(_converted(band, encoding))
    return pixels


def _converted(image: Image.Image, encoding: Encoding) -> Array:
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip.
        return (np.asarray(image, np.uint32) + 128) // 257
    mode = "RGB" if encoding.mode == "RGB" else "L"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _stored_values(image: Image.Image) -> Array:
    values = np.asarray(image)
    if values.ndim != 2 or values.dtype.kind == "f" or values.min() < 0 or values.max() > 255:
        raise DataError(f"a mask needs one channel of values from 0 to 255, and it is {image.mode}")
    return values.astype(np.uint8)
