"""A view of one file or group alone, in which no shape varies."""

from dataclasses import replace

import numpy as np

from stoker.fields import VARIES, Array
from stoker.sources.model.samples import DerivedSamples, Samples
from stoker.sources.model.view import View


def around(view: View, sample: int) -> View:
    """Samples keep their ids, but only those in the same part as `sample` can be read."""
    part = view.table.part_of(view.samples.rows(np.array([sample]))[0])
    only = slice(part, part + 1)
    alone = view.with_columns(lambda column: replace(column, parts=column.parts[only]), only)
    layouts = {}
    for name, layout in alone.layouts.items():
        lengths = zip(layout.element_shape, layout.members[0].shape, strict=True)
        shape = tuple(stored if known == VARIES else known for known, stored in lengths)
        layouts[name] = replace(layout, element_shape=shape)
    samples = _CountedFrom(view.samples, int(view.table.starts[part]))
    return replace(alone, samples=samples, layouts=layouts)


class _CountedFrom(DerivedSamples):
    """The same samples, with their rows counted from the start of one part."""

    def __init__(self, parent: Samples, first_row: int) -> None:
        super().__init__(parent)
        self._first_row = first_row

    def rows(self, ids: Array) -> Array:
        return self.parent.rows(ids) - self._first_row

    def describe(self) -> str:
        return f"{self.parent.describe()}; from row {self._first_row}"
