"""Fields renamed, repeated or stacked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES
from stoker.native.numbers import number_code
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.view import ORIGIN, View

Names: TypeAlias = str | Sequence[str]


def select(
    view: View, fields: Mapping[str, Names] | Names, concatenate: bool = False, axis: int = 0
) -> View:
    if not isinstance(fields, Mapping):
        listed = (
            list(fields)
            if isinstance(fields, Iterable) and not isinstance(fields, str | range)
            else [fields]
        )
        if not all(isinstance(name, str) for name in listed):
            raise ConfigError(
                f'fields must be names, or look like {{"x": ["a", "b"]}}, not {fields!r}'
            )
        fields = {name: name for name in listed}
    layouts = {
        name: layout_of(view, names)
        for name, names in fields.items()
        if not (view.patch and name == names == ORIGIN)
    }
    if not layouts or (view.patch and ORIGIN in layouts):
        raise ConfigError(f"select needs at least one field, under another name than {ORIGIN!r}")
    return replace(view, layouts=layouts)


def layout_of(view: View, names: Names) -> FieldLayout:
    """One field, or a list of them stacked on a new first axis."""
    if not isinstance(names, list | tuple) or not names:
        return view.layout(names)  # type: ignore[arg-type]
    layouts = [view.layout(name) for name in names]
    view.require_stored_arrays("a stack", names)
    first = layouts[0]
    for name, layout in zip(names, layouts, strict=True):
        if not _stackable(first, layout):
            raise ConfigError(
                f"cannot stack {names[0]!r}, which is {first.field}, with {name!r}, which is "
                f"{layout.field}: their shapes must agree in every file, and both be numbers"
            )
    bases = np.cumsum([0, *(len(layout.members) for layout in layouts)])
    return replace(
        first,
        members=tuple(member for layout in layouts for member in layout.members),
        which=np.stack([layout.which + bases[k] for k, layout in enumerate(layouts)]),
        offsets=np.stack([layout.offsets for layout in layouts]),
        dtype=np.result_type(*(layout.dtype for layout in layouts)),
    )


def _stackable(one: FieldLayout, other: FieldLayout) -> bool:
    if (one.which.shape, one.element_shape) != (other.which.shape, other.element_shape):
        return False
    for axis, length in enumerate(one.element_shape):
        if length == VARIES:
            lengths = [layout.members[0].column.shapes[:, 1 + axis] for layout in (one, other)]
            if not np.array_equal(lengths[0], lengths[1]):
                return False
    return one.dtype == other.dtype or all(number_code(x.dtype) for x in (one, other))
