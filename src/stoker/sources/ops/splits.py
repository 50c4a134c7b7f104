"""Disjoint parts that cover a source."""

from collections.abc import Sequence

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.hashing import make_key, permute
from stoker.sources.model.samples import AllRows
from stoker.sources.model.view import View
from stoker.sources.ops.labels import classes_of
from stoker.sources.ops.strata import deal_by_class
from stoker.sources.ops.subsets import runs, subset
from stoker.units import parse_array, parse_count, parse_flag


def split(
    view: View,
    fractions: Sequence[float],
    seed: int,
    by: str,
    shuffle: bool,
    stratify: str | None = None,
) -> list[View]:
    view.require_no_draw("a split")
    if not isinstance(by, str) or by not in ("sample", "file"):
        raise ConfigError(f'by must be "sample" or "file", not {by!r}')
    shuffle = parse_flag(shuffle, "shuffle")
    key = make_key("split", parse_count(seed, "seed", minimum=0)) if shuffle else None
    if by == "file" and (not view.table.rows_are_files or _is_grouped(view)):
        return _split_files(view, fractions, key, stratify)
    sizes = _apportion(fractions, len(view.samples), "samples")
    if stratify is not None:
        codes = classes_of(view, stratify, "stratify").codes
        return [subset(view, ids) for ids in deal_by_class(codes, sizes, key)]
    if key is not None:
        return [subset(view, ids) for ids in _deal(sizes, key)]
    firsts = np.cumsum(sizes) - sizes
    return [runs(view, firsts[k : k + 1], sizes[k : k + 1]) for k in range(len(sizes))]


def _is_grouped(view: View) -> bool:
    return view.samples.groups(np.arange(min(len(view.samples), 1))) is not None


def _split_files(
    view: View, fractions: Sequence[float], key: int | None, stratify: str | None
) -> list[View]:
    table, starts = view.table, view.table.parts.starts
    if isinstance(view.samples, AllRows) and table.parts.numbers is None and stratify is None:
        groups = _deal(_apportion(fractions, len(table.labels), "files or groups"), key)
        return [runs(view, starts[g], np.diff(starts)[g]) for g in groups]
    parts = view.groups(np.arange(len(view.samples)))
    used = np.unique(parts)
    sizes = _apportion(fractions, len(used), "files or groups")
    if stratify is None:
        groups = _deal(sizes, key)
    else:
        groups = deal_by_class(_class_of_each(view, parts, stratify), sizes, key)
    return [subset(view, np.isin(parts, used[g])) for g in groups]


def _class_of_each(view: View, groups: Array, name: str) -> Array:
    """Of each group in use, where `groups` has that of each sample."""
    codes = classes_of(view, name, "stratify").codes
    _, firsts, which = np.unique(groups, return_index=True, return_inverse=True)
    found: Array = codes[firsts]
    if len(others := np.flatnonzero(codes != found[which])):
        raise ConfigError(
            f'field {name!r}: by="file" with stratify= needs one class in each file or group, but '
            f"{view.name(firsts[which[others[0]]])} and {view.name(others[0])} differ"
        )
    return found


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
