"""Members that take only some values of each row, from columns of smaller parts."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.sources.model.columns import Column, Member, Sparse
from stoker.sources.model.inner_arrays import inner_part
from stoker.sources.model.parts import Part
from stoker.sources.model.picked_chunks import Pick
from stoker.sources.model.picking import picked
from stoker.sources.model.view import View
from stoker.sources.ops.indexing import Index, is_all, resolve


class MemberSlicer:
    """Slices the members of one view. Those that take the same from a column go on sharing it."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._columns: dict[Hashable, Column] = {}

    def slice(self, name: str, member: Member, indices: Sequence[tuple[int, Index]]) -> Member:
        """`indices` has an entry for each of the member's axes, with its number in the field."""
        if all(is_all(index) for _, index in indices):
            return member
        if member.meaning:
            member = replace(member, meaning=member.meaning.sliced([x for _, x in indices]))
        if member.sparse:
            try:
                return replace(member, sparse=_some_places(member.sparse, *indices[0]))
            except ConfigError as error:
                raise self.error(name, member.column, 0, error) from None
        if member.column.offsets:
            (axis, first), *indices = indices
            if not is_all(first):
                cause = f"axis {axis} is ragged, so it takes only ':'; PadTo gives it one length"
                raise self.error(name, member.column, 0, cause)
        rank = len(member.column.row_shape)
        if all(is_all(index) for _, index in indices[rank:]):
            indices = indices[:rank]
        else:
            member = self._with_inner_axes(name, member)
        picks = self._picks(name, member.column, indices)
        key = member.column, tuple((k, *map(_hashable, x)) for k, x in picks.items())
        if key not in self._columns:
            parts = tuple(picked(x, picks[x.shape[1:]]) for x in member.column.parts)
            is_same = parts == member.column.parts
            self._columns[key] = member.column if is_same else replace(member.column, parts=parts)
        return replace(member, column=self._columns[key])

    def error(self, name: str, column: Column, part: int, cause: object) -> ConfigError:
        return ConfigError(f"{self._view.table.labels_of(column)[part]}, field {name!r}: {cause}")

    def _with_inner_axes(self, name: str, member: Member) -> Member:
        """The same values, with the axes of the array inside a record as the column's own."""
        key = member.column, member.stored, member.inner_shape
        if key not in self._columns:
            parts: list[Part] = []
            for part, stored in zip(member.column.parts, member.stored, strict=True):
                try:
                    parts.append(inner_part(part, stored, member.inner_shape))
                except ConfigError as error:
                    raise self.error(name, member.column, len(parts), error) from None
            self._columns[key] = replace(member.column, name=member.name, parts=tuple(parts))
        stored_alone = tuple(x._replace(offset=0) for x in member.stored)
        return replace(member, column=self._columns[key], stored=stored_alone, inner_shape=())

    def _picks(
        self, name: str, column: Column, indices: Sequence[tuple[int, Index]]
    ) -> dict[tuple[int, ...], list[Pick]]:
        """For each shape that the column's rows have."""
        shapes, picks, errors = [part.shape[1:] for part in column.parts], {}, {}
        for shape in dict.fromkeys(shapes):
            try:
                picks[shape] = [resolve(x, n, k) for (k, x), n in zip(indices, shape, strict=True)]
            except ConfigError as error:
                errors[shape] = str(error)
        if not errors:
            return picks
        fails = np.array([shape in errors for shape in shapes])
        part = self._first_in_use(column, fails) if picks else 0
        if part is not None:
            raise self.error(name, column, part, errors[shapes[part]])
        # Nothing is read from a part that a subset left out, so it only needs the others' shape.
        usual = next(iter(picks.values()))
        unread: list[Pick] = [
            0 if isinstance(x, int) else np.zeros(len(x), np.int64) for x in usual
        ]
        return picks | dict.fromkeys(errors, unread)

    def _first_in_use(self, column: Column, flagged: Array) -> int | None:
        for _, rows in self._view.samples.scan():
            parts = column.part_at(rows)
            if (found := parts[flagged[parts]]).size:
                return int(found[0])
        return None


def _hashable(pick: Pick) -> Hashable:
    return pick.tobytes() if isinstance(pick, np.ndarray) else pick


def _some_places(sparse: Sparse, axis: int, index: Index) -> Sparse:
    pick = resolve(index, sparse.width, axis)
    if isinstance(pick, int):
        raise ConfigError(f"sparse rows keep their axis; write [{index}] for {index}")
    if len(np.unique(pick)) < len(pick):
        raise ConfigError("a slice of sparse rows cannot repeat an index")
    # The last entry is for the -1 of a place that was left out before.
    moved = np.full(sparse.width + 1, -1, np.int64)
    moved[pick] = np.arange(len(pick))
    distinct = {id(x): x for x in sparse.places}
    places = {key: moved[:-1] if x is None else moved[x] for key, x in distinct.items()}
    return sparse._replace(width=len(pick), places=tuple(places[id(x)] for x in sparse.places))
