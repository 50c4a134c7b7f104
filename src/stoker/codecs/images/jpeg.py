"""Decodes a crop of a JPEG, upright and at reduced scale, inside kernels.

A kernel calls `open_jpeg`, then `set_crop` and `read_crop` if that gave DONE, and always
`close_jpeg`.
"""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image

from stoker.codecs.chunks.symbols import Unavailable
from stoker.codecs.images import exif, libjpeg
from stoker.codecs.images.encoding import MAX_PIXELS, Announce, Encoding
from stoker.codecs.images.libjpeg import DECOMPRESSOR, DECOMPRESSOR_BYTES, ERRORS, LIBRARY
from stoker.codecs.images.orientation import SWAPPED, X_REVERSED, Y_REVERSED
from stoker.errors import DataError, warn_once
from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    address_of,
    call,
    copy_bytes,
    member_address,
    pointer,
    record,
    stack_words,
)
from stoker.native.records import Record, struct

SIGNATURE = b"\xff\xd8\xff"
LARGEST_FILE = 1 << 28
LARGEST_REDUCTION = 8

# A file that is DECLINED is left to Pillow, which decodes it or says what is wrong with it.
DONE, DECLINED, DAMAGED = range(3)
DAMAGE = "the image is damaged: part of its data is missing or corrupt"

# Sizes and positions are those of the upright image, in pixels of the full scale.
_STATE = struct(
    "decoder",  # A _DECODER record, or 0 if there is nothing to close.
    "data",
    "size",
    "channels",
    "turn",  # From `exif.find_turn`.
    "height",
    "width",
    "coefficient_bytes",  # What the library holds of a progressive image.
    # The crop that is wanted. After `read_crop`, `top` and `left` are the corner of the pixel at
    # `pixels`, which may lie outside the image.
    "top",
    "bottom",
    "left",
    "right",
    "reduction",
    "pixels",
    "row_bytes",
    "memory",  # What `close_jpeg` frees.
)
# All that decoding one image needs: the state above, then room for the library's own two structs.
SESSION = np.dtype(
    [
        *_STATE.descr,
        ("decompressor", np.uint8, (DECOMPRESSOR.itemsize,)),
        ("errors", np.uint8, (ERRORS.itemsize,)),
    ]
)
SESSION_WORDS = SESSION.itemsize // 8

# A LIBRARY record, and the kernels of this module that other kernels call by address.
_DECODER = struct("library", "find_turn", "read_header", "read_rows", "turn")
_END_OF_IMAGE = 0xD9FF
_ROWS_AT_ONCE = 16
# Colour is interpolated from the neighbours, so a crop's left and right edges are not exact.
_MARGIN = 4


def decoder_address() -> int:
    """What `open_jpeg` needs, or 0, with one warning, if imagecodecs offers no native route."""
    decoder = _decoder()
    if isinstance(decoder, Record):
        return decoder.address
    warn_once(f"{decoder}, so JPEGs are decoded by Pillow, which is slower")
    return 0


def why_missing() -> str | None:
    """Why JPEGs have no native route in this process, or None if they have."""
    decoder = _decoder()
    return decoder if isinstance(decoder, str) else None


def asked_channels(encoding: Encoding) -> int:
    """The `channels` for `open_jpeg`."""
    return 0 if encoding.mode == "STORED" else encoding.channels


def decode_whole(data: bytes, encoding: Encoding, announce: Announce) -> Array | None:
    """uint8 (height, width, channels), or None for a file that is left to Pillow."""
    return _decode_whole(decoder_address(), data, encoding, announce)


@helper
def open_jpeg(at: int, decoder: int, data: int, size: int, channels: int, upright: int) -> int:
    """Start a session in the SESSION_WORDS at `at`, and find the image's `height` and `width`.

    With 0 for `channels`, the session gets those of the image.
    """
    session = record(at, SESSION)
    session.decoder, session.memory = 0, 0
    start = pointer(data, np.uint8)
    if not decoder or not 4 <= size <= LARGEST_FILE or start[0] != 0xFF or start[1] != 0xD8:
        return DECLINED
    steps = record(decoder, _DECODER)
    session.turn = call(steps.find_turn, (data, size)) if upright else 0
    if session.turn == exif.ODD:
        return DECLINED
    session.decoder, session.data, session.size, session.channels = decoder, data, size, channels
    return _guard(at, steps.read_header)


@helper
def set_crop(at: int, top: int, bottom: int, left: int, right: int, reduction: int) -> None:
    """Ask for at least this crop, smaller by `reduction`: 1, 2, 4 or 8."""
    session = record(at, SESSION)
    session.top, session.bottom, session.left, session.right = top, bottom, left, right
    session.reduction = reduction


