"""Reusable host memory for the batches of one field."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import cast

import numpy as np

from stoker.devices.host import ALIGNMENT, aligned_empty
from stoker.devices.protocol import ComputeDevice
from stoker.fields import Array, Field
from stoker.native.sample_addresses import SampleAddresses
from stoker.prefetch.ring import ByteRing, without_lease
from stoker.transforms.compiler.loose import LooseBatches, new_bytes

# The consumer holds one batch while it gets the next, and they may lie in different slots.
HELD_SLOTS = 2


class Slots:
    """The ring of host memory that one field's batches are written to.

    Each of `count` slots holds one job's `batches`, every one of which starts aligned. With a
    `device`, slots are its staging memory.
    """

    def __init__(
        self,
        field: Field,
        batch_size: int,
        batches: int,
        count: int,
        device: ComputeDevice | None = None,
    ) -> None:
        self.field = field
        self._batch_size = batch_size
        pitch = pitch_of(field, batch_size, device)
        places = np.add.outer(np.arange(batches) * pitch, np.arange(batch_size) * field.nbytes)
        self._offsets = places.astype(np.int64)
        self._flat_offsets = self._offsets.ravel()
        self._pitch, self._nbytes = pitch, batches * pitch
        self._full = [batch_size] * batches
        self._shape = (batches, batch_size, *field.shape)
        self._strides = (pitch, *_dense_strides(self._shape[1:], field.dtype.itemsize))
        allocate = device.allocate_staging if device else aligned_empty
        make_slot = functools.partial(allocate, (self._nbytes,), np.dtype(np.uint8))
        self._ring = None if field.dtype.hasobject else ByteRing(make_slot, count)

    def lease(self, sizes: list[int]) -> SampleAddresses:
        """Rows for batches of these sizes. The slot is free again once `memory` is unreachable."""
        if self._ring is None:
            return SampleAddresses.of(np.empty((sum(sizes), *self.field.shape), object))
        (memory, start), offsets = self._ring.lease_bytes(), self._flat_offsets
        if len(sizes) > 1 and sizes[-2] < self._batch_size:
            offsets = np.concatenate(
                [row[:n] for row, n in zip(self._offsets, sizes, strict=False)]
            )
        return SampleAddresses(start, offsets, memory)

    def batch(self, rows: SampleAddresses, index: int, first: int, size: int) -> Array:
        """Batch `index` of leased `rows`, which starts with their sample `first`."""
        if self._ring is None:
            return rows.as_array(self.field, size, first)
        field = self.field
        return np.ndarray((size, *field.shape), field.dtype, rows.memory, index * self._pitch)

    def split(self, rows: SampleAddresses, sizes: list[int]) -> Iterable[Array]:
        """All the batches of leased `rows`."""
        if sizes == self._full and self._ring:
            return np.ndarray(self._shape, self.field.dtype, rows.memory, 0, self._strides)
        places = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
        return [self.batch(rows, index, *place) for index, place in enumerate(places)]


class LooseSlots(Slots):
    """The slots of a field whose batches each have their own shape, of about the size of `field`.

    A job that needs more gets memory for itself alone, so that an outlier enlarges no slot.
    """

    def lease(self, sizes: list[int]) -> LooseBatches:
        return LooseBatches.empty(self._allocate)

    def split(self, rows: SampleAddresses, sizes: list[int]) -> list[Array]:
        return cast(LooseBatches, rows).arrays

    def _allocate(self, nbytes: int) -> Array:
        if self._ring is None or nbytes > self._nbytes:
            return new_bytes(nbytes)
        return self._ring.lease_bytes()[0]


def pitch_of(field: Field, batch_size: int, device: ComputeDevice | None) -> int:
    """The bytes from one batch to the next, which are the same on the host and on `device`."""
    alignment = max(ALIGNMENT, device.alignment if device else 0)
    return -(-batch_size * field.nbytes // alignment) * alignment


def staging_of(rows: SampleAddresses) -> Array:
    """The bytes of leased `rows`, as an array that a driver may keep without keeping the lease."""
    assert rows.memory is not None
    return without_lease(rows.memory)


def _dense_strides(shape: tuple[int, ...], itemsize: int) -> list[int]:
    return [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
