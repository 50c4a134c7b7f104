"""One whole image at a time, from Python."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from stoker.codecs.images import jpeg
from stoker.codecs.images.encoding import Announce, Encoding
from stoker.codecs.images.pillow import decode_with_pillow
from stoker.errors import DataError
from stoker.fields import Array


def decode_image(stored: Any, encoding: Encoding, announce: Announce = lambda *_: None) -> Array:
    """uint8 (height, width, channels), or a `DataError` that gives the cause."""
    with _opened(stored, encoding) as stream:
        start, size = stream.read(len(jpeg.SIGNATURE)), stream.seek(0, io.SEEK_END)
        if not size:
            raise DataError("it is empty")
        if start == jpeg.SIGNATURE and size <= jpeg.LARGEST_FILE:
            stream.seek(0)
            if (pixels := jpeg.decode_whole(stream.read(), encoding, announce)) is not None:
                return pixels
        stream.seek(0)
        return decode_with_pillow(stream, encoding, announce)


@contextlib.contextmanager
def _opened(stored: Any, encoding: Encoding) -> Iterator[IO[bytes]]:
    if encoding.files is not None:
        try:
            with encoding.files.path(int(stored)).open("rb") as stream:
                yield stream
        except OSError as error:
            raise DataError(f"it cannot be read: {error.strerror}") from error
    elif encoding.rows:
        yield io.BytesIO(encoding.rows(int(stored)).tobytes())
    elif isinstance(stored, str):  # Bytes that were stored as text.
        yield io.BytesIO(stored.encode(errors="surrogateescape"))
    elif isinstance(stored, bytes | np.ndarray | np.void):
        yield io.BytesIO(stored if isinstance(stored, bytes) else stored.tobytes())
    else:
        raise DataError(f"it holds {type(stored).__name__}, not the bytes of an image file")
