"""What users write in `np.s_[...]`, as the indices that it takes along each axis."""

import numbers
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.sources.model.picked_chunks import Pick

# Along one axis, before its length is known. An array is of integers, or a mask.
Index = int | slice | Array

ALL = slice(None)


def parse_indices(given: Any, rank: int, what: str) -> list[Index]:
    """One for each of `rank` axes."""
    entries = list(given) if isinstance(given, tuple) else [given]
    dots = [k for k, entry in enumerate(entries) if entry is Ellipsis]
    if len(dots) > 1:
        raise ConfigError(f"{what}: a slice can have only one '...'")
    if (count := len(entries) - len(dots)) > rank:
        raise ConfigError(
            f"{what}: the slice has {count} axes, but a sample has {rank}; samples are chosen "
            "with subset()"
        )
    at = dots[0] if dots else len(entries)
    entries[at : at + 1] = [ALL] * (rank - count)
    return [_parse(entry, what) for entry in entries]


def is_all(index: Index) -> bool:
    """Whether it takes an axis as it is, whatever its length."""
    return isinstance(index, slice) and index == ALL


def resolve(index: Index, length: int, axis: int) -> Pick:
    """The error says why it cannot be taken from an axis of this length."""
    where = f"axis {axis}, whose length is {length}"
    pick: Pick
    if isinstance(index, slice):
        backwards = (index.step or 1) < 0
        low, high = -length - backwards, length - backwards
        starts_outside = index.start is not None and not -length <= index.start <= high
        if starts_outside or (index.stop is not None and not low <= index.stop <= length):
            raise ConfigError(f"the slice {_text(index)} is out of range for {where}")
        pick = range(length)[index]
    elif isinstance(index, np.ndarray) and index.dtype == bool:
        if len(index) != length:
            raise ConfigError(f"a mask of {len(index)} values does not fit {where}")
        pick = np.flatnonzero(index)
    else:
        for extreme in [index] if isinstance(index, int) else (index.min(), index.max()):
            if not -length <= int(extreme) < length:
                raise ConfigError(f"index {extreme} is out of range for {where}")
        return index % length if isinstance(index, int) else index.astype(np.int64) % length
    if not len(pick):
        taken = _text(index) if isinstance(index, slice) else "its mask"
        advice = "; to wrap around its end, list the indices" * _starts_after_stop(index, length)
        raise ConfigError(f"the slice is empty: {taken} takes nothing from {where}{advice}")
    return pick if len(pick) > 1 else range(pick[0], pick[0] + 1)


def _starts_after_stop(index: Index, length: int) -> bool:
    """As a box across the longitude 0 does."""
    if not isinstance(index, slice):
        return False
    start, stop, step = index.indices(length)
    return step > 0 and start > stop


def _parse(entry: Any, what: str) -> Index:
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        if all(x is None or _is_integer(x) for x in bounds) and entry.step != 0:
            start, stop, step = (None if x is None else int(x) for x in bounds)
            step = None if step == 1 else step
            return slice(None if start == 0 and step is None else start, stop, step)
    elif _is_integer(entry):
        return int(entry)
    else:
        try:
            indices = np.array(entry)
        except (TypeError, ValueError):
            indices = np.array(None)
        if indices.shape == (0,):
            raise ConfigError(f"{what}: the slice is empty: it has a list of no indices")
        if indices.ndim == 1 and indices.dtype.kind in "iub":
            return indices
        if indices.ndim == 0 and indices.dtype.kind in "iu":
            return int(indices)
    raise ConfigError(
        f"{what}: an axis is indexed by an integer, a slice of integers whose step is not 0, a "
        f"list of integers or a mask, not {entry!r}"
    )


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _text(index: slice) -> str:
    bounds = (index.start, index.stop, index.step)
    return ":".join("" if x is None else str(x) for x in bounds).removesuffix(":") or ":"
