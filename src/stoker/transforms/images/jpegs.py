"""The kernel that takes a batch of JPEGs from their bytes to their places, without the GIL."""

import sys
from typing import Any

import numpy as np

from stoker.codecs.images import jpeg
from stoker.codecs.images.jpeg import SESSION_WORDS
from stoker.io.byte_rows import BYTE_ROW, close_row, open_row, read_row
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Int64s,
    UInt64s,
    address_of,
    call,
    nth_record,
    pointer,
    record,
    stack_words,
)
from stoker.native.records import struct
from stoker.transforms.images import kept
from stoker.transforms.images.geometry import AXIS, FITS, X, Y
from stoker.transforms.images.resample_pass import RESAMPLE_PASS
from stoker.transforms.images.resampler import (
    RESAMPLE_OPTIONS,
    SOURCE_IMAGE,
    SOURCE_IMAGE_WORDS,
    workspace_bytes,
)
from stoker.transforms.images.taps import is_antialiased, pixels_needed

SETTINGS = struct(
    "decoder",
    "asked",  # The channels that the decoder is asked for.
    "channels",  # Those that it must give.
    "upright",
    "outputs",
    "output_count",
    "stopping",
    "store",  # Of kept images, or 0. The next two are those of its `Keeping`.
    "store_keys",
    "meters",
)
# One field that is made of the images.
OUTPUT = struct(
    "compiled",  # Its RESAMPLE_PASS.
    "addresses",  # Where each image goes.
    "lengths",  # The height and width that each has room for there.
    "geometry",  # Room for two AXIS records.
    "sizes",  # Gets their `original` lengths, for each image that was delivered.
)

MEASURE = -1

# A row of more bytes is read only if it starts like a JPEG.
_SURELY_READ_BYTES = 1 << 18
_JPEG_START = int.from_bytes(jpeg.SIGNATURE[:2], sys.byteorder)

# Decoding at reduced scale filters more crudely than resizing does, so the resizing that follows
# must still shrink the image by this factor. At 2, some photos fall under 40 dB of Pillow's result.
_REMAINING_SHRINKAGE = 3


@Kernel
def decode_jpegs(
    first: int, end: int, keys: UInt64s, rows: int, settings_at: int, room: int, needs: Int64s
) -> None:
    """Decode the BYTE_ROWs from `first` to `end`, each once for all the outputs.

    `needs` gets the bytes that decoding each one takes. If they exceed `room`, or if anything is
    odd about the image, it is left out. With a `room` of MEASURE, it only fills in `lengths`.
    """
    settings = record(settings_at, SETTINGS)
    session_at = address_of(stack_words(SESSION_WORDS))
    for i in range(first, end):
        if pointer(settings.stopping, np.int64)[0]:
            return
        row = nth_record(rows, BYTE_ROW, i)
        data = _bytes_of(row)
        if not data:
            continue
        opened = jpeg.open_jpeg(
            session_at, settings.decoder, data, row.size, settings.asked, settings.upright
        )
        is_alike = record(session_at, jpeg.SESSION).channels == settings.channels
        if opened == jpeg.DONE and is_alike and _find_crop(session_at, keys[i], settings):
            if room == MEASURE:
                for number in range(settings.output_count):
                    _measure(nth_record(settings.outputs, OUTPUT, number), i)
            elif _get_pixels(session_at, settings, i, room, needs):
                for number in range(settings.output_count):
                    _deliver(session_at, nth_record(settings.outputs, OUTPUT, number), i)
        _close(session_at, row, data)


@Kernel
def read_sizes(count: int, rows: int, settings_at: int, sizes: Int64s) -> None:
    """Fill in the height and width of each BYTE_ROW that opens as a JPEG."""
    settings = record(settings_at, SETTINGS)
    session_at = address_of(stack_words(SESSION_WORDS))
    session = record(session_at, jpeg.SESSION)
    for i in range(count):
        row = nth_record(rows, BYTE_ROW, i)
        data = _bytes_of(row)
        if data:
            file = (settings.decoder, data, row.size, settings.asked, settings.upright)
            if jpeg.open_jpeg(session_at, *file) == jpeg.DONE:
                sizes[2 * i], sizes[2 * i + 1] = session.height, session.width
            _close(session_at, row, data)


@helper
def _bytes_of(row: Any) -> int:
    open_row(row)
    data: int = row.address if row.address else _read_if_jpeg(row)
    close_row(row)
    return data


@helper
def _close(session_at: int, row: Any, data: int) -> None:
    jpeg.close_jpeg(session_at)
    if not row.address:
        call("free", (data,))


