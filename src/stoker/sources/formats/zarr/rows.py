"""An array's rows, as the parts that its fields are read from."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.dtypes import Leaf
from stoker.sources.formats.conventions.sample_axis import checked_axis, sample_first
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.model.parts import Box, ChangedFallback, Fallback, Part, check_shape
from stoker.sources.text import as_strings


class ZarrRows:
    """An array seen with its sample axis first. Its chunks are found only when a part is needed."""

    def __init__(self, array: ZarrArray, sample_axis: int | None, what: str) -> None:
        self._array, self._axis = array, sample_axis
        self.what, self.dtype = what, array.dtype
        self.shape = sample_first(array.shape, checked_axis(array.shape, sample_axis, what), 1)
        check_shape(self.shape, what)

    @property
    def storage(self) -> str:
        return self._array.storage

    @functools.cached_property
    def items(self) -> Part:
        return self._array.part(self._axis)

    def member(self, path: tuple[str, ...], leaf: Leaf) -> Part:
        if not path:
            return self.items
        dtype = np.dtype(object) if leaf.is_variable else leaf.dtype.newbyteorder("=")
        return Part(self.shape + leaf.inner_shape, dtype, fallback=self.library_reader(path))

    def library_reader(self, path: tuple[str, ...]) -> Fallback:
        whole = self.items.fallback
        assert whole
        return _OneMember(whole, path, len(self.shape)) if path else whole

    def require_values(self, leaf: Leaf) -> None:
        """Zarr has no type that points at other data."""


@dataclass(eq=False)
class _OneMember(ChangedFallback):
    """Reads one member of an array of records. Its own axes follow the array's `rank`."""

    path: tuple[str, ...]
    rank: int

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        records = self.inner.read([box[: self.rank] for box in boxes])
        for box, values in zip(boxes, records, strict=True):
            yield values if isinstance(values, DataError) else self._pick(values, box)

    def _pick(self, values: Array, box: Box) -> Array:
        for name in self.path:
            values = values[name]
        values = values[(slice(None),) * self.rank + box[self.rank :]]
        return as_strings(values) if values.dtype.kind in "SU" else values
