"""Variables that are not given as they are stored: reordered, filled out, or joined into text."""

import codecs
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.dtypes import Leaf, leaves
from stoker.sources.formats.conventions.nodes import Rows, Variable
from stoker.sources.model.parts import Box, ChangedFallback, Fallback, Part


class Arrangement(NamedTuple):
    """What to make of a variable. Axes are counted as they are stored."""

    order: list[int]
    places: dict[int, Array]  # The indices to take along some axes.
    shape: tuple[int, ...]  # With the full length of each unlimited dimension.
    fill: Any
    encoding: str  # Of text that is not read correctly as it is.
    repacking: bytes


def text_encoding(variable: Variable) -> str:
    """The encoding of netCDF's rows of characters, or of strings that are not UTF-8."""
    if variable.dtype.kind not in "SO":
        return ""
    try:
        name = codecs.lookup(variable.attributes.text("_Encoding")).name
        "".encode(name)
    except (LookupError, ValueError):
        return ""
    return name if variable.dtype == "S1" or name not in ("utf-8", "ascii") else ""


@dataclass(frozen=True, eq=False)
class _ArrangedPart(Part):
    """A part that a checkpoint tells apart by its values, and by `Variable.repacking`."""

    repacking: bytes = b""

    def excerpts(self) -> Iterator[bytes]:
        yield self.repacking
        yield from super().excerpts()


class ArrangedRows:
    """Rows with an `Arrangement` applied, which the format's own library reads."""

    def __init__(self, inner: Rows, sample_axis: int | None, how: Arrangement) -> None:
        stored = [sample_axis, *(x for x in range(len(how.order)) if x != sample_axis)]
        given = [sample_axis, *(x for x in how.order if x != sample_axis)]
        self._inner, self._how = inner, how
        self._order = tuple(stored.index(axis) for axis in given)
        self._places = tuple(None if axis is None else how.places.get(axis) for axis in given)
        self.what, self.dtype, self.storage = inner.what, inner.dtype, inner.storage
        self.shape = tuple(1 if axis is None else how.shape[axis] for axis in given)

    @functools.cached_property
    def items(self) -> Part:
        return self.member((), leaves(self.dtype)[()])

    def member(self, path: tuple[str, ...], leaf: Leaf) -> Part:
        shape = self.shape + leaf.inner_shape
        dtype = np.dtype(object) if leaf.is_variable else leaf.dtype.newbyteorder("=")
        shape, reader = shape[:-1] if self._joins else shape, self.library_reader(path)
        return _ArrangedPart(shape, dtype, fallback=reader, repacking=self._how.repacking)

    def library_reader(self, path: tuple[str, ...]) -> Fallback:
        return self.arranging(self._inner.library_reader(path), path)

    def arranging(self, reader: Fallback, path: tuple[str, ...]) -> Fallback:
        """What arranges the stored rows that `reader` gives."""
        inner, how = self._inner, self._how
        shape = self.shape + leaves(self.dtype)[path].inner_shape
        arranged = _Arranged(reader, inner.shape, shape, self._order, self._places, how.fill)
        return _Text(arranged, how.encoding, self._joins) if how.encoding else arranged

    def require_values(self, leaf: Leaf) -> None:
        self._inner.require_values(leaf)

    @property
    def _joins(self) -> bool:
        return bool(self._how.encoding) and self.dtype == "S1"


@dataclass(eq=False)
class _Arranged(ChangedFallback):
    """Reads boxes of the arranged array. Here, axes are counted with that of the samples first."""

    stored_shape: tuple[int, ...]
    shape: tuple[int, ...]
    order: tuple[int, ...]
    places: tuple[Array | None, ...]
    fill: Any

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        rank = len(self.order)
        wanted = [self._indices(box) for box in boxes]
        hulls = [(*self._hull(x), *box[rank:]) for x, box in zip(wanted, boxes, strict=True)]
        for indices, values in zip(wanted, self.inner.read(hulls), strict=True):
            yield values if isinstance(values, DataError) else self._arrange(values, indices)

    def _indices(self, box: Box) -> list[Array]:
        """The stored indices that the box needs along each of its axes."""
        slices = [*box, *[slice(None)] * len(self.order)]
        return [
            np.arange(*side.indices(length)) if places is None else places[side]
            for side, length, places in zip(slices, self.shape, self.places, strict=False)
        ]

    def _hull(self, indices: list[Array]) -> Box:
        """The stored box that holds them all."""
        hull = [slice(0)] * len(self.order)
        for axis, wanted in zip(self.order, indices, strict=True):
            length = self.stored_shape[axis]
            hull[axis] = slice(min(int(wanted.min()), length), min(int(wanted.max()) + 1, length))
        return tuple(hull)

    def _arrange(self, values: Array, indices: list[Array]) -> Array:
        values = values.transpose(*self.order, *range(len(self.order), values.ndim))
        sides = (*(int(np.ptp(x)) + 1 for x in indices), *values.shape[len(indices) :])
        if values.shape != sides:
            stored, values = values, np.full(sides, self.fill, values.dtype)
            values[tuple(map(slice, stored.shape))] = stored
        for axis, wanted in enumerate(indices):
            if self.places[axis] is not None:
                values = values.take(wanted - wanted.min(), axis)
        return values


@dataclass(eq=False)
class _Text(ChangedFallback):
    """Reads text in its own encoding. With `joins`, the last axis holds each string's bytes."""

    encoding: str
    joins: bool

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        for values in self.inner.read(boxes):
            yield values if isinstance(values, DataError) else self._decode(values)

    def _decode(self, values: Array) -> Array:
        if self.joins:
            values = values.sum(axis=-1)
        text = np.empty(values.shape, object)
        stored = (value.encode(errors="surrogateescape") for value in values.flat)
        text.ravel()[:] = [value.decode(self.encoding, "surrogateescape") for value in stored]
        return text