@helper
def _get_pixels(session_at: int, settings: Any, index: int, room: int, needs: Int64s) -> bool:
    """Point the session at pixels that cover its crop: kept ones, or ones that it decodes now."""
    session, store = record(session_at, jpeg.SESSION), settings.store
    crop = (session.top, session.bottom, session.left, session.right, session.reduction)
    key = pointer(settings.store_keys, np.int64)[index] if store else 0
    if store and kept.may_serve(store, key, session.size):
        stamp, reduction = kept.stamp_of(store, session.data, session.size), session.reduction
        at = kept.find(store, key, stamp, reduction, settings.meters)
        if at:
            image = record(at, kept.IMAGE)
            session.top, session.left = image.top, image.left
            session.pixels, session.row_bytes = at + kept.IMAGE_BYTES, image.row_bytes
            return True
        jpeg.set_crop(session_at, 0, session.height, 0, session.width, reduction)
        rows, columns = -(-session.height // reduction), -(-session.width // reduction)
        needs[index] = jpeg.crop_bytes(session_at)
        if kept.has_room(store, rows * columns * session.channels, needs[index]):
            if needs[index] > room:
                return False
            if jpeg.read_crop(session_at) == jpeg.DONE:
                header = (key, stamp, reduction, session.top, session.left, rows, session.row_bytes)
                kept.keep(store, header, session.pixels, settings.meters)
                return True
            # The damage may lie below the crop, which is then delivered as if nothing were kept.
            jpeg.close_jpeg(session_at)
            file = (settings.decoder, session.data, session.size, settings.asked, settings.upright)
            if jpeg.open_jpeg(session_at, *file) != jpeg.DONE:
                return False
        jpeg.set_crop(session_at, *crop)
    needs[index] = jpeg.crop_bytes(session_at)
    return bool(needs[index] <= room and jpeg.read_crop(session_at) == jpeg.DONE)


@helper
def _read_if_jpeg(row: Any) -> int:
    """Memory with the row's bytes, which the caller frees, or 0."""
    if not 0 < row.size <= jpeg.LARGEST_FILE:
        return 0
    if row.size > _SURELY_READ_BYTES:
        start = address_of(stack_words(1))
        failed = read_row(row, 0, 2, start)
        if failed or pointer(start, np.uint16)[0] != _JPEG_START:
            return 0
    data: int = call("malloc", (row.size,))
    if data and read_row(row, 0, row.size, data):
        call("free", (data,))
        return 0
    return data


@helper
def _find_crop(session_at: int, key: int, settings: Any) -> bool:
    """Find each output's geometry, and set one crop around them all, at the finest one's scale."""
    session, reduction = record(session_at, jpeg.SESSION), jpeg.LARGEST_REDUCTION
    for number in range(settings.output_count):
        output = nth_record(settings.outputs, OUTPUT, number)
        compiled = record(output.compiled, RESAMPLE_PASS)
        image = (output.geometry, session.height, session.width, key)
        ops = (compiled.ops, compiled.op_count, compiled.table)
        if call(compiled.find_geometry, (*image, *ops)) != FITS:
            return False
        rows, columns = nth_record(output.geometry, AXIS, Y), nth_record(output.geometry, AXIS, X)
        shrinkage = min(rows.extent / rows.scaled, columns.extent / columns.scaled)
        blurs = is_antialiased(record(compiled.options, RESAMPLE_OPTIONS).method)
        while reduction > 1 and not (blurs and shrinkage >= reduction * _REMAINING_SHRINKAGE):
            reduction //= 2

    top, bottom, left, right = session.height, 0, session.width, 0
    for number in range(settings.output_count):
        output = nth_record(settings.outputs, OUTPUT, number)
        options = record(record(output.compiled, RESAMPLE_PASS).options, RESAMPLE_OPTIONS)
        how = (options.method, options.padding, reduction)
        first, end = pixels_needed(nth_record(output.geometry, AXIS, Y), *how)
        top, bottom = min(top, first), max(bottom, end)
        first, end = pixels_needed(nth_record(output.geometry, AXIS, X), *how)
        left, right = min(left, first), max(right, end)
    jpeg.set_crop(session_at, top, bottom, left, right, reduction)
    return True


@helper
def _measure(output: Any, sample: int) -> None:
    lengths = pointer(output.lengths, np.int64)
    lengths[2 * sample] = nth_record(output.geometry, AXIS, Y).length
    lengths[2 * sample + 1] = nth_record(output.geometry, AXIS, X).length


@helper
def _deliver(session_at: int, output: Any, sample: int) -> None:
    session, compiled = record(session_at, jpeg.SESSION), record(output.compiled, RESAMPLE_PASS)
    rows, columns = nth_record(output.geometry, AXIS, Y), nth_record(output.geometry, AXIS, X)
    lengths = pointer(output.lengths, np.int64)
    if lengths[2 * sample] != rows.length or lengths[2 * sample + 1] != columns.length:
        return  # Its file was replaced after it was measured.
    image = record(address_of(stack_words(SOURCE_IMAGE_WORDS)), SOURCE_IMAGE)
    image.pixels, image.row_bytes = session.pixels, session.row_bytes
    image.channels, image.planes, image.plane_bytes = session.channels, 1, 0
    image.top, image.left, image.reduction = session.top, session.left, session.reduction
    needed = workspace_bytes(rows.extent, rows.scaled, rows.length, 1)
    needed += workspace_bytes(columns.extent, columns.scaled, columns.length, session.channels)
    workspace: int = call("malloc", (needed,))
    if workspace:
        target = pointer(output.addresses, np.int64)[sample]
        source = (address_of(image), output.geometry)
        call(compiled.resample, (*source, compiled.options, target, workspace))
        call("free", (workspace,))
        sizes = pointer(output.sizes, np.int64)
        sizes[2 * sample], sizes[2 * sample + 1] = rows.original, columns.original
