"""Subsets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.sources.model.samples import Chosen, DerivedSamples, Runs, id_type
from stoker.sources.model.view import View
from stoker.units import parse_array

_AT_ONCE = 1 << 16


def parse_ids(indices: Any, count: int, dtype: type = np.int64) -> Array:
    """A new array of sample ids. Negative indices count from the end."""
    given = parse_array(indices, "indices", longest=2 * count)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ConfigError(f"indices must be a list of integers, not {given.dtype} {given.shape}")
    least, most = (int(given.min()), int(given.max())) if given.size else (0, -1)
    if least < -count or most >= count:
        outside = (given < -count) | (given >= count)
        raise ConfigError(f"index {given[outside][0]} is out of range for {count} samples")
    ids: Array = given.astype(dtype)
    if least < 0:
        ids[ids < 0] += count
    return ids


def subset(view: View, indices: Any) -> View:
    view.require_no_draw("a subset")
    count = len(view.samples)
    if isinstance(indices, slice):
        try:
            chosen = range(count)[indices]
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{indices!r} picks no samples: {error}") from error
        if chosen and abs(chosen.step) > count:  # It may not even fit 64 bits.
            chosen = range(chosen[0], chosen[0] + 1)
        if chosen and chosen.step > 0:
            firsts, counts = np.array([chosen.start]), np.array([len(chosen)])
            return runs(view, firsts, counts, chosen.step)
        indices = np.arange(chosen.start, chosen.stop, chosen.step) if chosen else []
    indices = parse_array(indices, "indices", longest=2 * count)
    if indices.dtype == bool:
        if indices.shape != (count,):
            raise ConfigError(f"a mask of {count} samples cannot have shape {indices.shape}")
        return chosen_ids(view, places_of(indices, True))
    return chosen_ids(view, parse_ids(indices, count, id_type(count)))


def chosen_ids(view: View, ids: Array) -> View:
    """The subset of `ids`, which are in range and are not used elsewhere."""
    return replace(view, samples=Chosen(view.samples, ids))


def places_of(values: Array, wanted: int) -> Array:
    """As `np.flatnonzero(values == wanted)`, in half the memory and with no long temporaries."""
    starts = range(0, len(values), _AT_ONCE)
    count = sum(np.count_nonzero(values[first : first + _AT_ONCE] == wanted) for first in starts)
    places: Array = np.empty(count, id_type(len(values)))
    end = 0
    for first in starts:
        found = np.flatnonzero(values[first : first + _AT_ONCE] == wanted)
        np.add(found, first, out=places[end : (end := end + len(found))], casting="unsafe")
    return places


def warn_if_patches_move(view: View, subsets: Sequence[View]) -> None:
    """A random patch is placed by its id in the final source, and checkpoints rely on that."""
    if view.samples.has_random_origins and not all(map(_keeps_ids, subsets)):
        warn(
            "a subset or split of random patches takes them at other places than its source "
            "does; take it before patches(), or use a grid with stride="
        )


def _keeps_ids(subset: View) -> bool:
    samples = subset.samples
    assert isinstance(samples, DerivedSamples)
    # The ids of runs only rise, so their last one tells, however many there are.
    tried = [np.array([len(samples) - 1])] if isinstance(samples, Runs) else samples.scan_ids()
    return all(np.array_equal(samples.parent_ids(ids), ids) for ids in tried)


def runs(view: View, firsts: Array, counts: Array, step: int = 1) -> View:
    if not counts.sum():
        return subset(view, [])
    return replace(view, samples=Runs(view.samples, firsts, counts, step, is_subset=True))
