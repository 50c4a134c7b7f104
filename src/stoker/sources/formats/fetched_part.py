"""A remote file's array that is held in memory."""

from collections.abc import Iterator
from typing import Any, SupportsIndex

import numpy as np

from stoker.fields import Array
from stoker.io.objects import Objects
from stoker.sources.model.parts import ArrayPart, Part


class FetchedPart(ArrayPart):
    """An array over fetched bytes, which a checkpoint takes for the same one in a local file."""

    def __init__(
        self,
        content: Array,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(np.ndarray(shape, dtype, content, strides=strides))
        self._content, self._strides = content, strides

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return FetchedPart, (self._content, self.shape, self.dtype, self._strides)

    def excerpts(self) -> Iterator[bytes]:
        return Part.contiguous(_Bytes(self._content), 0, self.shape, self.dtype).excerpts()


class _Bytes(Objects):
    """Fetched bytes as one object."""

    def __init__(self, content: Array) -> None:
        self._content = content

    def name(self, number: int) -> str:
        return "fetched bytes"

    def read(self, number: int, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size].tobytes()
