"""A view of one file or group alone, in which no shape varies."""

from dataclasses import replace

import numpy as np

from stoker.fields import VARIES
from stoker.sources.model.columns import Column
from stoker.sources.model.view import View


def around(view: View, sample: int) -> View:
    """Samples keep their ids, but only those in the same part as `sample` can be read."""
    table, row = view.table, view.samples.rows(np.array([sample]))

    def only_its_part(column: Column) -> Column:
        part = int(column.part_at(row)[0])
        return replace(column.only(part), labels=(table.labels_of(column)[part],))

    alone = view.with_columns(only_its_part)
    layouts = dict(alone.layouts)
    for name, layout in alone.layouts.items():
        if layout.varies:
            stored = dict(
                zip(layout.axes_of(layout.members[0]), layout.members[0].shape, strict=True)
            )
            shape = tuple(
                stored[k] if n == VARIES else n for k, n in enumerate(layout.element_shape)
            )
            layouts[name] = replace(layout, element_shape=shape)
    return replace(alone, table=replace(alone.table, own_parts=table.parts), layouts=layouts)
