"""A source's fields, resolved against its first file or group."""

import contextlib
import enum
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stoker.errors import ConfigError, DataError
from stoker.sources.formats.conventions import anndata
from stoker.sources.formats.conventions.arguments import (
    SourceArguments,
    parse_axes,
    split_attribute,
)
from stoker.sources.formats.conventions.dtypes import leaves
from stoker.sources.formats.conventions.nodes import Group, Variable
from stoker.sources.formats.conventions.sample_axis import stored_axes


class FieldsNeeded(ConfigError):
    """The file is sound, but does not say which of its variables belong together."""


class Kind(enum.Enum):
    """What lies at a field's path."""

    ROWS = enum.auto()  # A variable with a row for each sample, or flat ones if it has offsets.
    CATEGORICAL = enum.auto()  # The codes of a categorical that was named as a whole.
    SPARSE = enum.auto()
    CONSTANT = enum.auto()  # A variable that is the same for all rows of a file or group.
    ATTRIBUTE = enum.auto()

    __hash__ = object.__hash__  # An enum's own is slow, and fields are the keys of many dicts.


class Wanted(NamedTuple):
    """One field of the batch. Its axes are counted as they are stored."""

    name: str
    path: str
    member: tuple[str, ...] = ()
    sample_axis: int | None = None
    kind: Kind = Kind.ROWS
    group_axis: int | None = None
    offsets: str = ""  # Their path.


def resolve_fields(group: Group, label: str, request: SourceArguments) -> list[Wanted]:
    """A compound variable gives one field for each member, named "table.member"."""
    by_default = request.fields is None
    paths = request.with_default_fields(_default_fields(group, label, request))
    axes = parse_axes(request.sample_axis, list(paths))
    if all(axis is None for axis in axes.values()):
        request = request._replace(sample_axis=None)
    try:
        if by_default:
            _require_one_length(group, label, request, axes)
        found = [
            field
            for name, path in paths.items()
            for field in resolve_one(group, label, request, Wanted(name, path, (), axes[name]))
        ]
    except DataError as error:
        if by_default and not request.offsets:
            raise FieldsNeeded(f"{error}; pass fields= to leave it out") from error
        raise
    _require_used(request, found, label)
    for name, path in request.constants.items():
        found += resolve_constant(group, label, name, path)
    wanted: dict[str, Wanted] = {}
    for field in found:
        if wanted.setdefault(field.name, field) != field:
            raise ConfigError(f"two of the fields would be named {field.name!r}")
    return list(wanted.values())


def resolve_one(group: Group, label: str, request: SourceArguments, asked: Wanted) -> list[Wanted]:
    """What one entry of `fields` stands for."""
    found, what = group.get(asked.path), f"{label}: {asked.path!r}"
    if isinstance(found, Group) and anndata.sparse_format(found):
        if asked.sample_axis not in (0, -2) or request.group_axis is not None:
            raise ConfigError(
                f"{what} is a sparse matrix, whose rows are the samples; it takes no other "
                "sample_axis, and no group_axis"
            )
        return [asked._replace(kind=Kind.SPARSE, sample_axis=0)]
    if anndata.codes_at(group, asked.path, found):
        if request.group_axis is not None:
            raise ConfigError(f"{what} is a categorical, which takes no group_axis")
        return [_with_offsets(asked, request)]
    return [_with_offsets(x, request) for x in _expand(group, label, asked, request)]


def resolve_constant(group: Group, label: str, name: str, path: str) -> list[Wanted]:
    if split_attribute(path)[1] is not None:
        return [Wanted(name, path, kind=Kind.ATTRIBUTE)]
    with naming_constant(field := Wanted(name, path, kind=Kind.CONSTANT)):
        return list(_expand(group, label, field, None))


@contextlib.contextmanager
def naming_constant(field: Wanted) -> Iterator[None]:
    """If the field is a constant, errors say which, since its path need not tell."""
    try:
        yield
    except DataError as error:
        if field.kind is Kind.CONSTANT:
            error.args = (f"constant {field.name!r}: {error}",)
        raise


def as_stored_in(group: Group, field: Wanted) -> Wanted:
    """A field of rows as one file has it, since AnnData's files store the same field many ways."""
    if field.kind is not Kind.ROWS or field.member:
        return field
    found = group.get(field.path)
    if isinstance(found, Group) and anndata.sparse_format(found):
        return field._replace(kind=Kind.SPARSE)
    if codes := anndata.codes_at(group, field.path, found):
        return field._replace(path=codes[0], member=codes[1], kind=Kind.CATEGORICAL)
    return field


