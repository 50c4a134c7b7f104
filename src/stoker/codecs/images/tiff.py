"""TIFF, through tifffile: any depth and sample type, in any number of bands and pages."""

import contextlib
import itertools
import math
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from stoker.codecs.images import orientation
from stoker.codecs.images.encoding import Announce, Encoding, check_pixel_limit
from stoker.codecs.images.pillow import BYTES_PER_PIXEL, decode_with_pillow
from stoker.codecs.images.raster import CHANNELS, USE_STORED, Raster
from stoker.errors import DataError, StokerWarning, warn
from stoker.fields import Array
from stoker.units import format_bytes

MOST_PAGES, MOST_BYTES = 10_000, 2 * 10**9

_COLOURS = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.MASK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "RGB",  # As JPEG's decoder gives it.
}
_ORIENTATION, _XMP = 274, 700
_MISSING_PAGES = "a TIFF tells of further pages that are missing or corrupt; those before are read"
# Without these, tifffile would follow what vendors' metadata says, even to other files.
_PLAIN = dict.fromkeys(("is_ome", "is_mmstack", "is_ndtiff", "is_scanimage", "is_ndpi"), False)


def decode_tiff(stream: IO[bytes], encoding: Encoding, announce: Announce) -> Array:
    """(height, width, channels). As "STORED", the channels are each page's bands in turn."""
    try:
        with tifffile.TiffFile(stream, name="image", **_PLAIN) as file:  # type: ignore[arg-type]
            pages = _pages(file)
            first, stack = pages[0], _stack_behind(file, pages)
            count = stack.size // first.size if stack else len(pages)
            if encoding.mode != "STORED" and count > 1:
                warn(f"a TIFF has several pages, of which only the first is read; {USE_STORED}")
                pages, stack, count = [first], None, 1
            _check_size(first, count)
            if not (reason := _why_pillow(first, encoding)):
                area = first.imagelength * first.imagewidth
                announce(area, 3 * count * first.nbytes + area * BYTES_PER_PIXEL)
                pixels = _raster(first, _values(pages, stack), encoding).in_mode(encoding)
                return orientation.upright(pixels, _turn(first) if encoding.upright else 0)
    except (DataError, StokerWarning):
        raise
    except Exception as error:  # tifffile and its codecs report damage with errors of many kinds.
        raise DataError(f"the image is damaged: {error}") from error
    if count == 1:
        stream.seek(0)
        with contextlib.suppress(DataError):
            return decode_with_pillow(stream, encoding, announce)
    raise DataError(f"it is a TIFF with {reason}, which cannot be decoded")


def _pages(file: tifffile.TiffFile) -> list[Any]:
    """Those like the first. Thumbnails, overviews and masks of transparency do not count."""
    every = [page.aspage() for page in itertools.islice(file.pages, MOST_PAGES + 1)]
    if not every:
        raise DataError("the image is damaged: it is truncated before its first page")
    if len(every) > MOST_PAGES:
        raise DataError(f"the image is past the limit of {MOST_PAGES:,} pages")
    # tifffile only logs a chain of pages that ends too early.
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        warn(_MISSING_PAGES)
    pages = [x for x in every if not (x.is_reduced or x.is_mask)] or every[:1]
    alike = [x for x in pages if (x.shaped, x.dtype) == (pages[0].shaped, pages[0].dtype)]
    if len(alike) < len(pages):
        warn("a TIFF has pages of another size or type than its first, which are left out")
    return alike


def _stack_behind(file: tifffile.TiffFile, pages: list[Any]) -> Any:
    """ImageJ and others may describe one page, and put the rest behind it. If so, their series."""
    stack, described = None, 1
    if len(pages) == 1:
        with contextlib.suppress(Exception):  # A description that makes no sense is ignored.
            described = int((file.imagej_metadata or {}).get("images", 1))
            if (file.is_imagej or file.is_shaped or file.is_stk) and file.series[0].is_truncated:
                stack = file.series[0]
    if described > 1 and stack is None:
        warn(_MISSING_PAGES)
    return stack


