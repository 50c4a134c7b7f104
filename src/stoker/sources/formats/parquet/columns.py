"""Makes a column of one leaf of all the files."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import VARIES, Array
from stoker.io.objects import EXTENT
from stoker.io.remote.client import RefusedError
from stoker.sources.formats.parquet.cells import Cells, Form, byte_values
from stoker.sources.formats.parquet.file import ParquetFile
from stoker.sources.formats.parquet.leaves import SchemaLeaf
from stoker.sources.formats.progress import Progress
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.group_index import DecodedRows, GroupIndex, ReadBytes
from stoker.sources.model.identified import IdentifiedPart
from stoker.sources.model.parts import check_shape

# pyarrow decodes about this much at a time, which bounds its memory.
_PIECE_BYTES = 1 << 20
# What the footer does not say is learnt from so many rows. Checkpoints depend on both numbers.
_PROBED_ROWS, _PROBED_BYTES = 256, 1 << 20


class _Stored(NamedTuple):
    """A leaf in one file."""

    file: ParquetFile
    leaf: SchemaLeaf
    chunks: Array

    @property
    def counts(self) -> Array:
        return np.diff(self.file.starts)


def member_of(
    files: Sequence[ParquetFile], leaves: Sequence[SchemaLeaf], progress: Progress
) -> Member:
    """`leaves` has the leaf of each file. They agree in their kind."""
    pairs = progress.counting(zip(files, leaves, strict=True))
    stored = [_Stored(x, leaf, x.chunks_of(leaf)) for x, leaf in pairs]
    first = leaves[0]
    value_bytes = functools.cache(functools.partial(_value_bytes, stored))
    lengths = first.lengths
    if isinstance(first.kind, np.dtype):
        declared = zip(*(leaf.lengths for leaf in leaves), strict=True)
        lengths = tuple(x[0] if len(set(x)) == 1 else VARIES for x in declared)
        lengths = _learn_lengths(stored, lengths, _probe(stored)) if VARIES in lengths else lengths
    form = Form(first, lengths)
    content, to_value, parts = form.content, form.to_value, []
    if not content and isinstance(first.kind, np.dtype) and first.kind.kind in "mM":
        raise DataError(f"{files[0].label}: the lists of times in {first.name!r} make no array")
    for file, leaf, chunks in stored:
        if content and form.is_fixed:
            shape, dtype = content.shape, content.dtype
            sizes = np.full(len(chunks), content.nbytes)
        else:
            shape, dtype = (), np.dtype(object)
            is_text = isinstance(leaf.kind, str) and not leaf.is_image  # Or plain bytes.
            is_unknown = is_text and chunks["has_repeats"].any()
            sizes = _row_sizes(_Stored(file, leaf, chunks), value_bytes() if is_unknown else 0)
        extents = np.zeros(len(chunks), EXTENT)
        extents["offset"], extents["size"] = chunks["offset"], chunks["size"]
        decode = functools.partial(_decode, file, Form(leaf, lengths), sizes)
        groups = GroupIndex("pyarrow", file.objects, extents, file.starts, sizes, decode, to_value)
        shape, identity = (int(file.starts[-1]), *shape), file.digest + leaf.name.encode()
        check_shape(shape, f"{file.label} {leaf.name!r}")
        parts.append(IdentifiedPart(shape, dtype, groups=groups, identity=identity))
    member = Member.whole(Column(first.name, tuple(parts), _storage(stored)))
    return replace(member, ragged=None if form.is_fixed else content, categories=first.class_names)


def first_rows(file: ParquetFile, leaf: SchemaLeaf) -> Cells | None:
    return _probe([_Stored(file, leaf, file.chunks_of(leaf))])


def _decode(
    file: ParquetFile, form: Form, row_sizes: Array, group: int, read: ReadBytes
) -> Iterator[DecodedRows]:
    rows = max(_PIECE_BYTES // max(int(row_sizes[group]), 8), 1)
    return map(form.rows, file.decode(form.leaf, group, rows, read))


def _probe(stored: Sequence[_Stored], first: int = 0) -> Cells | None:
    """The first rows of the first sound row group, among a few from that number on."""
    groups = ((x, group) for x in stored for group in range(len(x.chunks)))
    for (file, leaf, chunks), group in itertools.islice(groups, first, first + 4):
        count = int(file.starts[group + 1] - file.starts[group])
        rows = _PROBED_BYTES * count // max(int(chunks["encoded_size"][group]), 1)
        try:
            return Cells.of(next(file.decode(leaf, group, min(max(rows, 2), _PROBED_ROWS))), leaf)
        except RefusedError:  # The rows may be sound, and the field would then be another.
            raise
        except DataError:  # Reading those rows reports it, or masks them.
            continue
    return None


def _learn_lengths(
    stored: Sequence[_Stored], declared: tuple[int, ...], cells: Cells | None
) -> tuple[int, ...]:
    """Lists have one length if the first rows say so, and every row group's count agrees."""
    if cells is None:
        return declared
    lengths = list(declared)
    for level, (found, bounds) in enumerate(zip(cells.lengths, cells.bounds, strict=False)):
        distinct = np.unique(found[~cells.is_null.repeat(np.diff(bounds))])
        if lengths[level] == VARIES and len(distinct) == 1 and distinct[0]:
            lengths[level] = int(distinct[0])
    if declared[0] == VARIES and (VARIES in lengths or not _all_have(stored, math.prod(lengths))):
        lengths[0] = VARIES
    return tuple(lengths)


