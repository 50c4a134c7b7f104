"""Packs the constant arrays of a kernel into one, so that it takes a single argument for them."""

import numpy as np

from stoker.fields import Array

_ALIGNMENT = 16


class Constants:
    """Constant arrays, packed into one. No table has the offset 0, which stands for none."""

    def __init__(self, reserved: int = 1) -> None:
        self._bytes = bytearray(reserved + -reserved % _ALIGNMENT)

    def add(self, array: Array) -> int:
        offset = len(self._bytes)
        self._bytes += array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
        return offset

    def pack(self) -> Array:
        return np.frombuffer(self._bytes, np.uint8).copy()
