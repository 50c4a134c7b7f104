"""Some of each row's values, as a smaller part that everything else takes for a stored array."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.open_files import OpenFiles
from stoker.sources.model.group_index import DecodedRows, GroupIndex, ReadBytes
from stoker.sources.model.parts import ArrayPart, Box, ChangedFallback, Fallback, Part, RepeatedPart
from stoker.sources.model.picked_chunks import Pick, picked_index

# A fallback reads over what is left out, up to a gap of this size and so much at a time.
_GAP_BYTES, _READ_BYTES = 1 << 20, 16 << 20


def picked(part: Part, picks: Sequence[Pick]) -> Part:
    """The part with each axis after the rows' indexed on its own. An int drops its axis.

    Indices may come in any order and repeat, but none may be negative or out of range.
    """
    picks = tuple(map(_simplest, picks))
    if all(_is_all(pick, length) for pick, length in zip(picks, part.shape[1:], strict=True)):
        return part
    if own_way := getattr(part, "picked", None):
        made: Part = own_way(tuple(x if isinstance(x, int) else np.asarray(x) for x in picks))
        return made
    if isinstance(part, RepeatedPart):
        return RepeatedPart(take(part.row[np.newaxis], picks)[0, ...], part.shape[0])
    if isinstance(part, _PickedPart | _PickedArray):
        assert part.whole
        return picked(part.whole, _composed(part.picks, picks))
    if part.in_memory:
        return _PickedArray(part, picks)

    rows = part.row_index
    if rows:
        sizes = rows.sizes and functools.partial(_take_sizes, rows.sizes, part.shape, picks)
        rows = rows._replace(references=picked(rows.references, picks), sizes=sizes)
    shape = (part.shape[0], *(len(x) for x in picks if not isinstance(x, int)))
    index = part.index and picked_index(part, picks, cut_at_gaps=True)
    fallback = part.fallback and _PickedFallback(part.fallback, part, picks)
    groups = part.groups and part.groups._replace(
        decode=functools.partial(_decode_picks, part.groups, picks)
    )
    return _PickedPart(
        shape, part.dtype, index, rows, fallback, whole=part, picks=picks, groups=groups
    )


def take(rows: Array, picks: Sequence[Pick]) -> Array:
    """The picks of each row of an array. It is a view if all of them are evenly spaced."""
    rows = rows[(slice(None), *map(_as_view, picks))]
    for axis, pick in enumerate((x for x in picks if not isinstance(x, int)), 1):
        if not isinstance(pick, range):
            rows = rows.swapaxes(0, axis)[pick].swapaxes(0, axis)
    is_view = all(isinstance(pick, int | range) for pick in picks)
    return rows if is_view else np.ascontiguousarray(rows)


def _as_view(pick: Pick) -> int | slice:
    if isinstance(pick, range):
        return slice(pick.start, pick.stop if pick.stop >= 0 else None, pick.step)
    return pick if isinstance(pick, int) else slice(None)


def _simplest(pick: Pick) -> Pick:
    """One form for all picks of the same indices."""
    if not isinstance(pick, range):
        if not np.ndim(pick):
            return int(pick)
        pick = np.array(pick, np.int64)
        if (steps := np.diff(pick)).size and not (steps[0] and (steps == steps[0]).all()):
            return pick
    first, step = int(pick[0]), int(pick[1] - pick[0]) if len(pick) > 1 else 1
    return range(first, first + len(pick) * step, step)


def _is_all(pick: Pick, length: int) -> bool:
    return isinstance(pick, range) and pick == range(length)


def _composed(first: Sequence[Pick], then: Sequence[Pick]) -> list[Pick]:
    later = iter(then)
    return [x if isinstance(x, int) else _within(x, next(later)) for x in first]


def _within(outer: range | Array, pick: Pick) -> Pick:
    if isinstance(pick, np.ndarray):
        return outer.start + pick * outer.step if isinstance(outer, range) else outer[pick]
    return outer[_as_view(pick)]


def _take_sizes(sizes: Callable[[], Array], shape: tuple[int, ...], picks: Sequence[Pick]) -> Array:
    return take(sizes().reshape(shape), picks)


def _decode_picks(
    whole: GroupIndex, picks: Sequence[Pick], group: int, read: ReadBytes
) -> Iterator[DecodedRows]:
    return (x._replace(values=take(x.values, picks)) for x in whole.decode(group, read))


def _excerpts(whole: Part, picks: Sequence[Pick]) -> Iterator[bytes]:
    yield whole.digest
    text = repr([x.tolist() if isinstance(x, np.ndarray) else x for x in picks])
    yield hashlib.blake2b(text.encode(), digest_size=16).digest()


@dataclass(frozen=True, eq=False)
class _PickedPart(Part):
    """The `picks` of a stored part."""

    whole: Part | None = None
    picks: tuple[Pick, ...] = ()

    @property
    def can_map(self) -> bool:
        index = self.index
        return bool(index and not index.codecs and index.objects.can_map and self._uncut.can_map)

    def chunk_addresses(self, open_files: OpenFiles) -> tuple[Array, int, tuple[int, ...]]:
        return self._uncut.chunk_addresses(open_files)

    @functools.cached_property
    def _uncut(self) -> Part:
        """In a mapped file, gaps cost nothing."""
        assert self.whole
        return Part(self.shape, self.dtype, picked_index(self.whole, self.picks, cut_at_gaps=False))

    def excerpts(self) -> Iterator[bytes]:
        assert self.whole
        return _excerpts(self.whole, self.picks)


class _PickedArray(ArrayPart):
    """The `picks` of a part in memory."""

    def __init__(self, whole: Part, picks: tuple[Pick, ...]) -> None:
        super().__init__(take(whole.values(), picks))
        self.whole, self.picks = whole, picks

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _PickedArray, (self.whole, self.picks)

    def excerpts(self) -> Iterator[bytes]:
        return _excerpts(self.whole, self.picks)


class _PickedFallback(ChangedFallback):
    """Reads the stored boxes around the picks, and takes them from those."""

    def __init__(self, inner: Fallback, whole: Part, picks: tuple[Pick, ...]) -> None:
        super().__init__(inner)
        self._rows, self._picks, self._itemsize = whole.shape[0], picks, whole.dtype.itemsize

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        wanted = [self._indices(box) for box in boxes]
        pieces = [self._pieces(indices) for indices in wanted]
        hulls = [
            tuple(slice(int(x[at].min()), int(x[at].max()) + 1) for x, at in zip(a, b, strict=True))
            for a, own in zip(wanted, pieces, strict=True)
            for b in own
        ]
        found = self.inner.read(hulls)
        for indices, own in zip(wanted, pieces, strict=True):
            yield self._put_together(indices, own, found)

    def _indices(self, box: Box) -> list[Array]:
        """The stored indices that a box needs, along each stored axis."""
        sides = itertools.chain(box, itertools.repeat(slice(None)))
        picks: tuple[Pick, ...] = (range(self._rows), *self._picks)
        return [np.array([x] if isinstance(x, int) else x[next(sides)]) for x in picks]

    def _pieces(self, indices: list[Array]) -> list[tuple[Array, ...]]:
        """For each read, which of the `indices` of each axis it gives."""
        by_axis, nbytes = list[list[Array]](), self._itemsize
        for wanted in indices[:0:-1]:
            order = wanted.argsort(kind="stable")
            cuts = np.flatnonzero((np.diff(wanted[order]) - 1) * nbytes > _GAP_BYTES) + 1
            by_axis.insert(0, np.split(order, cuts))
            nbytes *= max(int(np.ptp(wanted[x])) + 1 for x in by_axis[0])
        rows = max(_READ_BYTES // nbytes, self.chunk_rows or 1)
        by_rows = np.array_split(np.arange(len(indices[0])), math.ceil(len(indices[0]) / rows))
        return list(itertools.product(by_rows, *by_axis))

    def _put_together(
        self,
        indices: list[Array],
        pieces: list[tuple[Array, ...]],
        found: Iterator[Array | DataError],
    ) -> Array | DataError:
        whole, error = None, None
        for piece, values in zip(pieces, found, strict=False):
            if isinstance(values, DataError):
                error = error or values
                continue
            if whole is None:
                whole = np.empty([len(x) for x in indices], values.dtype)
            stored = (x[at] - x[at].min() for x, at in zip(indices, piece, strict=True))
            whole[np.ix_(*piece)] = values[np.ix_(*stored)]
        if error:
            return error
        assert whole is not None
        return whole.squeeze(tuple(k for k, x in enumerate(self._picks, 1) if isinstance(x, int)))
