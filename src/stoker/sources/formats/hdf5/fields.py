"""The `fields` and `sample_axis` arguments, resolved against the first file or group."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import h5py

from stoker.errors import ConfigError, DataError, warn
from stoker.sources.formats.hdf5.access import contents, follow, names_in
from stoker.sources.formats.hdf5.datasets import Dataset
from stoker.sources.formats.hdf5.dtypes import leaves, refuse_references
from stoker.sources.formats.hdf5.matlab import refuse_matlab_group
from stoker.sources.formats.hdf5.netcdf import HIDDEN_PREFIX, is_bare_dimension, variable_named

Fields: TypeAlias = str | Sequence[str] | Mapping[str, str] | None
SampleAxis: TypeAlias = int | Sequence[int | None] | Mapping[str, int | None] | None


class FieldsNeeded(ConfigError):
    """The file is sound, but does not say which of its datasets belong together."""


class Wanted(NamedTuple):
    """One field of the batch."""

    name: str
    path: str
    member: tuple[str, ...]
    sample_axis: int | None


def resolve_fields(group: Any, label: str, fields: Fields, sample_axis: SampleAxis) -> list[Wanted]:
    """A compound dataset gives one field for each member, named "table.member"."""
    paths = _top_level(group, label) if fields is None else _parse_fields(fields)
    axes = _parse_axes(sample_axis, list(paths))
    if fields is None:
        _require_one_length(group, label, axes)
    try:
        found = [x for name in paths for x in _expand(group, label, name, paths[name], axes[name])]
    except DataError as error:
        if fields is None:
            raise FieldsNeeded(f"{error}; pass fields= to leave it out") from error
        raise
    for name in paths if fields is None else ():
        if (own := name.removeprefix(HIDDEN_PREFIX)) != name:
            warn(f"{label}: field {name!r} is netCDF's variable {own!r}; fields= takes that name")
    wanted: dict[str, Wanted] = {}
    for field in found:
        if wanted.setdefault(field.name, field) != field:
            raise ConfigError(f"two of the fields would be named {field.name!r}")
    return list(wanted.values())


def find_dataset(group: Any, label: str, path: str) -> Any:
    found = follow(group, path)
    if not isinstance(found, h5py.Dataset):
        if found is not None:
            refuse_matlab_group(found, f"{label}: {path!r}")
        raise DataError(f"{label} has no dataset {path!r}; {contents(group)}")
    return variable_named(group, path, found)


def _parse_fields(fields: Fields) -> dict[str, str]:
    try:
        names = [fields] if isinstance(fields, str) else list(fields or ())
        paths = dict(fields) if isinstance(fields, Mapping) else {name: name for name in names}
    except TypeError:
        paths = {}
    if not paths or not all(isinstance(x, str) and x for pair in paths.items() for x in pair):
        raise ConfigError(f"fields must be dataset names, or map names to them, not {fields!r}")
    return paths


def _parse_axes(sample_axis: SampleAxis, names: list[str]) -> dict[str, int | None]:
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


def _top_level(group: Any, label: str) -> dict[str, str]:
    paths = {
        name: name
        for name in names_in(group)
        if isinstance(found := follow(group, name), h5py.Dataset) and not is_bare_dimension(found)
    }
    if not paths:
        raise FieldsNeeded(
            f"{label} has no top-level dataset, so pass fields= or groups=; {contents(group)}"
        )
    return paths


def _require_one_length(group: Any, label: str, axes: Mapping[str, int | None]) -> None:
    lengths, shapes = set(), {name: follow(group, name).shape for name in axes}
    for name, axis in axes.items():
        shape = shapes[name] or ()
        lengths.add(
            1 if axis is None else shape[axis] if -len(shape) <= axis < len(shape) else None
        )
    if len(lengths) > 1:
        listed = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
        raise FieldsNeeded(
            f"the datasets of {label} differ in their number of rows, so pass fields= with those "
            f"that belong together: {listed}"
        )


def _expand(group: Any, label: str, name: str, path: str, axis: int | None) -> Iterator[Wanted]:
    # Dataset names may hold dots too, so the longest name that exists is the dataset.
    cuts = [len(path), *(at for at in reversed(range(1, len(path))) if path[at] == ".")]
    cut = next((at for at in cuts if isinstance(follow(group, path[:at]), h5py.Dataset)), len(path))
    dataset = Dataset(find_dataset(group, label, path[:cut]), axis, f"{label}: {path[:cut]!r}")
    members = {"".join(f".{step}" for step in member): member for member in leaves(dataset.dtype)}
    asked = path[cut:]
    chosen = [dotted for dotted in members if f"{dotted}.".startswith(f"{asked}.")]
    if not chosen:
        known = ", ".join(dotted[1:] for dotted in members) or "none"
        raise DataError(f"{dataset.what} has no member {asked[1:]!r}; its members are {known}")
    for dotted in chosen:
        refuse_references(leaves(dataset.dtype)[members[dotted]], dataset.what)
        yield Wanted(name + dotted[len(asked) :], path[:cut], members[dotted], axis)
