"""An array inside each of a part's records, as a part of its own that has that array's axes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.sources.model.columns import StoredMember
from stoker.sources.model.parts import (
    MAX_AXES,
    UNWRITTEN,
    ArrayPart,
    Box,
    ChangedFallback,
    Fallback,
    Part,
    dense_strides,
)


def inner_part(part: Part, stored: StoredMember, shape: tuple[int, ...]) -> Part:
    """The error says why there can be none."""
    if len(part.shape + shape) > MAX_AXES:
        raise ConfigError(f"it has more than {MAX_AXES - 1} axes")
    # A record of the same size, with only that array in it.
    members = {"names": ["inner"], "formats": [(stored.dtype, shape)], "offsets": [stored.offset]}
    record = np.dtype({**members, "itemsize": part.dtype.itemsize})  # type: ignore[call-overload]
    if part.in_memory:
        return _InnerArray(part, record)
    if index := part.index:
        fill = np.frombuffer(index.fill.ljust(record.itemsize, b"\0"), record)["inner"]
        first = fill.ravel()[:1].tobytes()
        may_be_absent = not part.is_local or (index.chunks["offset"] == UNWRITTEN).any()
        if may_be_absent and fill.tobytes() != first * fill.size:
            raise ConfigError("it is an array inside a record, whose fill values differ")
        index = index._replace(
            chunk_shape=index.chunk_shape + shape,
            strides=index.strides + dense_strides(shape, stored.dtype.itemsize),
            fill=first,
            start=index.start + stored.offset,
            decoded_bytes=part.chunk_bytes,
        )
    fallback = part.fallback and _InnerFallback(part.fallback, part, record)
    return _InnerPart(part.shape + shape, stored.dtype, index, None, fallback, part, stored.offset)


@dataclass(frozen=True, eq=False)
class _InnerPart(Part):
    """The array at `offset` in each of the `records`."""

    records: Part | None = None
    offset: int = 0

    def excerpts(self) -> Iterator[bytes]:
        assert self.records
        yield self.records.digest + str(self.offset).encode()


class _InnerArray(ArrayPart):
    """The same, for records in memory."""

    def __init__(self, records: Part, record: np.dtype[Any]) -> None:
        super().__init__(records.values().view(record)["inner"])
        self._records, self._record = records, record

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _InnerArray, (self._records, self._record)

    def excerpts(self) -> Iterator[bytes]:
        assert self._record.fields
        yield self._records.digest + str(self._record.fields["inner"][1]).encode()


class _InnerFallback(ChangedFallback):
    """Reads whole records, and takes the array from them."""

    def __init__(self, inner: Fallback, records: Part, record: np.dtype[Any]) -> None:
        super().__init__(inner)
        self._rank, self._stored, self._record = len(records.shape), records.dtype, record

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        found = self.inner.read([box[: self._rank] for box in boxes])
        for box, values in zip(boxes, found, strict=True):
            if isinstance(values, DataError):
                yield values
            else:
                inner = np.asarray(values, self._stored).view(self._record)["inner"]
                yield inner[(slice(None),) * self._rank + box[self._rank :]]
