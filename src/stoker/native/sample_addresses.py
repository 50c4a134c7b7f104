"""Where the samples of one field lie in host memory."""

from dataclasses import dataclass

import numpy as np

from stoker.fields import Array, Field
from stoker.native.records import address


@dataclass(slots=True)
class SampleAddresses:
    """The addresses of one field's samples. Sample `i` is dense, from `base + offsets[i]`.

    `memory` owns the bytes where one array does. For a field of Python objects it is an object
    array, and addresses mean nothing.
    """

    base: int
    offsets: Array
    memory: Array | None = None

    @classmethod
    def of(cls, array: Array) -> "SampleAddresses":
        """The rows of a C-contiguous array."""
        offsets = np.arange(len(array), dtype=np.int64) * (array.nbytes // max(len(array), 1))
        return cls(address(array), offsets, array)

    def between(self, first: int, end: int) -> "SampleAddresses":
        """Some samples of one batch, with a base of their own."""
        assert self.memory is not None
        skipped = first if self.memory.dtype.hasobject else int(self.offsets[first])
        return SampleAddresses(
            self.base + skipped, self.offsets[: end - first], self.memory[skipped:]
        )

    def as_array(self, field: Field, count: int, first: int = 0) -> Array:
        """`count` samples that lie back to back from sample `first`, such as one batch."""
        assert self.memory is not None
        if field.dtype.hasobject:
            return self.memory[first : first + count]
        return np.ndarray((count, *field.shape), field.dtype, self.memory, self.offsets[first])


NO_SAMPLES = SampleAddresses(0, np.zeros(0, np.int64))


def overwrite(target: Array, source: Array) -> None:
    """Copy one contiguous array to another of its dtype and size.

    NumPy would let go of the GIL for it, and might then wait 5 ms to get it back.
    """
    target.data.cast("B")[:] = source.data.cast("B")
