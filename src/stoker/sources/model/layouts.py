"""How a field is put together from the rows of columns."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import VARIES, Array, Field
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import dense_strides


class RowCopy(NamedTuple):
    """One copy that helps fill a field: consecutive rows of a member, to evenly spaced places."""

    member: Member
    offset: int  # From the sample's row.
    rows: int
    first_element: int
    element_step: int
    piece: int = 0  # Which piece of each element it fills, if they have a `Joint`.


class Joint(NamedTuple):
    """Says that each element is several pieces, side by side along one of its axes."""

    axis: int
    lengths: tuple[int, ...]  # Of each piece. A member that lacks the axis has 1.


@dataclass(frozen=True, eq=False)
class FieldLayout:
    """How a field is put together: an array of elements, each a row of a member or a patch of it.

    A plain field has one element. Stacking and windows add axes to the array.
    """

    members: tuple[Member, ...]
    which: Array  # For each element, an index into `members`.
    offsets: Array  # For each element, its row counted from the sample's.
    element_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    patched: bool = False
    # With one, `which` and `offsets` have a further last axis, for the pieces.
    joint: Joint | None = None
    # One value, for where a patch reaches beyond its data. None if no patch does.
    fill: Array | None = None
    # What stands for a row beyond the sample's limits: zeros, or else the nearest row.
    pads_with_zero: bool = False
    # Whether each element is given as an array of its own, as those of varying shapes must be.
    boxed: bool = False

    @classmethod
    def of(cls, member: Member) -> "FieldLayout":
        zero, is_ragged = np.zeros((), np.int64), member.column.offsets and not member.sparse
        return cls((member,), zero, zero, member.shape, member.dtype, boxed=bool(is_ragged))

    @property
    def outer_shape(self) -> tuple[int, ...]:
        """That of the array of elements."""
        return self.which.shape[:-1] if self.joint else self.which.shape

    @property
    def field(self) -> Field:
        if self.boxed:
            return Field(self.outer_shape, object)
        return Field(self.outer_shape + self.element_shape, self.dtype)

    @property
    def content(self) -> Field | None:
        """What each of the field's Python objects is, if they are known to be arrays."""
        if self.boxed:
            return Field(self.element_shape, self.dtype)
        found = {member.ragged for member in self.members}
        return found.pop() if len(found) == 1 else None

    @property
    def mean_bytes(self) -> float:
        """Of a sample's values. Those of ragged rows are averaged over all the stored ones."""
        if not self.boxed:
            return self.field.nbytes
        sizes = [x.column.shapes.prod(axis=1).sum() / x.column.row_starts[-1] for x in self.members]
        return float(np.take(sizes, self.which).sum() * self.dtype.itemsize)

    @property
    def varies(self) -> bool:
        """Whether its samples differ in shape, and so make no batch as they are."""
        return VARIES in self.element_shape and not self.boxed

    @functools.cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys(x for member in self.members for x in member.columns))

    def copies(self) -> tuple[RowCopy, ...]:
        """The fewest copies that fill all the elements."""
        return self._copies

    @functools.cached_property
    def _copies(self) -> tuple[RowCopy, ...]:
        return tuple(self._find_copies())

    def _find_copies(self) -> Iterator[RowCopy]:
        pieces = len(self.joint.lengths) if self.joint else 1
        which, all_offsets = self.which.reshape(-1, pieces), self.offsets.reshape(-1, pieces)
        for piece in range(pieces):
            for index in np.unique(which[:, piece]).tolist():
                places = np.flatnonzero(which[:, piece] == index)
                offsets, steps = all_offsets[places, piece], np.diff(places)
                broken = np.diff(offsets) != 1
                broken[1:] |= (steps[1:] != steps[:-1]) & ~broken[:-1]
                firsts = [0, *(np.flatnonzero(broken) + 1).tolist()]
                for first, end in zip(firsts, [*firsts[1:], len(places)], strict=True):
                    step = int(steps[first]) if end - first > 1 else 1
                    rows = (int(offsets[first]), end - first)
                    yield RowCopy(self.members[index], *rows, int(places[first]), step, piece)

    def axes_of(self, member: Member) -> list[int]:
        """The axis of an element that each of the member's axes goes to."""
        axes = list(range(len(self.element_shape)))
        if self.joint and len(member.shape) < len(axes):
            del axes[self.joint.axis]
        return axes

    def target_of(self, copy: RowCopy) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
        """Where a copy goes in a sample: its first byte, its shape and its strides, rows first."""
        size, axes = self.dtype.itemsize, self.axes_of(copy.member)
        shape, strides = list(self.element_shape), dense_strides(self.element_shape, size)
        element_bytes = math.prod(shape) * size
        first = copy.first_element * element_bytes
        if self.joint:
            axis, lengths = self.joint
            first += sum(lengths[: copy.piece]) * strides[axis]
            shape[axis] = lengths[copy.piece]
        row_stride = copy.element_step * element_bytes
        return (
            first,
            (copy.rows, *(shape[x] for x in axes)),
            (row_stride, *(strides[x] for x in axes)),
        )
