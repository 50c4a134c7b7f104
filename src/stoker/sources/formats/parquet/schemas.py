"""Finds each field's leaf in every file, and holds the files to one schema."""

from collections.abc import Sequence

from stoker.errors import ConfigError, DataError, warn
from stoker.fields import VARIES
from stoker.sources.formats.parquet.file import ParquetFile
from stoker.sources.formats.parquet.leaves import SchemaLeaf

_LISTED_NAMES = 30


def default_names(files: Sequence[ParquetFile]) -> list[str]:
    """All that can be read. Every file must have them, and no others."""
    first, hint = files[0], "; name those that you need in fields="
    for file in files[1:]:
        if extra := sorted(_default_leaves(file).keys() - _default_leaves(first).keys()):
            raise DataError(f"{file.label} has {extra[0]!r}, which {first.label} lacks{hint}")
    leaves = _default_leaves(first).values()
    if unread := [f"{x.name!r} ({x.description})" for x in leaves if x.kind is None]:
        if len(unread) == len(leaves):
            raise DataError(f"{first.label} has no column that can be read: {', '.join(unread)}")
        warn(f"of {first.label}, these columns are left out: {', '.join(unread)}{hint}")
    if not leaves:
        raise DataError(f"{first.label} has no columns")
    return [leaf.name for leaf in leaves if leaf.kind is not None]


def members_of(file: ParquetFile, name: str) -> list[str]:
    """The leaf of this name, or all those of a struct."""
    if name in file.by_name:
        return [name]
    if inside := [x for x in _default_leaves(file) if x.startswith(f"{name}.")]:
        return inside
    raise ConfigError(_lacks(file, name))


def leaves_named(files: Sequence[ParquetFile], name: str) -> list[SchemaLeaf]:
    """That of each file."""
    leaves = [_find(file, name) for file in files]
    first = leaves[0]
    for file, leaf in zip(files, leaves, strict=True):
        if (ours := _described(leaf)) != (theirs := _described(first)) and _differ(leaf, first):
            raise DataError(f"{name!r} is {theirs} in {files[0].label}, but {ours} in {file.label}")
        if leaf.class_names != first.class_names:
            raise DataError(
                f"{name!r} has other class names in {file.label} than in {files[0].label}"
            )
    if first.kind is None:
        raise DataError(f"{files[0].label}: {name!r} is {first.description}, which is not read")
    return leaves


def _default_leaves(file: ParquetFile) -> dict[str, SchemaLeaf]:
    return {leaf.name: leaf for leaf in file.leaves if leaf.is_default}


def _find(file: ParquetFile, name: str) -> SchemaLeaf:
    found = file.by_name.get(name)
    if not found:
        raise DataError(_lacks(file, name))
    if len(found) > 1 and found[0].kind is not None:
        raise DataError(f"{file.label} has {len(found)} columns called {name!r}; rename one")
    return found[0]


def _lacks(file: ParquetFile, name: str) -> str:
    names = [*map(repr, file.by_name)]
    listed = ", ".join(names[:_LISTED_NAMES] + ["..."] * (len(names) > _LISTED_NAMES))
    return f"{file.label} has no column {name!r}; it has {listed}"


def _differ(one: SchemaLeaf, other: SchemaLeaf) -> bool:
    """A plain list goes with a list of any fixed length."""
    pairs = zip(one.lengths, other.lengths, strict=False)
    if any(a != b and VARIES not in (a, b) for a, b in pairs) or one.shape != other.shape:
        return True
    return (one.description, one.is_image) != (other.description, other.is_image)


def _described(leaf: SchemaLeaf) -> str:
    shape = leaf.shape or leaf.lengths
    fixed = f" {shape}" * any(length != VARIES for length in shape)
    return "an image" if leaf.is_image else leaf.description + fixed