@helper
def crop_bytes(at: int) -> int:
    """About the most that `read_crop` will take."""
    session = record(at, SESSION)
    pixels = (session.bottom - session.top) * (session.right - session.left) // session.reduction**2
    needed: int = session.coefficient_bytes + pixels * session.channels * (2 if session.turn else 1)
    return needed


@helper
def read_crop(at: int) -> int:
    return _guard(at, record(record(at, SESSION).decoder, _DECODER).read_rows)


@helper
def close_jpeg(at: int) -> None:
    session = record(at, SESSION)
    if session.decoder:
        call(_library(session).jpeg_destroy_decompress, (member_address(session, "decompressor"),))
        call("free", (session.memory,))


@helper
def _library(session: Any) -> Any:
    return record(record(session.decoder, _DECODER).library, LIBRARY)


@helper
def _guard(at: int, step: int) -> int:
    """Call the kernel `step`. If the library fails inside it, the outcome is DECLINED."""
    session = record(at, SESSION)
    errors = member_address(session, "errors")
    outcome: int = call(_library(session).guarded, (errors, step, at, DECLINED))
    return outcome


@Kernel
def _read_header(at: int) -> int:
    session = record(at, SESSION)
    info_at, errors_at = member_address(session, "decompressor"), member_address(session, "errors")
    info, errors = record(info_at, DECOMPRESSOR), record(errors_at, ERRORS)
    library = _library(session)
    info.err = call(library.jpeg_std_error, (errors_at,))
    errors.error_exit, errors.emit_message = library.on_error, library.on_message
    errors.losses, errors.lost_data = library.losses, 0
    call(library.jpeg_CreateDecompress, (info_at, libjpeg.VERSION, DECOMPRESSOR_BYTES))
    call(library.jpeg_mem_src, (info_at, session.data, session.size))
    call(library.jpeg_read_header, (info_at, 1))

    session.height, session.width = info.image_height, info.image_width
    if session.turn & SWAPPED:
        session.height, session.width = session.width, session.height
    # A progressive image is held whole, as coefficients, whatever the crop.
    held_whole = np.int32(call(library.jpeg_has_multiple_scans, (info_at,)))
    session.coefficient_bytes = (
        2 * info.num_components * session.height * session.width * held_whole
    )
    if session.height * session.width > MAX_PIXELS:
        return DECLINED
    if not session.channels:
        session.channels = 1 if info.num_components == 1 else 3
    if info.num_components != 1 and info.num_components != session.channels:
        return DECLINED

    # Rows below the crop are never read, so a file that was cut short would go unnoticed.
    scan, end = record(info.src, libjpeg.INPUT).next_input_byte, session.data + session.size
    marker = stack_words(1)
    marker[0] = _END_OF_IMAGE
    last = pointer(end - 2, np.uint8)
    ends = (last[0] == 0xFF and last[1] == 0xD9) or (
        scan < end and call("memmem", (scan, end - scan, address_of(marker), 2)) != 0
    )
    return DONE if ends else DECLINED


@helper
def _stored_range(first: int, end: int, length: Any, is_reversed: int) -> tuple[int, int]:
    return (length - end, length - first) if is_reversed else (first, end)


