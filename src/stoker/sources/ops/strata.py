"""Deals samples or files to the parts of a split, each class in proportion."""

import numpy as np

from stoker.fields import Array
from stoker.native.hashing import make_key, permute
from stoker.sources.ops.subsets import places_of

_AT_ONCE = 1 << 18


def deal_by_class(codes: Array, sizes: Array, key: int | None) -> list[Array]:
    """The sorted numbers in each part, which has one of `sizes`. `codes` has each one's class.

    Without a `key`, the first part gets the first of each class.
    """
    members = np.zeros(int(codes.max(initial=0)) + 1, np.int64)
    step = max(_AT_ONCE, len(members))
    for first in range(0, len(codes), step):
        members += np.bincount(codes[first : first + step], minlength=len(members))
    classes = np.arange(len(members))
    if key is not None:
        permute(classes, len(classes), make_key(key, "classes"))
    counts = np.empty((len(members), len(sizes)), np.int64)
    counts[classes] = _round_both_ways(members[classes], sizes)

    # In the shuffled order, each class first fills its share of part 0, then of part 1, and so on.
    parts = np.empty(len(codes), np.min_scalar_type(len(sizes)))
    for first in range(0, len(codes), step):
        numbers = np.arange(first, min(first + step, len(codes)))
        if key is not None:
            permute(numbers, len(codes), key)
        found = codes[numbers]
        arrived = np.bincount(found, minlength=len(members))[:, np.newaxis]
        taken = np.diff(np.minimum(counts.cumsum(axis=1), arrived), axis=1, prepend=0)
        counts -= taken
        dealt = np.tile(np.arange(len(sizes), dtype=parts.dtype), len(members))
        parts[numbers[found.argsort(kind="stable")]] = dealt.repeat(taken.ravel())
    return [places_of(parts, part) for part in range(len(sizes))]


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
