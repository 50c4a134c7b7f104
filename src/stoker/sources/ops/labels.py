"""Fields that hold one value for each sample: a class, a weight or a length."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.samples import AllRows, Runs
from stoker.sources.model.view import View
from stoker.sources.ops.statistics import column
from stoker.sources.ops.subsets import subset
from stoker.sources.ops.sweep import sweep_values
from stoker.sources.reading.reader import row_fault

_AT_ONCE, _RUN = 1 << 16, 1024
# Integers that lie this close together are looked up in a table, which is far faster than sorting.
_LONGEST_TABLE = 1 << 16

# The size of each class, and what gives the codes of some values.
_Coding: TypeAlias = tuple[Array, Callable[[Array], Array]]


class Classes(NamedTuple):
    """The classes of a field, numbered in their sorted order."""

    codes: Array  # Of each sample, as uint8 if that will do, or else as uint32.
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
    members, code_of = _by_table(values) or _by_sorting(values)
    codes = np.empty(len(values), np.uint8 if len(members) <= 256 else np.uint32)
    for piece in _pieces(values):
        codes[piece] = code_of(values[piece])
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
    if not isinstance(name, str):
        raise ConfigError(
            f"{argument}= takes the name of a field, not a {type(name).__name__}; add values with "
            'stoker.join([source, stoker.Arrays({"name": values})])'
        )
    layout, field = view.layout(name), view.decoded_fields[name]
    if set(field.shape) - {1} or field.dtype.kind not in kinds or layout.content:
        raise ConfigError(
            f"{view.table.labels[0]}, field {name!r}: {argument}= needs one {what} for each "
            f"sample, not {field}"
        )
    return _read(replace(view, draw=None, layouts={name: layout}), name)


def _read(view: View, name: str) -> Array:
    """Reading costs more for each sample than for each value, so long runs are read as samples."""
    count, layout = len(view.samples), view.layouts[name]
    in_order = isinstance(view.samples, AllRows) and all(x.row_map is None for x in layout.columns)
    is_plain = in_order and all(part.objects for x in layout.columns for part in x.parts)
    if not is_plain or count < _AT_ONCE or layout.dtype.hasobject:
        return column(view, name).reshape(-1)
    values, whole = np.empty(count, layout.dtype), count - count % _RUN
    values[whole:] = column(subset(view, slice(whole, None)), name).reshape(-1)
    runs = replace(
        view,
        samples=Runs(view.samples, np.array([0]), np.array([whole // _RUN]), _RUN, is_subset=False),
        layouts={name: _as_run(layout)},
    )
    for piece in sweep_values(runs, name, lambda piece: piece):
        values[:whole].reshape(-1, _RUN)[piece.ids] = piece.values.reshape(-1, _RUN)
    return values


def _as_run(layout: FieldLayout) -> FieldLayout:
    offsets = np.add.outer(np.arange(_RUN), layout.offsets)
    return replace(layout, which=np.broadcast_to(layout.which, offsets.shape), offsets=offsets)


def _require(view: View, name: str, values: Array, is_good: Array, need: str) -> None:
    if not is_good.all():
        sample = int(is_good.argmin())
        raise _fault(view, name, sample, f"{need}, not {values[sample]!s:.60}")


def _fault(view: View, name: str, sample: int, cause: str) -> DataError:
    return row_fault(view, int(view.samples.rows(np.array([sample]))[0]), name, cause)


def _by_sorting(values: Array) -> _Coding:
    known, members = np.unique(values, return_counts=True)
    return members, known.searchsorted


def _by_table(values: Array) -> _Coding | None:
    if values.dtype.kind not in "biu" or not len(values):
        return None
    least = values.min()
    if (length := int(values.max()) - int(least) + 1) > _LONGEST_TABLE:
        return None

    def places(some: Array) -> Array:
        found: Array = np.subtract(some, least, dtype=np.int64, casting="unsafe")
        return found

    counts = np.zeros(length, np.int64)
    for piece in _pieces(values):
        counts += np.bincount(places(values[piece]), minlength=length)
    table = np.cumsum(counts > 0) - 1
    return counts[counts > 0], lambda some: table.take(places(some))


def _pieces(values: Array) -> Iterator[slice]:
    return (slice(first, first + _AT_ONCE) for first in range(0, len(values), _AT_ONCE))