def _default_fields(group: Group, label: str, request: SourceArguments) -> list[str]:
    if request.fields is not None:
        return []
    try:
        names = [x for x in group.default_fields(label) if not anndata.is_empty_raw(group, x)]
        if not names:
            raise FieldsNeeded(f"{label} has no top-level {group.noun}, so pass fields=")
        return names
    except FieldsNeeded:
        if request.offsets:
            return []
        matrix = group.get("X")
        if stored_as := isinstance(matrix, Group) and anndata.sparse_format(matrix):
            if stored_as == "csr":
                return ["X"]  # As if AnnData had stored it dense.
            raise FieldsNeeded(anndata.format_refusal(f"{label}: 'X'", stored_as)) from None
        raise


def _require_one_length(
    group: Group, label: str, request: SourceArguments, axes: Mapping[str, int | None]
) -> None:
    shapes = {name: _shape_at(group, name) for name in axes if name not in request.offsets}
    lengths = set()
    for name, shape in shapes.items():
        axis, skipped = axes[name], request.group_axis
        if skipped is not None and -len(shape) <= skipped < len(shape):
            shape = shape[:skipped] + shape[skipped:][1:]
            if axis is None or not shape:  # It is repeated for the rows of its group.
                continue
        lengths.add(
            1 if axis is None else shape[axis] if -len(shape) <= axis < len(shape) else None
        )
    if len(lengths) > 1:
        listed = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
        raise FieldsNeeded(
            f"the {group.noun}s of {label} differ in their number of rows, so pass fields= with "
            f"those that belong together: {listed}"
        )


def _require_used(request: SourceArguments, fields: list[Wanted], label: str) -> None:
    ragged = {key for field in fields if field.offsets for key in _keys_of(field)}
    if unused := [name for name in request.offsets if name not in ragged]:
        dense = [field.name for field in fields if field.kind is not Kind.SPARSE]
        raise ConfigError(f"{label}: offsets= names {unused[0]!r}, which is not one of {dense}")
    if all(field.kind is Kind.CONSTANT for field in fields):
        raise ConfigError(
            f"{label}: none of the fields {[field.name for field in fields]} has rows to give"
            + "; sample_axis=None makes each group one sample" * (request.group_axis is not None)
        )


def _keys_of(field: Wanted) -> list[str]:
    """What `offsets` may call it: by its name, by that of its compound, or by its path."""
    steps = field.name.split(".")
    kept = range(len(steps), max(len(steps) - len(field.member), 1) - 1, -1)
    return [*(".".join(steps[:count]) for count in kept), field.path]


def _with_offsets(field: Wanted, request: SourceArguments) -> Wanted:
    offsets = next((request.offsets[x] for x in _keys_of(field) if x in request.offsets), "")
    if offsets and field.sample_axis is None:
        raise ConfigError(f"field {field.name!r} has offsets, so it needs a sample_axis to cut")
    return field._replace(offsets=offsets)


def _shape_at(group: Group, path: str) -> tuple[int, ...]:
    found = group.get(path)
    return found.shape if isinstance(found, Variable) else ()


def _expand(
    group: Group, label: str, asked: Wanted, request: SourceArguments | None
) -> Iterator[Wanted]:
    # Names may hold dots too, so the longest name that exists is the variable.
    path = asked.path
    cuts = [len(path), *(at for at in reversed(range(1, len(path))) if path[at] == ".")]
    cut = next((at for at in cuts if isinstance(group.get(path[:at]), Variable)), len(path))
    variable, what = group.variable(label, path[:cut]), f"{label}: {path[:cut]!r}"
    if request and request.group_axis is not None:
        axis, group_axis = stored_axes(variable.shape, asked.sample_axis, request.group_axis, what)
        kind = Kind.CONSTANT if axis is None and request.sample_axis is not None else Kind.ROWS
        asked = asked._replace(sample_axis=axis, group_axis=group_axis, kind=kind)
    rows = variable.rows(asked.sample_axis, what)
    members = {"".join(f".{step}" for step in member): member for member in leaves(rows.dtype)}
    ending = path[cut:]
    chosen = [dotted for dotted in members if f"{dotted}.".startswith(f"{ending}.")]
    if not chosen:
        known = ", ".join(dotted[1:] for dotted in members) or "none"
        raise DataError(f"{rows.what} has no member {ending[1:]!r}; its members are {known}")
    for dotted in chosen:
        rows.require_values(leaves(rows.dtype)[members[dotted]])
        name = asked.name + dotted[len(ending) :]
        yield asked._replace(name=name, path=path[:cut], member=members[dotted])
