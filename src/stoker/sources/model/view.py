"""The one form that every source takes inside, however its methods were stacked."""

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from stoker.codecs.images import Encoding
from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.draws import Draw
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.samples import AllRows, Samples
from stoker.sources.model.table import Table

ORIGIN = "_origin"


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
    draw: Draw | None = None  # If set, an epoch has these of the samples, and not each once.

    @classmethod
    def of(cls, table: Table, members: Mapping[str, Member]) -> "View":
        layouts = {name: FieldLayout.of(member) for name, member in members.items()}
        return cls(table, AllRows(table.row_count), layouts)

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
        return self.fields | {
            name: Field(self.layouts[name].outer_shape + x.field.shape, x.field.dtype)
            for name, x in self.encodings.items()
        }

    @property
    def categories(self) -> dict[str, list[Hashable]]:
        """The name of each code, for the fields whose members all agree on them."""
        found = {n: {x.categories for x in y.members} for n, y in self.layouts.items()}
        return {n: list(x) for n, (x, *others) in found.items() if x is not None and not others}

    @property
    def columns(self) -> tuple[Column, ...]:
        """Those that its fields use."""
        return tuple(dict.fromkeys(x for layout in self.layouts.values() for x in layout.columns))

    def with_columns(self, change: Callable[[Column], Column]) -> "View":
        """This view of changed columns. Each has the old one's parts, or `only` one of them."""
        changed = {column: change(column) for column in self.table.columns}
        members = {member for layout in self.layouts.values() for member in layout.members}
        moved = {member: member.moved(changed) for member in members}
        layouts = {
            layout: replace(layout, members=tuple(moved[member] for member in layout.members))
            for layout in self.layouts.values()
        }
        return replace(
            self,
            table=replace(self.table, columns=(*changed.values(),)),
            layouts={name: layouts[layout] for name, layout in self.layouts.items()},
        )

    def with_layouts(self, layouts: Mapping[str, FieldLayout]) -> "View":
        """This view with fields that may use new columns. The table keeps only those in use."""
        view, taken = replace(self, layouts=layouts), set[str]()

        def named_apart(column: Column) -> Column:
            name, number = column.name, 1
            while name in taken:
                name = f"{column.name} ({(number := number + 1)})"
            taken.add(name)
            return column if name == column.name else replace(column, name=name)

        table = replace(self.table, columns=view.columns)
        return replace(view, table=table).with_columns(named_apart)

    def boxing(self, names: Collection[str]) -> "View":
        """This view with those of the fields that vary in shape as arrays of Python objects."""
        boxed = {
            x: replace(x, boxed=True)
            for x in map(self.layout, names)
            if x.varies and not x.dtype.hasobject
        }
        layouts = {
            name: boxed.get(x, x) if name in names else x for name, x in self.layouts.items()
        }
        return replace(self, layouts=layouts) if boxed else self

    @property
    def epoch_length(self) -> int:
        return len(self.samples if self.draw is None else self.draw)

    def groups(self, ids: Array) -> Array:
        """The number of each sample's group, or else of its file."""
        found = self.samples.groups(ids)
        return self.table.part_of(self.samples.rows(ids)) if found is None else found

    def layout(self, name: str) -> FieldLayout:
        if not isinstance(name, str) or name not in self.layouts:
            raise ConfigError(f"there is no field {name!r}; the fields are {list(self.layouts)}")
        return self.layouts[name]

    def name(self, sample: int, field: str | None = None) -> str:
        """Where a sample lies, or one of its fields if each has a file of its own."""
        row = int(self.samples.rows(np.array([sample]))[0])
        return self.table.name_row(row, self.named_column(field))

    def named_column(self, field: str | None) -> Column | None:
        """The field's first column, if it has its own names for its rows."""
        layout = self.layouts.get(field or "")
        return layout.columns[0] if layout and layout.columns[0].parts[0].row_names else None

    def require_no_draw(self, what: str) -> None:
        if self.draw is not None:
            raise ConfigError(f"{what} must come before sample(), which draws anew each epoch")

    def require_stored_arrays(self, what: str, names: Iterable[str]) -> None:
        if encoded := [name for name in names if name in self.encodings]:
            raise ConfigError(
                f"{what} cannot be made of {encoded[0]!r}, which lies in image files; use "
                "select() to repeat it, and transforms such as RandomCrop"
            )

    @property
    def shapes_vary(self) -> bool:
        return any(layout.varies for layout in self.layouts.values())

    def require_fixed_shapes(self) -> None:
        for name, layout in self.layouts.items():
            if layout.varies:
                shapes = self.table.shapes_of(layout.members[0].column)[:, 1:]
                other = int((shapes != shapes[0]).any(axis=1).argmax())
                raise ConfigError(
                    f"field {name!r} is {tuple(shapes[0].tolist())} in {self.table.labels[0]} but "
                    f"{tuple(shapes[other].tolist())} in {self.table.labels[other]}; samples of "
                    "different shapes make a batch only through .patches(size), with a size that "
                    "crops every axis that differs, or through the transforms Resize, PadTo and, "
                    "for the bytes of image files, Decode"
                )