def _all_have(stored: Sequence[_Stored], size: int) -> bool:
    """Whether the footers leave room for nothing but rows of `size` values, and null rows."""
    doubted = None
    for x in stored:
        # A null row, and an empty one too, count as one value that is null.
        missing, nulls = x.counts * size - x.chunks["values"], x.chunks["nulls"]
        if (
            (missing < 0) | (missing > nulls * (size - 1)) | (missing % max(size - 1, 1) > 0)
        ).any():
            return False
        if not doubted and len(groups := np.flatnonzero(missing if size > 1 else nulls)):
            doubted = x, int(groups[0])
    if not doubted:
        return True
    (file, leaf, _), group = doubted
    try:
        arrays = file.decode(leaf, group, max(_PROBED_BYTES // size, 1))
        pieces = (Cells.of(array, leaf) for array in arrays)
        return all((x.is_null | (np.diff(x.bounds[-1]) == size)).all() for x in pieces)
    except RefusedError:
        raise
    except DataError:
        return False


def _value_bytes(stored: Sequence[_Stored]) -> int:
    """The mean size of texts or bytes where it is largest: at the start, the middle or the end."""
    last = sum(len(x.chunks) for x in stored) - 1
    probed = (_probe(stored, group) for group in {0, last // 2, last})
    bounds = [byte_values(x.values)[1] for x in probed if x is not None and len(x.values)]
    return max((int(x[-1] - x[0]) // (len(x) - 1) for x in bounds), default=0)


def _row_sizes(stored: _Stored, value_bytes: int) -> Array:
    """About what a decoded row of each group takes. Of repeats, only `value_bytes` tells."""
    leaf, chunks = stored.leaf, stored.chunks
    if isinstance(leaf.kind, np.dtype):
        nbytes = chunks["values"] * leaf.kind.itemsize
    else:
        repeated = chunks["values"] * value_bytes * chunks["has_repeats"]
        nbytes = np.maximum(chunks["encoded_size"], repeated)
    sizes: Array = -(-nbytes // stored.counts)
    return sizes


def _storage(stored: Sequence[_Stored]) -> str:
    counts = np.concatenate([x.counts for x in stored])
    codecs = sorted({codec for x in stored for codec in x.file.codecs[x.leaf.number]})
    return f"{len(counts):,} row groups of up to {counts.max():,} rows, {' and '.join(codecs)}"
