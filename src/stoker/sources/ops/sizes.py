"""How large each sample is in one field. Where the layout says so, no values are read."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES, Array
from stoker.sources.model.columns import Member
from stoker.sources.model.computed import ComputedPart
from stoker.sources.model.parts import Part
from stoker.sources.model.positions import Positions
from stoker.sources.model.view import View
from stoker.sources.ops.labels import amounts_of
from stoker.sources.ops.sweep import sweep_values

# Gives the size of each of some of a column's own rows.
_Measure: TypeAlias = Callable[[Array], Array]


def sizes_of(view: View, name: str) -> Array:
    """The values in each sample's largest row, or else the number that the field holds."""
    view, layout = replace(view, draw=None), view.layout(name)
    varies = VARIES in layout.element_shape or layout.dtype.hasobject
    if not varies and not any(member.sparse for member in layout.members):
        if set(layout.field.shape) - {1}:
            raise _refusal(view, name, f"every sample is {layout.field}")
        return amounts_of(view, name, "bucket_by")
    if name in view.encodings:
        raise _refusal(view, name, "an image's size is not known before it is decoded")

    sizes, cropped = np.zeros(len(view.samples)), len(view.patch) * layout.patched
    measures = [measure for x in layout.members if (measure := _measure(x, cropped))]
    if len(measures) < len(layout.members):
        for ids, found in sweep_values(view, name, lambda x: (x.ids, _count_values(x.values))):
            sizes[ids] = found
        return sizes
    elements = set(zip(layout.which.ravel().tolist(), layout.offsets.ravel().tolist(), strict=True))
    for ids in view.samples.scan_ids():
        ours, positions = sizes[ids[0] : ids[-1] + 1], Positions.of(view.samples, ids)
        for member, offset in elements:
            used = positions.in_column(layout.members[member].column).run(offset, 1).first
            np.maximum(ours, measures[member](used), out=ours)
    return sizes


def _measure(member: Member, cropped: int) -> _Measure | None:
    """None if only reading tells. Patches bring the last `cropped` axes to one size."""
    column = member.column
    if column.is_variable:
        itemsize = member.ragged.dtype.itemsize if member.ragged else 1
        by_part = [x for part in column.parts if (x := _row_sizes(part, itemsize)) is not None]
        if len(by_part) < len(column.parts):
            return None
        by_row = np.concatenate(by_part)
        return lambda rows: by_row[rows]
    shapes = column.shapes[:, 1 : column.shapes.shape[1] - cropped].tolist()
    of_parts = np.array([_size_of_shape(tuple(shape)) for shape in shapes])

    def measure(rows: Array) -> Array:
        sizes: Array = of_parts[column.row_starts.searchsorted(rows, side="right") - 1]
        if column.offsets is not None:
            stored = column.stored_rows(rows)
            sizes = sizes * (stored.end - stored.first)
        return sizes

    return measure


def _row_sizes(part: Part, itemsize: int) -> Array | None:
    if part.in_memory:
        return None if isinstance(part, ComputedPart) else _count_values(part.values())
    index = part.row_index
    if not index or index.objects is None or index.rows_are_files or len(part.shape) > 1:
        return None
    return part.row_sizes // itemsize


def _count_values(objects: Array) -> Array:
    sizes = np.fromiter(map(_size_of, objects.flat), np.float64, objects.size)
    largest: Array = sizes.reshape(len(objects), -1).max(axis=1)
    return largest


def _size_of(value: Any) -> float:
    if isinstance(value, str):
        return len(value.encode(errors="surrogatepass"))
    if isinstance(value, np.ndarray):
        return _size_of_shape(value.shape)
    return len(value) if hasattr(value, "__len__") else value is not None


@functools.lru_cache(4096)
def _size_of_shape(shape: tuple[int, ...]) -> float:
    """A fraction tells 300 x 400 from 400 x 300, which make a poor batch together."""
    size = float(np.prod(shape))
    return size + 1 / (1 + shape[0]) if len(shape) > 1 and size else size


def _refusal(view: View, name: str, cause: str) -> ConfigError:
    return ConfigError(
        f"{view.table.labels[0]}, field {name!r}: bucket_by= cannot tell sizes apart, because "
        f"{cause}; name a field whose shape varies, or one that holds each sample's length"
    )
