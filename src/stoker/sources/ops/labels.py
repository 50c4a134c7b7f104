"""Fields that hold one value for each sample: a class, a weight or a length."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.sources.model.view import View
from stoker.sources.ops.statistics import column
from stoker.sources.reading.reader import row_fault

_AT_ONCE = 1 << 18
# Integers that lie this close together are looked up in a table, which is far faster than sorting.
_LONGEST_TABLE = 1 << 16


class Classes(NamedTuple):
    """The classes of a field, numbered in their sorted order."""

    codes: Array  # Of each sample, as int32.
    members: Array  # How many samples each class has.


def classes_of(view: View, name: str, argument: str) -> Classes:
    """`argument` is the one that named the field, for messages."""
    values = _one_each(view, name, argument, "biufOSU", "class, as a whole number or text")
    if values.dtype.kind == "f":  # Caffe stores its labels so.
        _require(view, name, values, values == np.rint(values), f"{argument}= needs a class")
    if values.dtype.hasobject:
        is_class = [isinstance(x, str | bytes | int | np.integer | np.bool_) for x in values]
        _require(view, name, values, np.array(is_class), f"{argument}= needs a class")
        values = np.array([x if isinstance(x, str) else repr(x) for x in values], object)
    codes = np.empty(len(values), np.int32)
    if values.dtype.kind in "biu" and len(values) and _spread(values) < _LONGEST_TABLE:
        least, found = values.min().astype(np.int64), np.zeros(_LONGEST_TABLE, np.int64)
        for piece in _pieces(values):
            codes[piece] = values[piece].astype(np.int64) - least
            found += np.bincount(codes[piece], minlength=len(found))
        table = (np.cumsum(found > 0) - 1).astype(np.int32)
        for piece in _pieces(values):
            codes[piece] = table[codes[piece]]
        return Classes(codes, found[found > 0])
    known, members = np.unique(values, return_counts=True)
    for piece in _pieces(values):
        codes[piece] = known.searchsorted(values[piece])
    return Classes(codes, members)


def amounts_of(view: View, name: str, argument: str) -> Array:
    """A field of finite numbers, none of them negative."""
    values = _one_each(view, name, argument, "biuf", "number")
    if (sample := first_bad_amount(values)) is not None:
        cause = f"{argument}= needs a finite number of at least 0, not {values[sample]}"
        raise _fault(view, name, sample, cause)
    return values


def first_bad_amount(values: Array) -> int | None:
    """The place of one that is negative, infinite or NaN."""
    for piece in _pieces(values):
        if not 0 <= values[piece].min() <= values[piece].max() < np.inf:
            return int(piece.start + np.argmin(np.isfinite(values[piece]) & (values[piece] >= 0)))
    return None


def _one_each(view: View, name: str, argument: str, kinds: str, what: str) -> Array:
    view.layout(name)
    field = view.decoded_fields[name]
    if set(field.shape) - {1} or field.dtype.kind not in kinds or view.layouts[name].content:
        raise ConfigError(
            f"{view.table.labels[0]}, field {name!r}: {argument}= needs one {what} for each "
            f"sample, not {field}"
        )
    return column(replace(view, draw=None), name).reshape(-1)


def _require(view: View, name: str, values: Array, is_good: Array, need: str) -> None:
    if not is_good.all():
        sample = int(is_good.argmin())
        raise _fault(view, name, sample, f"{need}, not {values[sample]!s:.60}")


def _fault(view: View, name: str, sample: int, cause: str) -> DataError:
    return row_fault(view, int(view.samples.rows(np.array([sample]))[0]), name, cause)


def _spread(values: Array) -> int:
    return int(values.max()) - int(values.min())


def _pieces(values: Array) -> Iterator[slice]:
    return (slice(first, first + _AT_ONCE) for first in range(0, len(values), _AT_ONCE))
