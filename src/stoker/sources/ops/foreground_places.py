"""Keeps a few non-zero elements of each sample and class: those whose positions hash lowest.

So the same ones are kept however the data was cut into pieces, and in whichever order those came.
Checkpoints replay all of this.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.hashing import draw, draws, make_key
from stoker.sources.ops.sweep import Piece

_MOST_OF_A_CLASS = 1024
_SAMPLE_SALT, _CLASS_SALT = make_key("foreground"), make_key("foreground class")
# Non-zero elements take about 50 bytes each while they are looked at.
_AT_ONCE = 1 << 16


class Places(NamedTuple):
    """Non-zero elements. A position is a flat index into the largest shape that a sample has."""

    samples: Array
    classes: Array
    positions: Array
    hashes: Array

    @classmethod
    def joined(cls, several: Sequence["Places"]) -> "Places":
        none = (np.zeros(0, dtype) for dtype in ("i8", "i8", "i8", "u8"))
        return cls(*map(np.concatenate, zip(none, *several, strict=True)))

    def only(self, which: Array) -> "Places":
        return Places(*(x[which] for x in self))


class PlaceRanks(NamedTuple):
    """For each of some places that are sorted by sample and class."""

    class_count: Array  # Of its sample.
    nth_class: Array
    nth_place: Array  # In its class.


def quota(room: int, class_count: Array) -> Array:
    """The places kept of each class, where a sample has `room` for so many in all."""
    even: Array = room // np.maximum(class_count, 1)
    return np.minimum(np.maximum(even, 1), _MOST_OF_A_CLASS)


def places_in(piece: Piece, largest: tuple[int, ...], room: int) -> Places:
    values, kept = piece.values.reshape(-1), list[Places]()
    corner = [side.start or 0 for side in piece.box] or [0] * len(largest)
    keys = draws(piece.ids, _SAMPLE_SALT)
    for flat in _non_zero(values, 0, len(values)):
        found = values[flat]
        if found.dtype.kind == "f":
            flat, found = flat[found == found], found[found == found]  # NaN is background.
        if not len(flat):
            continue
        if piece.values.shape[1:] == largest:
            nth, positions = np.divmod(flat, values.size // len(keys))
        else:
            nth, *indices = np.unravel_index(flat, piece.values.shape)
            moved = tuple(x + at for x, at in zip(indices, corner, strict=True))
            positions = np.ravel_multi_index(moved, largest)
        places = Places(piece.ids[nth], _classes(found), positions, draw(keys[nth], positions))
        kept.append(places.only(_may_be_kept(places, room)))
        if sum(len(x.samples) for x in kept[1:]) > max(len(kept[0].samples), _AT_ONCE):
            kept = [thinned(Places.joined(kept), room)]
    return thinned(Places.joined(kept), room)


def thinned(places: Places, room: int) -> Places:
    """Those to keep, sorted. Of more classes than there is room for, some are left out."""
    places = places.only(np.lexsort((places.hashes, _class_hashes(places), places.samples)))
    ranks = ranks_of(places)
    return places.only(
        (ranks.nth_class < room) & (ranks.nth_place < quota(room, ranks.class_count))
    )


def ranks_of(places: Places) -> PlaceRanks:
    starts_sample = _changes(places.samples)
    starts_class = starts_sample | _changes(places.classes)
    sample, group = starts_sample.cumsum() - 1, starts_class.cumsum() - 1
    first_groups = group[starts_sample]
    return PlaceRanks(
        np.diff(first_groups, append=np.count_nonzero(starts_class))[sample],
        group - first_groups[sample],
        np.arange(len(group)) - np.flatnonzero(starts_class)[group],
    )


def _non_zero(values: Array, first: int, end: int) -> Iterator[Array]:
    """Their indices, a bounded number at a time."""
    if end - first > 16 * _AT_ONCE or np.count_nonzero(found := values[first:end] != 0) > _AT_ONCE:
        yield from _non_zero(values, first, (first + end) // 2)
        yield from _non_zero(values, (first + end) // 2, end)
    else:
        yield first + np.flatnonzero(found)


def _classes(values: Array) -> Array:
    """Whole numbers are each a class, also as floats. All other values make up one, numbered 0."""
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        values[(values != np.floor(values)) | (abs(values) >= 2.0**63)] = 0
    return values.astype(np.int64)


def _class_hashes(places: Places) -> Array:
    hashes: Array = draw(draws(places.samples, _CLASS_SALT), places.classes)
    return hashes


def _changes(values: Array) -> Array:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes


def _may_be_kept(places: Places, room: int) -> Array:
    """Rules out most places without sorting them, and none that `thinned` would keep."""
    # Neighbours mostly have one class, so only the first of each run is looked up.
    firsts = np.flatnonzero(_changes(places.samples) | _changes(places.classes))
    sample = _changes(places.samples[firsts]).cumsum() - 1
    names, nth_class = np.unique(places.classes[firsts], return_inverse=True)
    pairs, group = np.unique(sample * len(names) + nth_class, return_inverse=True)
    group = group.repeat(np.diff(firsts, append=len(places.samples)))
    owners = pairs // len(names)
    wanted, counts = quota(room, np.bincount(owners))[owners], np.bincount(group)

    # Hashes are even, so those under this share of their range are nearly always enough.
    share = np.minimum((wanted + 4 * np.sqrt(wanted) + 2) / counts, 1)
    is_low = places.hashes >> np.uint64(32) < (share * 2.0**32).astype(np.uint64)[group]
    too_few = np.bincount(group[is_low], minlength=len(counts)) < wanted
    may_be_kept: Array = is_low | too_few[group]
    return may_be_kept
