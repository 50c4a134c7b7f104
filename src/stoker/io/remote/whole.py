"""Fetches a remote file into memory."""

import numpy as np

from stoker.fields import Array
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.threads import in_parallel

PIECE_BYTES = 8 << 20
# Each holds a piece beside the result.
_PIECES_AT_ONCE = 16


def read_whole(file: RemoteFile, start: int = 0) -> Array:
    """Its bytes from `start` on, in several requests at once."""
    content = np.empty(file.size - start, np.uint8)
    offsets = range(0, len(content), PIECE_BYTES)

    def read_pieces(first: int) -> None:
        for offset in offsets[first::_PIECES_AT_ONCE]:
            piece = file.read(0, start + offset, PIECE_BYTES)
            content[offset : offset + PIECE_BYTES] = np.frombuffer(piece, np.uint8)

    in_parallel(read_pieces, range(min(len(offsets), _PIECES_AT_ONCE)))
    return content
