"""Where each image of a batch goes, when a sample may have several: a stack, or a window."""

import math

import numpy as np

from stoker.fields import Array, Field
from stoker.native.records import address
from stoker.transforms.compiler.stage import Work


class Frames:
    """The places of one field's images, numbered through all its samples.

    In a field of objects, each image gets an array of its own size.
    """

    def __init__(self, work: Work, output: Field, outer: tuple[int, ...], image: Field) -> None:
        count, self._image = work.count * math.prod(outer), image
        self.is_boxed = output.dtype.hasobject
        shape = output.shape[len(outer) :]
        self._arrays = work.target.as_array(output, work.count).reshape(count, *shape)
        # Each image's height and width before its crop or padding. They are 0 until it is there.
        self.sizes = np.zeros((count, 2), np.int64)
        # For kernels: where each image goes, and the height and width that it has room for.
        self.addresses, self.lengths = np.zeros(count, np.int64), np.zeros((count, 2), np.int64)
        if not self.is_boxed:
            self.addresses[:] = address(self._arrays) + np.arange(count) * self._arrays[0].nbytes
            self.lengths[:] = shape[-2:]

    def make_room(self) -> None:
        """Give each image an array of the `lengths` that a kernel has found."""
        for index, sides in enumerate(self.lengths.tolist()):
            self._arrays[index] = np.empty((*self._image.shape[:-2], *sides), self._image.dtype)
            self.addresses[index] = address(self._arrays[index])

    def target(self, index: int) -> Array | None:
        return None if self.is_boxed else self._arrays[index]

    def put(self, index: int, image: Array, size: Array) -> None:
        """Note that `image` was made, in its `target` if it has one."""
        self.sizes[index] = size
        if self.is_boxed:
            self._arrays[index] = image

    def clear(self, indices: Array | list[int], values: Array | int = 0) -> None:
        """Fill images with one value, or one for each channel. In objects they are empty."""
        self.sizes[indices] = 0
        if not self.is_boxed:
            self._arrays[indices] = np.reshape(values, (-1, 1, 1))
            return
        for index in indices:
            self._arrays[index] = np.empty((*self._image.shape[:-2], 0, 0), self._image.dtype)
