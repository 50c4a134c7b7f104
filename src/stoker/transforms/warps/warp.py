"""The description of a warp, and where it takes the points of an image."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from stoker.fields import Array
from stoker.native.records import Record
from stoker.transforms.targets.motions import Motion, Points
from stoker.transforms.warps.bends import Bend, bend_record, displacements_at
from stoker.transforms.warps.maps import Factor, FactorKind, draw_maps, factor_records

# torchvision takes a corner that is this near a pixel's edge to lie on it.
_EDGE_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Warp(Motion):
    """The random geometry of one resampling, on the last `rank` axes."""

    rank: int
    factors: tuple[Factor, ...]
    # It needs a BEND among the factors.
    bend: Bend | None = None
    # Whether the target grows or shrinks about its centre, to hold the whole image.
    expands: bool = False

    @functools.cached_property
    def records(self) -> Record:
        return factor_records(self.factors)

    def fitted(self, size: tuple[int, ...], key: int) -> "tuple[Warp, tuple[int, ...]]":
        """For one image: the same warp with no need to expand, and the size of its target."""
        if not self.expands:
            return self, size
        sizes = np.array([size])
        drawn, _ = draw_maps(self.records, np.array([key % 2**64], np.uint64), sizes)
        new_size = tuple(_expanded(_planar(drawn), sizes)[0].tolist())
        margins = [(new - old) / 2 for new, old in zip(new_size, size, strict=True)]
        shifts = (Factor(FactorKind.SHIFT, k, (x, x)) for k, x in enumerate(margins, 1))
        return replace(self, factors=(*self.factors, *shifts), expands=False), new_size

    def move(self, points: Points) -> Points:
        drawn, are_bent = draw_maps(self.records, points.keys, points.sizes)
        maps, samples = _planar(drawn), points.samples
        sizes = _expanded(maps, points.sizes) if self.expands else points.sizes
        # Unlike the inverse, the adjugate exists for every map, and it is as good here.
        forward = np.cross(np.roll(maps, -1, axis=1), np.roll(maps, -2, axis=1))[samples]
        moved = np.einsum("ni,nij->nj", points.xy, forward[:, :2]) + forward[:, 2]
        with np.errstate(all="ignore"):
            xy = moved[:, :2] / moved[:, 2:] + (sizes - points.sizes)[samples, ::-1] / 2
        xy = np.where(np.isfinite(points.xy), np.where(np.isfinite(xy), xy, -1), points.xy)
        if self.bend:
            xy -= _displacements(self.bend, points) * are_bent[samples, None]
        return points._replace(xy=xy, sizes=sizes)


def _planar(drawn: Array) -> Array:
    """The maps of images as 3 x 3 float64, on (x, y, 1)."""
    order = [2, 1, 3]
    return drawn[:, 0, order][:, :, order].astype(np.float64)


def _expanded(maps: Array, sizes: Array) -> Array:
    """The heights and widths that hold whole images, as torchvision finds them."""
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * sizes[:, None, ::-1]
    linear = maps[:, :2, :2]
    mapped = np.einsum("nci,nji->ncj", corners, linear) + maps[:, None, :2, 2]
    mapped = np.trunc(mapped / _EDGE_TOLERANCE) * _EDGE_TOLERANCE
    low, high = mapped.min(axis=1), mapped.max(axis=1)
    is_upright = (linear == np.rint(linear)).all(axis=(1, 2))
    lengths = np.where(is_upright[:, None], np.rint(high - low), np.ceil(high) - np.floor(low))
    return np.ascontiguousarray(lengths[:, ::-1], np.int64)


def _displacements(bend: Bend, points: Points) -> Array:
    """Those of the pixels that the points lie in. Undoing them is torchvision's inverse."""
    found, sizes = np.empty_like(points.xy), points.sizes[points.samples]
    pixels = np.clip(np.nan_to_num(points.xy), 0, sizes[:, ::-1] - 1).astype(np.int64)
    for size in np.unique(sizes, axis=0):
        picks = np.flatnonzero((sizes == size).all(axis=1))
        own = np.zeros((len(picks), 2), np.float32)
        if size.all():  # A masked sample has no size.
            compiled, _ = bend_record(bend, 2, (1, *size))
            keys = points.keys[points.samples[picks]]
            displacements_at(own, compiled, len(picks), keys, np.ascontiguousarray(pixels[picks]))
        found[picks] = own
    return found
