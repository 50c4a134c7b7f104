"""The kernel that takes a batch of JPEGs from their files to their places, without the GIL."""

import numpy as np

from stoker.codecs.images import jpeg
from stoker.codecs.images.jpeg import SESSION_WORDS
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Int64s,
    UInt64s,
    address_of,
    call,
    pointer,
    record,
    stack_words,
)
from stoker.transforms.resampling.framing import AXIS, AXIS_BYTES, FITS, FRAME_WORDS
from stoker.transforms.resampling.recipe import PLAN
from stoker.transforms.resampling.resampler import PICTURE, PICTURE_WORDS, STYLE, workspace_bytes
from stoker.transforms.resampling.taps import ANTIALIASED, pixels_needed

# `files` is the words of a `FileList`, or 0 where the source holds the bytes themselves.
SETTINGS = np.dtype(
    [(name, np.int64) for name in ("plan", "decoder", "read_file", "files", "channels", "upright")]
)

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
    target_base: int,
    target_offsets: Int64s,
    settings_at: int,
    sizes: Int64s,
    stopping: Int64s,
) -> None:
    """Set the (height, width) before PAD_TO in `sizes` for each image that was delivered."""
    settings, length = record(settings_at, SETTINGS), stack_words(1)
    session_at = address_of(stack_words(SESSION_WORDS))
    frame = address_of(stack_words(FRAME_WORDS))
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
        target = target_base + target_offsets[i]
        if opened == jpeg.DONE and _deliver(session_at, settings.plan, keys[i], frame, target):
            sizes[2 * i] = record(frame, AXIS).unpadded
            sizes[2 * i + 1] = record(frame + AXIS_BYTES, AXIS).unpadded
        jpeg.close_jpeg(session_at)
        if settings.files:
            call("free", (data,))


@helper
def _deliver(session_at: int, plan_at: int, key: int, frame: int, target: int) -> bool:
    session, plan = record(session_at, jpeg.SESSION), record(plan_at, PLAN)
    steps = (plan.steps, plan.count, plan.boxes)
    if call(plan.find_frame, (frame, session.height, session.width, key, *steps)) != FITS:
        return False
    style = record(plan.style, STYLE)
    rows, columns = record(frame, AXIS), record(frame + AXIS_BYTES, AXIS)
    shrinkage, reduction = min(rows.span / rows.scaled, columns.span / columns.scaled), 1
    while style.method == ANTIALIASED and reduction < jpeg.LARGEST_REDUCTION:
        if shrinkage < 2 * reduction * _REMAINING_SHRINKAGE:
            break
        reduction *= 2
    top, bottom = pixels_needed(rows, style.padding, reduction)
    left, right = pixels_needed(columns, style.padding, reduction)
    if jpeg.read_region(session_at, top, bottom, left, right, reduction) != jpeg.DONE:
        return False

    picture = record(address_of(stack_words(PICTURE_WORDS)), PICTURE)
    picture.pixels, picture.row_bytes = session.pixels, session.row_bytes
    picture.channels, picture.planes, picture.plane_bytes = session.channels, 1, 0
    picture.top, picture.left, picture.reduction = session.top, session.left, reduction
    needed = workspace_bytes(rows.span, rows.scaled, rows.length, 1)
    needed += workspace_bytes(columns.span, columns.scaled, columns.length, session.channels)
    workspace: int = call("malloc", (needed,))
    if workspace:
        call(plan.resample, (address_of(picture), frame, plan.style, target, workspace))
        call("free", (workspace,))
    return workspace != 0
