"""How a geometric transform tells where it takes a sample's coordinates.

A motion replays the transform's draws on the host, from the samples' keys, wherever the images'
own work runs.
"""

import abc
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, UInt64s, call
from stoker.transforms.compiler.constants import as_records
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.images.geometry import (
    AXIS,
    GEOMETRY_OP,
    GEOMETRY_WORDS,
    GIVEN_CROP,
    GeometryOp,
    find_geometry,
)


class Crops:
    """The GIVEN_CROP records that were chosen for a batch's images, by each transform's salt."""

    def __init__(self) -> None:
        self._by_salt: dict[int, Array] = {}

    def of(self, salt: int, keys: Array) -> Array:
        if salt not in self._by_salt:
            self._by_salt[salt] = np.zeros(len(keys), GIVEN_CROP)
            self._by_salt[salt]["key"] = keys.astype(np.int64)
        return self._by_salt[salt]


class Points(NamedTuple):
    """Points on the images of a batch. Pixel `n` of an axis reaches from `n` to `n + 1`."""

    xy: Array  # float64, as (points, 2).
    samples: Array  # The index of each point's sample.
    sizes: Array  # Each sample's height and width, as int64.
    keys: Array  # Each sample's.
    crops: Crops
    # torchvision mirrors a key point as the index of a pixel, and a box's corner as its edge.
    are_key_points: bool = False


class Motion(abc.ABC):
    """What one transform does to the coordinates of its images."""

    # Whether the boxes decide how the images are cropped, and so must be moved before them.
    chooses_crops = False

    @abc.abstractmethod
    def move(self, points: Points) -> Points:
        """The same points after the transform, and the new sizes. It changes no array in place."""


def joined(each: Iterable[Sequence[Motion] | None]) -> list[Motion] | None:
    """The motions of several transforms in a row, or None if any cannot tell its own."""
    listed = list(each)
    return None if None in listed else [motion for x in listed for motion in x or ()]


class ChosenMotion(Motion):
    """A motion of only the samples that `condition` chooses."""

    def __init__(self, motion: Motion, condition: Probability) -> None:
        self._motion, self._condition = motion, condition
        self.chooses_crops = motion.chooses_crops

    def move(self, points: Points) -> Points:
        moved, is_chosen = self._motion.move(points), self._condition.chooses(points.keys)[:, None]
        return points._replace(
            xy=np.where(is_chosen[points.samples], moved.xy, points.xy),
            sizes=np.where(is_chosen, moved.sizes, points.sizes),
        )


class GeometryMotion(Motion):
    """The motion of the crops, flips, resizing and padding of one `ResamplePass`."""

    def __init__(self, ops: Sequence[GeometryOp], table: Array | None = None) -> None:
        self._ops, self._table = as_records(GEOMETRY_OP, ops), 0 if table is None else table

    def move(self, points: Points) -> Points:
        geometry, ops = np.empty((len(points.keys), 2), AXIS), self._ops
        images = (len(geometry), points.sizes, points.keys)
        _find_each(find_geometry.address, geometry, *images, ops, len(ops), self._table)
        axes = geometry[points.samples, ::-1]
        resized = (points.xy - axes["first"]) * axes["scaled"] / np.maximum(axes["extent"], 1)
        mirrored = axes["start"] + (not points.are_key_points) - resized
        xy = np.where(axes["step"] < 0, mirrored, resized - axes["start"])
        return points._replace(xy=xy, sizes=geometry["length"].copy())


@Kernel
def _find_each(
    find: int,
    geometry: Address,
    count: int,
    sizes: Int64s,
    keys: UInt64s,
    ops: Address,
    op_count: int,
    table: Address,
) -> None:
    for i in range(count):
        image = (geometry + 8 * GEOMETRY_WORDS * i, sizes[2 * i], sizes[2 * i + 1], keys[i])
        call(find, (*image, ops, op_count, table))
