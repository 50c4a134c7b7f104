"""Deals samples or files to the parts of a split, each class in proportion."""

import numpy as np

from stoker.fields import Array
from stoker.native.hashing import make_key, permute


def deal_by_class(codes: Array, sizes: Array, key: int | None) -> list[Array]:
    """The sorted numbers in each part, which has one of `sizes`. `codes` has each one's class.

    Without a `key`, the first part gets the first of each class.
    """
    order, members = np.arange(len(codes)), np.bincount(codes)
    classes = np.arange(len(members))
    if key is not None:
        permute(order, len(order), key)
        permute(classes, len(classes), make_key(key, "classes"))
    counts = np.empty((len(members), len(sizes)), np.int64)
    counts[classes] = _round_both_ways(members[classes], sizes)
    parts = np.empty(len(codes), np.int32)
    dealt = np.tile(np.arange(len(sizes)), len(members)).repeat(counts.ravel())
    parts[order[codes[order].argsort(kind="stable")]] = dealt
    return [np.flatnonzero(parts == part) for part in range(len(sizes))]


def _round_both_ways(members: Array, sizes: Array) -> Array:
    """Each class's share of each part, rounded down or up so that classes and parts both add up."""
    counts, rests = np.divmod(np.outer(members, sizes), members.sum())
    # Each class first rounds up where it comes closest.
    places = (-rests).argsort(axis=1, kind="stable").argsort(axis=1)
    is_up = places < (members - counts.sum(axis=1))[:, np.newaxis]
    while (excess := (counts + is_up).sum(axis=0) - sizes).any():
        path = _path_to_room(is_up, ~is_up & (rests > 0), excess)
        moved = min(excess[path[0][0]], -excess[path[-1][1]], *(len(x) for _, _, x in path))
        for source, target, classes in path:
            harm = rests[classes, source] - rests[classes, target]
            chosen = classes[harm.argsort(kind="stable")[:moved]]
            is_up[chosen, source], is_up[chosen, target] = False, True
    rounded: Array = counts + is_up
    return rounded


def _path_to_room(is_up: Array, may_rise: Array, excess: Array) -> list[tuple[int, int, Array]]:
    """From a part with too many to one with too few: each step, and the classes that can take it.

    There always is one, because the unrounded shares add up both ways.
    """
    queue = [int(excess.argmax())]
    paths: dict[int, list[tuple[int, int, Array]]] = {queue[0]: []}
    while excess[source := queue.pop(0)] >= 0:
        classes = np.flatnonzero(is_up[:, source])
        for target in np.flatnonzero(may_rise[classes].any(axis=0)).tolist():
            if target not in paths:
                paths[target] = [
                    *paths[source],
                    (source, target, classes[may_rise[classes, target]]),
                ]
                queue.append(target)
    return paths[source]
