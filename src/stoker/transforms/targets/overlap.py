"""Chooses each sample's crop by how well it overlaps the sample's boxes."""

from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.hashing import draw
from stoker.native.memory import Address, Int64s, UInt64s, nth_record, pointer, record
from stoker.native.records import Record, struct
from stoker.transforms.compiler.random import random_below, random_uniform
from stoker.transforms.images.geometry import GIVEN_CROP
from stoker.transforms.targets.motions import Motion, Points

# `limits` has the least and the most of the scale and of the aspect ratio. Both lists are float64.
SEARCH = struct("limits", "overlaps", "overlap_count", "trials", "salt")
# torchvision goes on for ever if no overlap can be reached. Here the image then stays whole.
_MOST_ROUNDS = 100


class OverlapMotion(Motion):
    """The motion of `RandomIoUCrop`. Moving boxes chooses the crops, which all else then takes."""

    chooses_crops = True

    def __init__(self, search: Record, salt: int) -> None:
        self._search, self._salt = search, salt

    def move(self, points: Points) -> Points:
        crops, xy = points.crops.of(self._salt, points.keys), points.xy.copy()
        if not points.are_key_points:
            # A box's corners come in fours, and the boxes in the order of their samples.
            starts = points.samples[::4].searchsorted(np.arange(len(crops) + 1))
            images = (len(crops), points.keys, points.sizes)
            _choose_each.without_gil(*images, starts, xy, self._search, crops)
        xy -= np.stack([crops["left"], crops["top"]], axis=1)[points.samples]
        sizes = np.stack([crops["height"], crops["width"]], axis=1)
        return points._replace(xy=xy, sizes=np.where(sizes, sizes, points.sizes))


@Kernel
def _choose_each(
    count: int,
    keys: UInt64s,
    sizes: Int64s,
    starts: Int64s,
    corners: Address,
    search_at: Address,
    crops: Address,
) -> None:
    """Fill the GIVEN_CROP of each sample that has boxes. A box whose centre is outside gets NaN."""
    search, xy = record(search_at, SEARCH), pointer(corners, np.float64)
    for i in range(count):
        first, end, crop = starts[i], starts[i + 1], nth_record(crops, GIVEN_CROP, i)
        if first == end:
            continue
        key = draw(keys[i], search.salt)
        if _search(crop, search, key, sizes[2 * i], sizes[2 * i + 1], xy, first, end):
            for box in range(first, end):
                if _overlap(crop, xy, box) < 0:
                    xy[8 * box] = np.nan
        else:
            crop.top, crop.left, crop.height, crop.width = 0, 0, 0, 0


@helper
def _search(
    crop: Any, search: Any, key: Any, height: int, width: int, xy: Any, first: int, end: int
) -> bool:
    """Whether it found a crop."""
    limits = pointer(search.limits, np.float64)
    least, spread, narrowest, widest = limits[0], limits[1] - limits[0], limits[2], limits[3]
    for number in range(_MOST_ROUNDS):
        own = draw(key, number)
        wanted = pointer(search.overlaps, np.float64)[random_below(own, 0, search.overlap_count)]
        if wanted >= 1:
            return False
        for at in range(1, 4 * search.trials, 4):
            crop.width = int(width * (least + spread * random_uniform(own, at)))
            crop.height = int(height * (least + spread * random_uniform(own, at + 1)))
            if crop.height and narrowest <= crop.width / crop.height <= widest:
                crop.left = int((width - crop.width) * random_uniform(own, at + 2))
                crop.top = int((height - crop.height) * random_uniform(own, at + 3))
                for box in range(first, end):
                    if _overlap(crop, xy, box) >= max(wanted, 0):
                        return True
    return False


@helper
def _overlap(crop: Any, xy: Any, box: int) -> float:
    """Intersection over union, or -1 if the box's centre is not inside the crop."""
    left, top, right, bottom = xy[8 * box], xy[8 * box + 1], xy[8 * box + 6], xy[8 * box + 7]
    x, y = (left + right) / 2 - crop.left, (top + bottom) / 2 - crop.top
    if not (0 < x < crop.width and 0 < y < crop.height):
        return -1.0
    across = min(right, crop.left + crop.width) - max(left, crop.left)
    down = min(bottom, crop.top + crop.height) - max(top, crop.top)
    areas = (right - left) * (bottom - top) + crop.width * crop.height
    return float(across * down / (areas - across * down))
