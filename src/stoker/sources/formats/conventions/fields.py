"""The `fields` and `sample_axis` arguments, resolved against the first file or group."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from stoker.errors import ConfigError, DataError
from stoker.sources.formats.conventions.dtypes import leaves
from stoker.sources.formats.conventions.nodes import Group, Variable

Fields: TypeAlias = str | Sequence[str] | Mapping[str, str] | None
SampleAxis: TypeAlias = int | Sequence[int | None] | Mapping[str, int | None] | None


class FieldsNeeded(ConfigError):
    """The file is sound, but does not say which of its variables belong together."""


class Wanted(NamedTuple):
    """One field of the batch."""

    name: str
    path: str
    member: tuple[str, ...]
    sample_axis: int | None


def resolve_fields(
    group: Group, label: str, fields: Fields, sample_axis: SampleAxis
) -> list[Wanted]:
    """A compound variable gives one field for each member, named "table.member"."""
    paths = parse_fields(group.default_fields(label) if fields is None else fields, group.noun)
    axes = parse_axes(sample_axis, list(paths))
    try:
        if fields is None:
            _require_one_length(group, label, axes)
        found = [x for name in paths for x in _expand(group, label, name, paths[name], axes[name])]
    except DataError as error:
        if fields is None:
            raise FieldsNeeded(f"{error}; pass fields= to leave it out") from error
        raise
    wanted: dict[str, Wanted] = {}
    for field in found:
        if wanted.setdefault(field.name, field) != field:
            raise ConfigError(f"two of the fields would be named {field.name!r}")
    return list(wanted.values())


def parse_fields(fields: Fields, noun: str = "dataset") -> dict[str, str]:
    """The path of each field, by its name in the batch."""
    try:
        names = [fields] if isinstance(fields, str) else list(fields or ())
        paths = dict(fields) if isinstance(fields, Mapping) else {name: name for name in names}
    except TypeError:
        paths = {}
    if not paths or not all(isinstance(x, str) and x for pair in paths.items() for x in pair):
        raise ConfigError(f"fields must be {noun} names, or map names to them, not {fields!r}")
    return paths


def parse_axes(sample_axis: SampleAxis, names: list[str]) -> dict[str, int | None]:
    axes: dict[str, Any]
    if isinstance(sample_axis, Mapping):
        axes = dict.fromkeys(names, 0) | dict(sample_axis)
    elif isinstance(sample_axis, Sequence) and len(sample_axis) == len(names):
        axes = dict(zip(names, sample_axis, strict=True))
    else:
        axes = dict.fromkeys(names, sample_axis)
    if len(axes) > len(names) or not all(
        isinstance(x, numbers.Integral | None) for x in axes.values()
    ):
        raise ConfigError(
            f"sample_axis must be an int or None, or one for each of {names}, not {sample_axis!r}"
        )
    return {name: None if axis is None else int(axis) for name, axis in axes.items()}


def _require_one_length(group: Group, label: str, axes: Mapping[str, int | None]) -> None:
    lengths, shapes = set(), {name: _shape_at(group, name) for name in axes}
    for name, axis in axes.items():
        shape = shapes[name]
        lengths.add(
            1 if axis is None else shape[axis] if -len(shape) <= axis < len(shape) else None
        )
    if len(lengths) > 1:
        listed = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
        raise FieldsNeeded(
            f"the {group.noun}s of {label} differ in their number of rows, so pass fields= with "
            f"those that belong together: {listed}"
        )


def _shape_at(group: Group, path: str) -> tuple[int, ...]:
    found = group.get(path)
    return found.shape if isinstance(found, Variable) else ()


def _expand(group: Group, label: str, name: str, path: str, axis: int | None) -> Iterator[Wanted]:
    # Names may hold dots too, so the longest name that exists is the variable.
    cuts = [len(path), *(at for at in reversed(range(1, len(path))) if path[at] == ".")]
    cut = next((at for at in cuts if isinstance(group.get(path[:at]), Variable)), len(path))
    rows = group.variable(label, path[:cut]).rows(axis, f"{label}: {path[:cut]!r}")
    members = {"".join(f".{step}" for step in member): member for member in leaves(rows.dtype)}
    asked = path[cut:]
    chosen = [dotted for dotted in members if f"{dotted}.".startswith(f"{asked}.")]
    if not chosen:
        known = ", ".join(dotted[1:] for dotted in members) or "none"
        raise DataError(f"{rows.what} has no member {asked[1:]!r}; its members are {known}")
    for dotted in chosen:
        rows.require_values(leaves(rows.dtype)[members[dotted]])
        yield Wanted(name + dotted[len(asked) :], path[:cut], members[dotted], axis)
