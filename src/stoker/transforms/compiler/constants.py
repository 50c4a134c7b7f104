"""The constant data that a transform's kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.records import Record, Struct

_ALIGNMENT = 16


class Constants:
    """Several constant arrays packed into one, which a kernel finds by their byte offsets.

    The same bytes serve the host and devices. No array has the offset 0, which stands for none.
    """

    def __init__(self) -> None:
        self._bytes = bytearray(_ALIGNMENT)

    def add(self, array: Array) -> int:
        """Append `array`, and return its offset."""
        offset = len(self._bytes)
        self._bytes += array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
        return offset

    def pack(self) -> Array:
        return np.frombuffer(self._bytes, np.uint8).copy()


def as_records(kind: Struct, items: Sequence[NamedTuple]) -> Record:
    """One record for each named tuple, with the members of the same names."""
    records = Record(kind, len(items))
    for index, item in enumerate(items):
        records.set(index, **item._asdict())
    return records
