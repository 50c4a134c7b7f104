"""Joins AnnData's sparse matrices, file after file, into one field."""

import collections
import posixpath
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.numbers import number_code
from stoker.sources.formats.conventions.anndata import format_refusal, sparse_format, sparse_shape
from stoker.sources.formats.conventions.constants import RepeatedRows
from stoker.sources.formats.conventions.dtypes import promote
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.frames import gene_names
from stoker.sources.formats.conventions.grids import Grid, align, grid_of_columns
from stoker.sources.formats.conventions.nodes import Group, Variable
from stoker.sources.formats.conventions.offsets import read_offsets, require_inside
from stoker.sources.formats.conventions.pieces import summarise
from stoker.sources.formats.conventions.semantics import Opened
from stoker.sources.model.columns import Column, Member, Sparse
from stoker.sources.model.parts import Part


class Matrix(NamedTuple):
    """One file's sparse matrix."""

    group: Group
    width: int
    offsets: Array
    data: Opened
    indices: Opened


def mixed_storage(name: str, sparse: str, dense: str) -> DataError:
    return DataError(
        f"field {name!r} is sparse in {sparse} but dense in {dense}; open each kind of file as a "
        "source of its own, and put them together with stoker.concat"
    )


class SparseJoiner:
    """The matrices of one field. Their genes are compared as those of a dense matrix are."""

    def __init__(self, field: Wanted, decode: bool, several: bool) -> None:
        self._field, self._decode, self._several = field, decode, several
        self._labels: list[str] = []
        self._width = 0
        self._offsets: list[Array] = []
        self._data: list[Part] = []
        self._indices: list[Part] = []
        self._places: list[Array | None] = []
        self._storage = collections.Counter[str]()
        self._genes: tuple[Grid, str] | None = None
        self._doubts: dict[str, str] = {}
        self._first_label = ""

    def open(self, group: Group, label: str) -> Matrix:
        name, path = self._field.name, self._field.path
        found, what = group.get(path), f"{label}: {path!r}"
        self._first_label = self._first_label or label
        if isinstance(found, Variable):
            raise mixed_storage(name, self._first_label, label)
        if found is None or not (stored_as := sparse_format(found)):
            raise DataError(f"{label} has no sparse matrix {path!r}, unlike {self._first_label}")
        if stored_as != "csr":
            raise DataError(format_refusal(what, stored_as))
        if not (shape := sparse_shape(found)) or not shape[1]:
            raise DataError(f"{what} is a sparse matrix without a shape, or without columns")
        offsets = read_offsets(group, label, posixpath.join(path, "indptr"), name)
        if len(offsets) != shape[0] + 1:
            raise DataError(f"{what} has {shape[0]:,} rows, but an indptr for {len(offsets) - 1:,}")
        data, indices = (self._open_member(group, label, x, offsets) for x in ("data", "indices"))
        if data.rows.shape != indices.rows.shape:
            found_sizes = f"{data.rows.shape[0]:,} values but {indices.rows.shape[0]:,} indices"
            raise DataError(f"{what} has {found_sizes}")
        return Matrix(found, shape[1], offsets, data, indices)

    def add(self, matrix: Matrix, label: str) -> None:
        self._labels.append(label)
        self._width = self._width or matrix.width
        if matrix.width != self._width:
            raise DataError(
                f"field {self._field.name!r} has {self._width:,} columns in {self._labels[0]} but "
                f"{matrix.width:,} in {label}; open each kind of file as a source of its own, "
                ".slice() the columns that they share, and put them together with stoker.concat"
            )
        self._offsets.append(matrix.offsets)
        for parts, opened in ((self._data, matrix.data), (self._indices, matrix.indices)):
            rows = opened.rows
            parts.append((rows if rows.shape[0] else RepeatedRows.zeros_for(rows)).items)
        self._storage[matrix.data.rows.storage] += 1
        self._places.append(self._compare_genes(matrix, label) if self._several else None)

    @property
    def doubts(self) -> list[str]:
        return list(self._doubts.values())

    def finish(self) -> Member:
        name, offsets = self._field.name, tuple(self._offsets)
        storage = summarise(self._storage)
        data = Member.whole(Column(name, tuple(self._data), storage, offsets=offsets))
        column = Column(f"{name} (indices)", tuple(self._indices), storage, offsets=offsets)
        indices = Member.whole(column)
        if len({part.dtype.newbyteorder("=") for part in self._indices}) > 1:
            indices = replace(indices, dtype=np.dtype(np.int64))
        types = zip(self._data, self._labels, strict=True)
        dtype = promote({part.dtype: label for part, label in types}, name)
        sparse = Sparse(indices, self._width, (self._width,) * len(offsets), tuple(self._places))
        return replace(data, dtype=dtype, sparse=sparse)

    def _open_member(self, group: Group, label: str, member: str, offsets: Array) -> Opened:
        path = posixpath.join(self._field.path, member)
        variable = group.variable(label, path)
        rows = variable.rows(0, f"{label}: {path!r}")
        is_fit = number_code(rows.dtype) and (member == "data" or rows.dtype.kind in "iu")
        if len(rows.shape) != 1 or not is_fit:
            raise DataError(
                f"{rows.what} is {rows.dtype} {rows.shape}, but a sparse matrix needs real "
                "numbers and integer indices, along one axis"
            )
        require_inside(offsets, rows, self._field.name)
        return Opened(path, variable, rows)

    def _compare_genes(self, matrix: Matrix, label: str) -> Array | None:
        """Where each of this file's columns goes, if they are put in another order."""
        if not (names := gene_names(matrix.group, self._field.path, matrix.width)):
            return None
        grid = grid_of_columns(names)
        first, first_label = self._genes = self._genes or (grid, label)
        alignment = align(first, grid, 0)
        start = f"{label}: {self._field.path!r} differs from that in {first_label}: it has"
        for found in alignment.remaining:
            self._doubts.setdefault("set", f"{start} {found}; the files are joined as they are")
        for found in () if self._decode else alignment.mendable:
            self._doubts.setdefault("order", f"{start} {found}; decode=True puts it in that order")
        return alignment.places[1].argsort() if self._decode and alignment.places else None
