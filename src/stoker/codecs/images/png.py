"""PNG: inflated by libdeflate, and unfiltered by a kernel, in half the time that libpng takes."""

import contextlib
import io
import struct
import zlib
from typing import IO, NamedTuple

import numpy as np
from PIL import PngImagePlugin

from stoker.codecs.images import orientation
from stoker.codecs.images.encoding import Announce, Encoding, check_pixel_limit
from stoker.codecs.images.pillow import BYTES_PER_PIXEL, decode_with_pillow
from stoker.codecs.images.png_filters import SPARE_BYTES, unfilter
from stoker.codecs.images.raster import CHANNELS, Raster
from stoker.errors import DataError
from stoker.fields import Array

# With the start of the header's chunk, which comes first.
SIGNATURE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"

_HEADER, _HEADER_END = struct.Struct(">IIBBBBBI"), 33
# A chunk is its length and its kind, its content, and a CRC.
_CHUNK_START, _CRC_BYTES = struct.Struct(">I4s"), 4
_CONTENT = slice(_CHUNK_START.size, -_CRC_BYTES)
_END = b"\0\0\0\0IEND\xaeB`\x82"
_COLOURS = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_ORIENTING_TEXTS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")


class _Header(NamedTuple):
    """The IHDR chunk."""

    width: int
    height: int
    bits: int
    colour_type: int
    compression: int
    filtering: int
    interlacing: int
    crc: int


class _PngChunks(NamedTuple):
    """Those that matter, each whole. All other metadata is skipped, and so can do no harm."""

    palette: list[bytes]
    data: list[bytes]
    orienting: list[bytes]


def decode_png(stream: IO[bytes], encoding: Encoding, announce: Announce) -> Array:
    """(height, width, channels). Pillow gets the rare kinds, and says what is wrong with a file."""
    start = stream.read(_HEADER_END)
    if len(start) < _HEADER_END or not _is_sound(start[8:]):
        raise DataError("the image is damaged: its header is truncated or corrupt")
    header = _Header(*_HEADER.unpack_from(start, len(SIGNATURE)))
    check_pixel_limit(header.height, header.width)
    count = header.height * header.width
    announce(count, count * BYTES_PER_PIXEL * (2 if header.bits == 16 else 1))
    chunks = _read_chunks(stream)
    if raster := _read_raster(start, header, chunks):
        pixels = raster.in_mode(encoding)
    else:
        bare = io.BytesIO(b"".join([start, *chunks.palette, *chunks.data]))
        pixels = decode_with_pillow(bare, encoding, lambda *_: None)
    return orientation.upright(pixels, _turn(chunks.orienting) if encoding.upright else 0)


def _read_chunks(stream: IO[bytes]) -> _PngChunks:
    chunks, at, size = _PngChunks([], [], []), _HEADER_END, stream.seek(0, io.SEEK_END)
    while at + _CHUNK_START.size <= size:
        stream.seek(at)
        length, kind = _CHUNK_START.unpack(stream.read(_CHUNK_START.size))
        if kind == b"IEND" or not kind.isalpha():
            break
        end = min(at + _CHUNK_START.size + length + _CRC_BYTES, size)
        orients = kind == b"eXIf" or (
            kind in _TEXTS and stream.read(32).startswith(_ORIENTING_TEXTS)
        )
        if orients or kind in (b"PLTE", b"IDAT"):
            stream.seek(at)
            found = chunks.orienting if orients else chunks[kind == b"IDAT"]
            found.append(stream.read(end - at))
        at = end
    return chunks


def _is_sound(chunk: bytes) -> bool:
    return zlib.crc32(chunk[4:-_CRC_BYTES]) == int.from_bytes(chunk[-_CRC_BYTES:])


def _read_raster(start: bytes, header: _Header, chunks: _PngChunks) -> Raster | None:
    """None for fewer than 8 bits, for 8 that are interlaced, and for damage."""
    import imagecodecs  # Not at the top, where it would slow down `import stoker`.

    colours, palette = _COLOURS.get(header.colour_type), b""
    if colours == "P":
        if not (header.bits == 8 and chunks.palette and _is_sound(chunks.palette[0])):
            return None
        palette = chunks.palette[0][_CONTENT]
    is_known = header.bits in (8, 16) and not (header.compression or header.filtering)
    if not (colours and is_known and header.height and header.width) or len(palette) % 3:
        return None
    if header.interlacing and header.bits == 8:
        return None
    try:
        if header.interlacing:  # Pillow would drop the low bytes of colours.
            values = imagecodecs.png_decode(b"".join([start, *chunks.data, _END]))
            return Raster(np.atleast_3d(values), colours, header.bits)
        step = CHANNELS[colours] * header.bits // 8
        size = header.height * (1 + header.width * step)
        filtered = np.empty(size + SPARE_BYTES, np.uint8)
        deflated = b"".join(memoryview(chunk)[_CONTENT] for chunk in chunks.data)
        if len(imagecodecs.deflate_decode(deflated, out=filtered[:size].data)) != size:
            return None
    except RuntimeError:  # The base of imagecodecs' errors.
        return None
    if (rows := unfilter(filtered, header.height, header.width, step)) is None:
        return None
    return Raster(rows.view(f">u{header.bits // 8}"), colours, header.bits, palette)


def _turn(chunks: list[bytes]) -> int:
    if not chunks:
        return 0
    reader = PngImagePlugin.PngStream(io.BytesIO())
    for chunk in chunks:
        if not _is_sound(chunk):
            raise DataError(
                "the image is damaged: the metadata that says which way is up fails its checksum"
            )
        reader.fp = io.BytesIO(chunk[_CONTENT])
        with contextlib.suppress(Exception):  # Pillow reports damage with errors of many kinds.
            reader.call(chunk[4:8], 0, len(chunk[_CONTENT]))
    return orientation.turn_in(reader.im_info)
