"""Arrays in memory whose rows differ in length: lists of arrays, and sparse matrices."""

from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array, Field
from stoker.native.numbers import number_code
from stoker.sources.formats.conventions.dtypes import leaves
from stoker.sources.model.columns import Column, Member, Sparse
from stoker.sources.model.parts import ArrayPart


def flattened(name: str, value: Any) -> tuple[Array, tuple[Array] | None] | None:
    """A list of arrays or lists that differ in shape, as one array and the offsets of its rows.

    If more than their first axes differ, they stay an object array. None for any other value.
    """
    if not isinstance(value, list | tuple) or not all(map(_has_length, value)):
        return None
    if all(isinstance(row, list | tuple) for row in value) and len(set(map(len, value))) < 2:
        return None
    try:
        rows = [np.asarray(row) for row in value]
    except (TypeError, ValueError, RuntimeError):
        return None
    if len({row.shape for row in rows}) < 2:
        return None
    if any(map(np.ma.is_masked, value)):
        raise DataError(f"{name!r} has masked values; say what stands for them, with .filled(nan)")
    # An empty list says nothing of the type or of the other axes.
    filled = [row for row in rows if len(row)]
    kinds = {(row.ndim, row.dtype if row.dtype.names else None) for row in filled}
    if len(kinds) != 1 or not all(map(_holds_numbers, {row.dtype for row in filled})):
        raise ConfigError(
            f"{name!r} cannot be made an array: rows that differ in shape must all be numbers, "
            "with the same number of axes"
        )
    if len({row.shape[1:] for row in filled}) == 1:
        return np.concatenate(filled), (np.cumsum([0, *map(len, rows)], dtype=np.int64),)
    dtype, objects = np.result_type(*{row.dtype for row in filled}), np.empty(len(rows), object)
    for number, row in enumerate(rows):
        missing = (0,) * (filled[0].ndim - row.ndim)
        objects[number] = row.astype(dtype, copy=False).reshape(row.shape + missing)
    return objects, None


def content_of(objects: Array) -> Field | None:
    """What they all are, if they are arrays of numbers of one type and with as many axes."""
    first, shapes = objects.flat[0], set()
    if not isinstance(first, np.ndarray) or not first.ndim or first.dtype.names:
        return None
    if not _holds_numbers(first.dtype):
        return None
    for value in objects.flat:
        if not isinstance(value, np.ndarray) or (value.ndim, value.dtype) != (
            first.ndim,
            first.dtype,
        ):
            return None
        shapes.add(value.shape)
    shape = [x[0] if len(set(x)) == 1 else VARIES for x in zip(*shapes, strict=True)]
    # Arrays of one shape were made objects because others like them differ in length.
    return Field((*shape,) if VARIES in shape else (VARIES, *shape[1:]), first.dtype)


def sparse_member(name: str, matrix: Any) -> Member:
    """Of a SciPy matrix. Its values and indices are not copied."""
    if getattr(matrix, "format", "") != "csr" or matrix.ndim != 2 or not number_code(matrix.dtype):
        raise ConfigError(
            f"{name!r} is a sparse matrix, and Arrays takes those of real numbers in rows (CSR); "
            "pass its .tocsr() or its .toarray()"
        )
    offsets, (count, width) = matrix.indptr.astype(np.int64), matrix.shape
    is_inside = 0 <= offsets[0] <= offsets[-1] <= min(len(matrix.data), len(matrix.indices))
    if len(offsets) != count + 1 or not is_inside or (np.diff(offsets) < 0).any():
        raise DataError(f"the indptr of {name!r} falls, or does not fit its rows and values")

    def member(name: str, values: Array) -> Member:
        # A part must have a row, even if the matrix is all zeros.
        part = ArrayPart(values[: offsets[-1]] if offsets[-1] else np.zeros(1, values.dtype))
        return Member.whole(Column(name, (part,), offsets=(offsets,)))

    sparse = Sparse(member(f"{name} (indices)", matrix.indices), width, (width,), (None,))
    return replace(member(name, matrix.data), sparse=sparse)


def _has_length(row: Any) -> bool:
    return isinstance(row, list | tuple) or bool(getattr(row, "ndim", 0))


def _holds_numbers(dtype: np.dtype[Any]) -> bool:
    return all(number_code(x.dtype) or x.dtype.kind == "c" for x in leaves(dtype).values())
