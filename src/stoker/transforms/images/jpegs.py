"""The kernel that takes a batch of JPEGs from their files to their places, without the GIL."""

from typing import Any

import numpy as np

from stoker.codecs.images import jpeg
from stoker.codecs.images.jpeg import SESSION_WORDS
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    Int64s,
    UInt64s,
    address_of,
    call,
    nth_record,
    pointer,
    record,
    stack_words,
)
from stoker.transforms.images.geometry import AXIS, FITS, X, Y
from stoker.transforms.images.resample_pass import RESAMPLE_PASS
from stoker.transforms.images.resampler import (
    RESAMPLE_OPTIONS,
    SOURCE_IMAGE,
    SOURCE_IMAGE_WORDS,
    workspace_bytes,
)
from stoker.transforms.images.taps import ANTIALIASED, pixels_needed

# `files` is the words of a `FileList`, or 0 where the source holds the bytes themselves. `room`
# is the most bytes that decoding one image may take.
SETTINGS = np.dtype(
    [(name, np.int64) for name in ("decoder", "read_file", "files", "channels", "upright", "room")]
)
# One field that is made of the images. `geometry` is room for two AXIS records. `sizes` gets their
# `original` lengths for each image that was delivered.
VIEW = np.dtype([(name, np.int64) for name in ("compiled", "base", "offsets", "geometry", "sizes")])
_VIEW_BYTES = VIEW.itemsize

# Decoding at reduced scale filters more crudely than resizing does, so the resizing that follows
# must still shrink the image by this factor. At 2, some photos fall under 40 dB of Pillow's result.
_REMAINING_SHRINKAGE = 3


@Kernel
def decode_jpegs(
    count: int,
    keys: UInt64s,
    source_base: int,
    source_offsets: Int64s,
    source_bytes: Int64s,
    settings_at: Address,
    views: Address,
    view_count: int,
    needs: Int64s,
    stopping: Int64s,
) -> None:
    """Each image is decoded once, for all of the VIEW records at `views`.

    `needs` gets the bytes that it takes. If they exceed the room, the image is left out.
    """
    settings, length = record(settings_at, SETTINGS), stack_words(1)
    session_at = address_of(stack_words(SESSION_WORDS))
    for i in range(count):
        if stopping[0]:
            return
        data = source_base + source_offsets[i]
        if settings.files:
            number = pointer(data, np.int64)[0]
            data = call(settings.read_file, (settings.files, number, address_of(length)))
        else:
            length[0] = source_bytes[i]
        if not data:
            continue
        opened = jpeg.open_jpeg(
            session_at, settings.decoder, data, length[0], settings.channels, settings.upright
        )
        if opened == jpeg.DONE and _find_region(session_at, keys[i], views, view_count):
            needs[i] = jpeg.crop_bytes(session_at)
            if needs[i] <= settings.room and jpeg.read_crop(session_at) == jpeg.DONE:
                for number in range(view_count):
                    _deliver(session_at, record(views + number * _VIEW_BYTES, VIEW), i)
        jpeg.close_jpeg(session_at)
        if settings.files:
            call("free", (data,))


@helper
def _find_region(session_at: int, key: int, views: int, view_count: int) -> bool:
    """Frame each view, and set one region around them, at the scale that the finest needs."""
    session, reduction = record(session_at, jpeg.SESSION), jpeg.LARGEST_REDUCTION
    for number in range(view_count):
        view = record(views + number * _VIEW_BYTES, VIEW)
        compiled = record(view.compiled, RESAMPLE_PASS)
        steps = (compiled.ops, compiled.op_count, compiled.boxes)
        if (
            call(
                compiled.find_geometry, (view.geometry, session.height, session.width, key, *steps)
            )
            != FITS
        ):
            return False
        rows, columns = nth_record(view.geometry, AXIS, Y), nth_record(view.geometry, AXIS, X)
        shrinkage = min(rows.extent / rows.scaled, columns.extent / columns.scaled)
        blurs = record(compiled.options, RESAMPLE_OPTIONS).method == ANTIALIASED
        while reduction > 1 and not (blurs and shrinkage >= reduction * _REMAINING_SHRINKAGE):
            reduction //= 2

    top, bottom, left, right = session.height, 0, session.width, 0
    for number in range(view_count):
        view = record(views + number * _VIEW_BYTES, VIEW)
        padding = record(record(view.compiled, RESAMPLE_PASS).options, RESAMPLE_OPTIONS).padding
        first, end = pixels_needed(nth_record(view.geometry, AXIS, Y), padding, reduction)
        top, bottom = min(top, first), max(bottom, end)
        first, end = pixels_needed(nth_record(view.geometry, AXIS, X), padding, reduction)
        left, right = min(left, first), max(right, end)
    jpeg.set_crop(session_at, top, bottom, left, right, reduction)
    return True


@helper
def _deliver(session_at: int, view: Any, sample: int) -> None:
    session, compiled = record(session_at, jpeg.SESSION), record(view.compiled, RESAMPLE_PASS)
    rows, columns = nth_record(view.geometry, AXIS, Y), nth_record(view.geometry, AXIS, X)
    image = record(address_of(stack_words(SOURCE_IMAGE_WORDS)), SOURCE_IMAGE)
    image.pixels, image.row_bytes = session.pixels, session.row_bytes
    image.channels, image.planes, image.plane_bytes = session.channels, 1, 0
    image.top, image.left, image.reduction = session.top, session.left, session.reduction
    needed = workspace_bytes(rows.extent, rows.scaled, rows.length, 1)
    needed += workspace_bytes(columns.extent, columns.scaled, columns.length, session.channels)
    workspace: int = call("malloc", (needed,))
    if workspace:
        target = view.base + pointer(view.offsets, np.int64)[sample]
        call(
            compiled.resample,
            (address_of(image), view.geometry, compiled.options, target, workspace),
        )
        call("free", (workspace,))
        sizes = pointer(view.sizes, np.int64)
        sizes[2 * sample], sizes[2 * sample + 1] = rows.original, columns.original
