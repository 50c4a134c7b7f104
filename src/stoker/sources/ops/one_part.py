"""A view of one file or group alone, in which no shape varies."""

from dataclasses import replace

import numpy as np

from stoker.fields import VARIES, Array
from stoker.sources.model.samples import DerivedSamples, Samples
from stoker.sources.model.view import View


def around(view: View, sample: int) -> View:
    """Samples keep their ids, but only those in the same part as `sample` can be read."""
    store = view.store
    part = store.part_of(view.samples.rows(np.array([sample]))[0])
    only = slice(part, part + 1)
    columns = {column: replace(column, parts=column.parts[only]) for column in store.columns}
    layouts = {}
    for name, layout in view.layouts.items():
        members = tuple(
            replace(member, column=columns[member.column], picks=member.picks[only])
            for member in layout.members
        )
        lengths = zip(layout.element_shape, members[0].shape, strict=True)
        shape = tuple(stored if known == VARIES else known for known, stored in lengths)
        layouts[name] = replace(layout, members=members, element_shape=shape)
    return replace(
        view,
        store=replace(store, labels=store.labels[only], columns=tuple(columns.values())),
        samples=_CountedFrom(view.samples, int(store.starts[part])),
        layouts=layouts,
    )


class _CountedFrom(DerivedSamples):
    def __init__(self, parent: Samples, first_row: int) -> None:
        super().__init__(parent)
        self._first_row = first_row

    def rows(self, ids: Array) -> Array:
        return self.parent.rows(ids) - self._first_row

    def describe(self) -> str:
        return f"{self.parent.describe()}; from row {self._first_row}"
