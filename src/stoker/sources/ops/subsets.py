"""Subsets and splits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.native.hashing import make_key, permute
from stoker.sources.model.samples import AllRows, Chosen, DerivedSamples, Runs
from stoker.sources.model.view import View
from stoker.units import parse_array, parse_count, parse_flag


def parse_ids(indices: Any, count: int) -> Array:
    """A new int64 array of sample ids. Negative indices count from the end."""
    given = parse_array(indices, "indices", longest=2 * count)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ConfigError(f"indices must be a list of integers, not {given.dtype} {given.shape}")
    outside = (given < -count) | (given >= count)
    if outside.any():
        raise ConfigError(f"index {given[outside][0]} is out of range for {count} samples")
    ids = given.astype(np.int64)
    ids[ids < 0] += count
    return ids


def subset(view: View, indices: Any) -> View:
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
            return _runs(view, firsts, counts, chosen.step)
        indices = np.arange(chosen.start, chosen.stop, chosen.step) if chosen else []
    indices = parse_array(indices, "indices", longest=2 * count)
    if indices.dtype == bool:
        if indices.shape != (count,):
            raise ConfigError(f"a mask of {count} samples cannot have shape {indices.shape}")
        indices = np.flatnonzero(indices)
    return replace(view, samples=Chosen(view.samples, parse_ids(indices, count)))


def split(view: View, fractions: Sequence[float], seed: int, by: str, shuffle: bool) -> list[View]:
    if not isinstance(by, str) or by not in ("sample", "file"):
        raise ConfigError(f'by must be "sample" or "file", not {by!r}')
    shuffle = parse_flag(shuffle, "shuffle")
    key = make_key("split", parse_count(seed, "seed", minimum=0)) if shuffle else None
    if by == "file" and not view.table.rows_are_files:
        return _split_files(view, fractions, key)
    sizes = _apportion(fractions, len(view.samples), "samples")
    if key is not None:
        return [subset(view, ids) for ids in _deal(sizes, key)]
    firsts = np.cumsum(sizes) - sizes
    return [_runs(view, firsts[k : k + 1], sizes[k : k + 1]) for k in range(len(sizes))]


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
    ids = np.arange(len(samples) - 1 if isinstance(samples, Runs) else 0, len(samples))
    return np.array_equal(samples.parent_ids(ids), ids)


def _split_files(view: View, fractions: Sequence[float], key: int | None) -> list[View]:
    table = view.table
    if isinstance(view.samples, AllRows):
        groups = _deal(_apportion(fractions, len(table.labels), "files or groups"), key)
        return [_runs(view, table.starts[g], np.diff(table.starts)[g]) for g in groups]
    parts = table.part_of(view.samples.rows(np.arange(len(view.samples))))
    used = np.unique(parts)
    groups = _deal(_apportion(fractions, len(used), "files or groups"), key)
    return [subset(view, np.isin(parts, used[g])) for g in groups]


def _runs(view: View, firsts: Array, counts: Array, step: int = 1) -> View:
    if not counts.sum():
        return subset(view, [])
    return replace(view, samples=Runs(view.samples, firsts, counts, step, is_subset=True))


def _deal(sizes: Array, key: int | None) -> list[Array]:
    order = np.arange(sizes.sum())
    if key is not None:
        permute(order, len(order), key)
    return [np.sort(share) for share in np.split(order, np.cumsum(sizes)[:-1])]


def _apportion(fractions: Sequence[float], total: int, unit: str) -> Array:
    """Sizes that sum to `total`, with at least one for every fraction above zero."""
    shares = parse_array(fractions, "fractions").ravel()
    valid = shares.dtype.kind in "iuf" and (shares >= 0).all()
    if valid and shares.dtype.kind in "iu" and shares.sum() == total:
        return shares.astype(np.int64)
    if not valid or abs(shares.sum() - 1) > 1e-6:
        raise ConfigError(f"fractions must sum to 1, or be counts that sum to {total}: {fractions}")
    if np.count_nonzero(shares) > total:
        raise ConfigError(f"{total} {unit} cannot be split into {np.count_nonzero(shares)} parts")
    ends = np.rint(np.cumsum(shares) / shares.sum() * total).astype(np.int64)
    sizes: Array = np.diff(ends, prepend=0)
    for starved in np.flatnonzero((sizes == 0) & (shares > 0)):
        sizes[sizes.argmax()] -= 1
        sizes[starved] = 1
    return sizes
