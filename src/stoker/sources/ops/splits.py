"""Disjoint parts that cover a source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.hashing import make_key, permute
from stoker.sources.model.samples import AllRows, id_type
from stoker.sources.model.view import View
from stoker.sources.ops.labels import classes_of
from stoker.sources.ops.strata import deal_by_class
from stoker.sources.ops.subsets import chosen_ids, places_of, runs
from stoker.units import parse_array, parse_count, parse_flag

_AT_ONCE = 1 << 16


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
        is_field = isinstance(by, str) and by in view.fields
        advice = f'; to keep its groups whole, use grouped(by="{by}").split(..., by="file")'
        raise ConfigError(f'by must be "sample" or "file", not {by!r}{advice * is_field}')
    shuffle = parse_flag(shuffle, "shuffle")
    key = make_key("split", parse_count(seed, "seed", minimum=0)) if shuffle else None
    if by == "file" and not _is_each_a_file(view):
        return _split_files(view, fractions, key, stratify)
    sizes = _apportion(fractions, len(view.samples), "samples")
    if stratify is not None:
        codes = classes_of(view, stratify, "stratify").codes
        return [chosen_ids(view, ids) for ids in deal_by_class(codes, sizes, key)]
    if key is not None:
        return [chosen_ids(view, ids) for ids in _deal(sizes, key)]
    firsts = np.cumsum(sizes) - sizes
    return [runs(view, firsts[k : k + 1], sizes[k : k + 1]) for k in range(len(sizes))]


def _is_each_a_file(view: View) -> bool:
    """As in a folder of images, unless groups, or the files of a joined source, hold several."""
    is_grouped = view.samples.groups(np.arange(min(len(view.samples), 1))) is not None
    uncut = tuple(x for x in view.table.columns if len(x.parts) >= len(view.table.labels))
    return not is_grouped and replace(view.table, columns=uncut).rows_are_files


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
    return [chosen_ids(view, places_of(np.isin(parts, used[g]), True)) for g in groups]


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
    """Each part's sorted numbers: the next so many of the permutation that `key` picks."""
    total, ends, largest = int(sizes.sum()), np.cumsum(sizes).tolist(), int(sizes.argmax())

    def pieces(part: int) -> Iterator[Array]:
        for first in range(ends[part] - sizes[part], ends[part], _AT_ONCE):
            places = np.arange(first, min(first + _AT_ONCE, ends[part]))
            yield places if key is None else permute(places, total, key)

    # The largest part is what the others leave, so its share of the permutation is never computed.
    shares: list[Array] = [np.empty(0, np.int64)] * len(sizes)
    is_left = np.ones(total, bool)
    for part in (x for x in range(len(sizes)) if x != largest):
        shares[part], end = np.empty(sizes[part], id_type(total)), 0
        for numbers in pieces(part):
            shares[part][end : (end := end + len(numbers))] = numbers
        shares[part].sort()
        for first in range(0, end, _AT_ONCE):
            is_left[shares[part][first : first + _AT_ONCE]] = False
    shares[largest] = places_of(is_left, True)
    return shares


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
