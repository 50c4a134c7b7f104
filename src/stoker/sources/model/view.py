"""The one form that every source takes inside, however its methods were stacked."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stoker.codecs.images import Encoding
from stoker.errors import ConfigError
from stoker.fields import VARIES, Array, Field
from stoker.sources.model.samples import AllRows, Samples
from stoker.sources.model.table import Column, Member, Table

ORIGIN = "_origin"


class RowCopy(NamedTuple):
    """One copy that helps fill a field: consecutive rows of a member, to evenly spaced elements."""

    member: Member
    offset: int  # From the sample's first row.
    rows: int
    first_element: int
    element_step: int


@dataclass(frozen=True, eq=False)
class FieldLayout:
    """How a field is put together: an array of elements, each a row of a member or a patch of it.

    A plain field has one element. Stacking and windows add axes to the array.
    """

    members: tuple[Member, ...]
    which: Array  # For each element, an index into `members`.
    offsets: Array  # For each element, its row counted from the sample's first.
    element_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    patched: bool = False

    @classmethod
    def of(cls, member: Member) -> "FieldLayout":
        zero = np.zeros((), np.int64)
        return cls((member,), zero, zero, member.shape, member.dtype)

    @property
    def field(self) -> Field:
        return Field(self.which.shape + self.element_shape, self.dtype)

    def copies(self) -> Iterator[RowCopy]:
        """The fewest copies that fill all the elements."""
        for index, member in enumerate(self.members):
            places = np.flatnonzero(self.which == index)
            offsets, steps = self.offsets.ravel()[places], np.diff(places)
            broken = np.diff(offsets) != 1
            broken[1:] |= (steps[1:] != steps[:-1]) & ~broken[:-1]
            firsts = [0, *(np.flatnonzero(broken) + 1).tolist()]
            for first, end in zip(firsts, [*firsts[1:], len(places)], strict=True):
                step = int(steps[first]) if end - first > 1 else 1
                yield RowCopy(member, int(offsets[first]), end - first, int(places[first]), step)


@dataclass(frozen=True, eq=False)
class View:
    """A source as the reading code sees it: a table, the samples in it, and each field's layout.

    `subset`, `select`, `windows` and `patches` each make a new view of the same table, so one
    reader serves every format and every combination of them.
    """

    table: Table
    samples: Samples
    layouts: Mapping[str, FieldLayout]
    row_step: int = 1  # The stored rows between neighbouring samples.
    patch: tuple[int, ...] = ()

    @classmethod
    def of(cls, table: Table, members: Mapping[str, Member]) -> "View":
        layouts = {name: FieldLayout.of(member) for name, member in members.items()}
        return cls(table, AllRows(int(table.starts[-1])), layouts)

    @functools.cached_property
    def fields(self) -> dict[str, Field]:
        fields = {name: layout.field for name, layout in self.layouts.items()}
        if self.patch:
            fields[ORIGIN] = Field((len(self.patch),), np.int64)
        return fields

    @functools.cached_property
    def encodings(self) -> dict[str, Encoding]:
        """The fields whose stored values stand for images."""
        encodings = {name: layout.members[0].encoding for name, layout in self.layouts.items()}
        return {name: encoding for name, encoding in encodings.items() if encoding}

    @property
    def decoded_fields(self) -> dict[str, Field]:
        return self.fields | {name: encoding.field for name, encoding in self.encodings.items()}

    def with_columns(self, change: Callable[[Column], Column], parts: slice) -> "View":
        """This view of changed columns, which continue through those `parts` of the old ones."""
        changed = {column: change(column) for column in self.table.columns}

        def moved(member: Member) -> Member:
            column = changed.get(member.column, member.column)
            return replace(member, column=column, stored=member.stored[parts])

        table = replace(self.table, labels=self.table.labels[parts], columns=(*changed.values(),))
        layouts = {
            name: replace(layout, members=tuple(map(moved, layout.members)))
            for name, layout in self.layouts.items()
        }
        return replace(self, table=table, layouts=layouts)

    def layout(self, name: str) -> FieldLayout:
        if not isinstance(name, str) or name not in self.layouts:
            raise ConfigError(f"there is no field {name!r}; the fields are {list(self.layouts)}")
        return self.layouts[name]

    def name(self, sample: int) -> str:
        return self.table.name_row(int(self.samples.rows(np.array([sample]))[0]))

    def require_stored_arrays(self, what: str, names: Iterable[str]) -> None:
        if encoded := [name for name in names if name in self.encodings]:
            raise ConfigError(
                f"{what} cannot be made of {encoded[0]!r}, which lies in image files; use "
                "select() to repeat it, and transforms such as RandomCrop"
            )

    @property
    def shapes_vary(self) -> bool:
        return any(VARIES in layout.element_shape for layout in self.layouts.values())

    def require_fixed_shapes(self) -> None:
        for name, layout in self.layouts.items():
            if VARIES in layout.element_shape:
                shapes = layout.members[0].column.shapes[:, 1:]
                other = int((shapes != shapes[0]).any(axis=1).argmax())
                raise ConfigError(
                    f"field {name!r} is {tuple(shapes[0].tolist())} in {self.table.labels[0]} but "
                    f"{tuple(shapes[other].tolist())} in {self.table.labels[other]}; samples of "
                    "different shapes make a batch only through .patches(size), with a size that "
                    "crops every axis that differs, or through the transforms Resize and PadTo"
                )
