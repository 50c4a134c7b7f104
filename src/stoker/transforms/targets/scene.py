"""What the stages of different fields tell each other about the same samples."""

import enum
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from stoker.fields import Array
from stoker.transforms.targets.motions import Crops


class Turn(enum.IntEnum):
    """When a stage runs, among those of all fields.

    Boxes are read before images, whose crops may depend on them, and written after images, whose
    sizes they depend on.
    """

    EARLY = 0
    USUAL = 1
    LATE = 2


class Lists(NamedTuple):
    """A list of rows for each sample, or for each of its frames, such as its boxes."""

    rows: Array  # Those of all lists, one after the other.
    lengths: Array
    width: int = 0  # The rows that each list has room for, if they come from one dense array.


class Remaining(NamedTuple):
    """What geometry has left of some `Lists`."""

    lists: Lists
    owners: Array  # The list of each remaining row,
    places: Array  # and its place there at first.
    given: Array  # How many rows each list had at first, without its padding.


@dataclass(slots=True)
class Scene:
    """The notes on one run of samples. A field's stages that run alone, as a probe, find none."""

    # By field.
    taken: dict[str, Lists] = field(default_factory=dict)
    remaining: dict[str, Remaining] = field(default_factory=dict)
    # Each sample's height and width as it was decoded, by `Watcher`.
    sizes: dict[Hashable, Array] = field(default_factory=dict)
    # By `ImageTrack`.
    crops: defaultdict[Hashable, Crops] = field(default_factory=lambda: defaultdict(Crops))
