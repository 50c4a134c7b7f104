"""Finds the fields whose rows are the bytes of image files, although no format says so."""

import io
import re
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.codecs.images import Encoding, decode_image
from stoker.codecs.images.semaphore import one_image
from stoker.fields import Array
from stoker.sources.model.view import View
from stoker.sources.ops.one_part import around
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.reader import open_reader

SIGNATURE_BYTES = 12
_PROBED_ROWS = 4
_match_signature = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|RIFF....WEBP|BM....\0{4}|GIF8[79]a|II\*\0|MM\0\*", re.DOTALL
).match


def encoded_fields(view: View) -> list[str]:
    """Those in which at least half of the first rows start as an image file does."""
    return [
        name for name in view.layouts if _may_hold_files(view, name) and _holds_images(view, name)
    ]


def starts_like_an_image(value: Any) -> bool:
    return bool(_match_signature(_bytes_of(value)))


def decoded(value: Any, mode: str = "STORED") -> Array:
    """One row of such a field, as (channels, height, width), or a `DataError`."""
    with one_image() as reserve:
        stream = io.BytesIO(_bytes_of(value))
        return decode_image(stream, Encoding(mode), lambda _, n: reserve(n)).transpose(2, 0, 1)


def _may_hold_files(view: View, name: str) -> bool:
    field = view.fields[name]
    if name in view.encodings:
        return False
    if (content := view.layouts[name].content) and not field.shape:
        field = content
    is_bytes = field.dtype.kind in "iu" and field.dtype.itemsize == 1
    return len(field.shape) == 1 if is_bytes else field.dtype.kind in "OSV" and not field.shape


def _holds_images(view: View, name: str) -> bool:
    view = replace(view, layouts={name: view.layouts[name]})
    ids = np.arange(min(len(view.samples), _PROBED_ROWS))
    if view.shapes_vary:
        view, ids = around(view, 0), ids[:1]
    arrays, _, faults = try_reading(open_reader(view), ids)
    found = [starts_like_an_image(x) for k, x in enumerate(arrays[name]) if k not in faults]
    return any(found) and 2 * sum(found) >= len(found)


def _bytes_of(value: Any) -> bytes:
    if isinstance(value, str):  # Bytes that were stored as text.
        return value.encode(errors="surrogateescape")
    if isinstance(value, np.ndarray | np.void):
        return value.tobytes()
    return value if isinstance(value, bytes) else b""