def _check_size(page: Any, count: int) -> None:
    check_pixel_limit(page.imagelength, page.imagewidth)
    if not (page.imagelength and page.imagewidth):
        raise DataError("the image is damaged: it has no pixels")
    # A tile may be larger than its image.
    values = max(count * math.prod(page.shaped), math.prod(page.chunks))
    if (nbytes := values * (page.dtype.itemsize if page.dtype else 1)) > MOST_BYTES:
        raise DataError(
            f"the image decodes to {format_bytes(nbytes)}; the limit is {format_bytes(MOST_BYTES)}"
        )


def _why_pillow(page: Any, encoding: Encoding) -> str | None:
    """What tifffile cannot decode in this page, or cannot give colours for."""
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        return f"the compression {_name(page.compression)}"
    if page.dtype is None:
        return f"samples of {page.bitspersample} bits"
    needs_colours = encoding.mode in ("RGB", "GRAY")
    # JPEG's decoder makes RGB of them only if it gets the three together, and nothing else.
    are_together = page.planarconfig == PLANARCONFIG.CONTIG and not page.extrasamples
    is_converted = page.compression == COMPRESSION.JPEG and are_together
    if page.photometric == PHOTOMETRIC.YCBCR and not is_converted:
        return "YCbCr colours" if needs_colours or page.is_subsampled else None
    if needs_colours and page.photometric not in _COLOURS:
        return f"{_name(page.photometric)} colours"
    return None


def _values(pages: list[Any], stack: Any) -> Array:
    for page in pages:
        ends = np.add(page.dataoffsets, page.databytecounts)
        # Writers overstate the last strip of plain values, and tifffile notices if those lack.
        if page.compression != COMPRESSION.NONE and ends.max() > page.parent.filehandle.size:
            raise DataError("the image is damaged: it is truncated")
    planes, depth, height, width, bands = pages[0].shaped
    arrays = [x.asarray(maxworkers=1) for x in ([stack] if stack else pages)]
    values = np.stack(arrays) if len(arrays) > 1 else arrays[0]
    by_page = values.reshape(-1, planes, depth, height, width, bands)
    interleaved: Array = by_page.transpose(3, 4, 0, 2, 1, 5).reshape(height, width, -1)
    return interleaved


def _raster(page: Any, values: Array, encoding: Encoding) -> Raster:
    colours = _COLOURS.get(page.photometric, "L")
    # Packed colours, such as RGB565, have a tuple, and come scaled to their dtype.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * values.itemsize
    if encoding.mode not in ("RGB", "GRAY"):
        return Raster(values, colours, bits)
    count, used = values.shape[-1], CHANNELS[colours]
    alpha = next((x for x in page.extrasamples[:1] if x != EXTRASAMPLE.UNSPECIFIED), None)
    if count > used + bool(alpha):
        if used == 1:
            raise DataError(f"it has {count} bands or slices, which are not colours; {USE_STORED}")
        warn(f"a TIFF has bands beside its colours, which are left out; {USE_STORED}")
    if count < used:
        raise DataError(f"it has {count} bands, too few for {colours} colours; {USE_STORED}")
    if alpha == EXTRASAMPLE.ASSOCALPHA and count > used:
        if colours == "RGB":
            colours = "RGBa"
        elif page.photometric == PHOTOMETRIC.MINISBLACK:
            colours, values = "RGBa", values[..., [0, 0, 0, 1]]
    palette = _palette(page.colormap) if colours == "P" else b""
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    return Raster(values[..., : CHANNELS[colours]], colours, bits, palette, is_inverted)


def _palette(colormap: Array) -> bytes:
    """Its entries should have 16 bits. As in libtiff, those that all fit 8 are taken as such."""
    return (colormap.T >> (8 if colormap.max() > 255 else 0)).astype(np.uint8).tobytes()


def _turn(page: Any) -> int:
    if _ORIENTATION in page.tags:
        return orientation.turn_for(page.tags.valueof(_ORIENTATION))
    return orientation.turn_in({"xmp": page.tags.valueof(_XMP)}) if _XMP in page.tags else 0


def _name(code: Any) -> str:
    return str(getattr(code, "name", code))
