"""Fields picked, renamed, repeated or combined."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from stoker.errors import ConfigError
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.ops.combining import concatenated, stacked
from stoker.units import parse_flag

Names: TypeAlias = str | Sequence[str]


def select(view: View, fields: Mapping[str, Names] | Names, concatenate: bool, axis: int) -> View:
    if not isinstance(axis, numbers.Integral):
        raise ConfigError(f"axis must be an integer, not {axis!r}")
    if not parse_flag(concatenate, "concatenate") and axis:
        raise ConfigError("axis goes with concatenate=True; a stack is made on a new first axis")
    if concatenate and not isinstance(fields, Mapping):
        raise ConfigError('concatenate=True needs a name for the result, as in {"x": ["a", "b"]}')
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
        name: layout_of(view, names, int(axis) if concatenate else None)
        for name, names in fields.items()
        if not (view.patch and name == names == ORIGIN)
    }
    if not layouts or (view.patch and ORIGIN in layouts):
        raise ConfigError(f"select needs at least one field, under another name than {ORIGIN!r}")
    return replace(view, layouts=layouts)


def layout_of(view: View, names: Names, axis: int | None = None) -> FieldLayout:
    """One field, or a list of them: concatenated along `axis`, or stacked on a new first one."""
    if not isinstance(names, list | tuple) or not names:
        return view.layout(names)  # type: ignore[arg-type]
    operands = [(name, view.layout(name)) for name in names]
    view.require_stored_arrays("a stack", names)
    return stacked(view, operands) if axis is None else concatenated(view, operands, axis)