@Kernel
def _read_rows(at: int) -> int:
    session = record(at, SESSION)
    info_at = member_address(session, "decompressor")
    errors = record(member_address(session, "errors"), ERRORS)
    library, info = _library(session), record(info_at, DECOMPRESSOR)
    turn, reduction, channels = session.turn, session.reduction, session.channels
    height, width = np.int64(info.image_height), np.int64(info.image_width)
    top, bottom, left, right = session.top, session.bottom, session.left, session.right
    if turn & SWAPPED:
        top, bottom, left, right = left, right, top, bottom
    top, bottom = _stored_range(top, bottom, height, turn & Y_REVERSED)
    left, right = _stored_range(left, right, width, turn & X_REVERSED)
    top, bottom = top // reduction, -(-bottom // reduction)
    full_width = -(-width // reduction)
    left = max(left // reduction - _MARGIN, 0)
    right = min(-(-right // reduction) + _MARGIN, full_width)

    info.out_color_space = libjpeg.GRAY if channels == 1 else libjpeg.RGB
    info.scale_num, info.scale_denom = 1, reduction
    call(library.jpeg_start_decompress, (info_at,))
    if info.output_width != full_width:
        return DECLINED
    # The library may widen the crop to the left, and writes back what it chose.
    crop_left, crop_width = stack_words(1), stack_words(1)
    crop_left[0], crop_width[0] = left, right - left
    call(library.jpeg_crop_scanline, (info_at, address_of(crop_left), address_of(crop_width)))
    left, row_pixels, rows = crop_left[0], np.int64(info.output_width), bottom - top

    row_bytes = row_pixels * channels
    session.memory = call("malloc", (rows * row_bytes * (2 if turn else 1),))
    if not session.memory:
        return DECLINED
    if top:
        call(library.jpeg_skip_scanlines, (info_at, top))
    lines, done = stack_words(_ROWS_AT_ONCE), 0
    while done < rows:
        for k in range(_ROWS_AT_ONCE):
            lines[k] = session.memory + (done + k) * row_bytes
        wanted = min(rows - done, _ROWS_AT_ONCE)
        got = np.int32(call(library.jpeg_read_scanlines, (info_at, address_of(lines), wanted)))
        if not got or errors.lost_data:
            return DAMAGED
        done += int(got)

    top, _ = _stored_range(top * reduction, bottom * reduction, height, turn & Y_REVERSED)
    right = (left + row_pixels) * reduction
    left, _ = _stored_range(left * reduction, right, width, turn & X_REVERSED)
    session.top, session.left = (left, top) if turn & SWAPPED else (top, left)
    session.pixels, session.row_bytes = session.memory, row_bytes
    if turn:
        call(record(session.decoder, _DECODER).turn, (at, rows, row_pixels))
    return DONE


@Kernel
def _turn_upright(at: int, rows: int, row_pixels: int) -> None:
    session = record(at, SESSION)
    channels, source, target = session.channels, session.pixels, session.pixels
    down, across = session.row_bytes, channels
    target += rows * down
    if session.turn & Y_REVERSED:
        source, down = source + (rows - 1) * down, -down
    if session.turn & X_REVERSED:
        source, across = source + (row_pixels - 1) * across, -across
    if session.turn & SWAPPED:
        rows, row_pixels, down, across = row_pixels, rows, across, down
    session.pixels, session.row_bytes = target, row_pixels * channels
    for row in range(rows):
        for x in range(row_pixels):
            if channels == 3:
                copy_bytes(target, source + row * down + x * across, 3)
            else:
                copy_bytes(target, source + row * down + x * across, 1)
            target += channels


@Kernel
def _open(at: Address, decoder: int, data: Address, size: int, channels: int, upright: int) -> int:
    return open_jpeg(at, decoder, data, size, channels, upright)


@Kernel
def _ask_for_whole(at: Address) -> int:
    session = record(at, SESSION)
    set_crop(at, 0, session.height, 0, session.width, 1)
    return crop_bytes(at)


@Kernel
def _read_and_close(at: Address, target: Address) -> int:
    session, outcome = record(at, SESSION), DECLINED
    if target:
        outcome = read_crop(at)
    if outcome == DONE:
        copy_bytes(target, session.pixels, session.height * session.row_bytes)
    close_jpeg(at)
    return outcome


def _decode_whole(
    decoder: int, data: bytes, encoding: Encoding, announce: Announce
) -> Array | None:
    session, source = Record(SESSION), np.frombuffer(data, np.uint8)
    outcome = _open(session, decoder, source, len(data), asked_channels(encoding), encoding.upright)
    pixels = None
    try:
        if outcome == DONE:
            height, width, channels = map(session.get, ("height", "width", "channels"))
            announce(height * width, _ask_for_whole(session) + height * width * channels)
            pixels = np.empty((height, width, channels), np.uint8)
    finally:
        outcome = _read_and_close.without_gil(session, 0 if pixels is None else pixels)
    if outcome == DAMAGED:
        raise DataError(DAMAGE)
    return pixels if outcome == DONE else None


@functools.cache
def _decoder() -> Record | str:
    """A `_DECODER` record, or why there is none."""
    try:
        library = libjpeg.load()
    except Unavailable as error:
        return error.reason("libjpeg")
    decoder = Record(
        _DECODER,
        library=library,
        find_turn=exif.find_turn,
        read_header=_read_header,
        read_rows=_read_rows,
        turn=_turn_upright,
    )
    sample = io.BytesIO()
    Image.new("L", (24, 16), 200).save(sample, "JPEG")
    pixels = _decode_whole(decoder.address, sample.getvalue(), Encoding(), lambda *_: None)
    works = pixels is not None and np.array_equal(pixels, np.full((16, 24, 3), 200))
    return decoder if works else Unavailable("it decodes a test image wrongly").reason("libjpeg")
