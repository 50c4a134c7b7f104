"""Reads and writes a field as lists of rows, whether it is ragged or dense."""

import math
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array, Field
from stoker.transforms.compiler.loose import source_batches, target_batches
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.ragged.boxes import unboxed
from stoker.transforms.targets.scene import Lists


class ListLayout(NamedTuple):
    """How a field holds its lists: one for each entry of `outer`, of rows like `row`.

    A field of objects has an array for each. In a dense one, the axis of rows may be missing, and
    each list then has one.
    """

    field: Field
    outer: tuple[int, ...]
    row: Field

    @property
    def is_ragged(self) -> bool:
        return self.field.dtype.hasobject

    @property
    def frames(self) -> int:
        return math.prod(self.outer)

    @property
    def has_axis(self) -> bool:
        return self.is_ragged or len(self.field.shape) > len(self.outer) + len(self.row.shape)

    def read(self, stage: Stage, work: Work) -> Lists:
        """An array that does not fit is a fault, and counts as empty."""
        (batch,) = source_batches(stage, work)
        count, shape = work.count * self.frames, self.row.shape
        if not self.is_ragged:
            width = batch.shape[1 + len(self.outer)] if self.has_axis else 1
            return Lists(batch.reshape(count * width, *shape), np.full(count, width), width)
        content = Field((-1, *shape), self.row.dtype)
        arrays = [unboxed([], content)] * count
        for index, value in enumerate(batch.ravel().tolist()):
            try:
                if work.blank is None or not work.blank[index]:
                    arrays[index] = unboxed(value, content)
            except DataError as error:
                work.faults.setdefault(index // self.frames, error.with_traceback(None))
        return Lists(np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, count))

    def write(self, stage: Stage, work: Work, lists: Lists) -> None:
        """In a dense field, zeros follow each list's rows."""
        rows, lengths, width = lists
        inner = () if self.is_ragged else (width,) * self.has_axis + self.row.shape
        (batch,) = target_batches(stage, work, [(work.count, *self.outer, *inner)])
        if self.is_ragged:
            arrays = np.split(rows, lengths.cumsum()[:-1])
            batch[...] = np.fromiter(arrays, object, len(arrays)).reshape(batch.shape)
        else:
            batch[...] = 0
            places = batch.reshape(len(lengths), width, *self.row.shape)
            places[np.arange(width) < lengths[:, None]] = rows


def locate(lengths: Array) -> tuple[Array, Array]:
    """The list that each row is in, and its place there."""
    owners = np.arange(len(lengths)).repeat(lengths)
    return owners, np.arange(len(owners)) - starts(lengths)[owners]


def starts(lengths: Array) -> Array:
    firsts: Array = lengths.cumsum() - lengths
    return firsts
