"""What a listing of a file shows."""

import contextlib
import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions import anndata
from stoker.sources.formats.conventions.constants import as_constant
from stoker.sources.formats.conventions.nodes import Group, Variable

# Libraries keep these for themselves.
_BOOKKEEPING = (
    *("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_NCProperties", "_Netcdf4Coordinates"),
    *("_Netcdf4Dimid", "_ARRAY_DIMENSIONS", "encoding-type", "encoding-version", "column-order"),
    *("_index", "ordered"),
)


class Entry(NamedTuple):
    """One variable of a file, or a group that is read as one."""

    path: str
    shape: tuple[int, ...] | None
    kind: str
    storage: str
    has_values: bool

    @property
    def is_anndatas(self) -> bool:
        return self.kind.startswith(("sparse", "categorical"))


class Catalog(NamedTuple):
    """One open file or store, and its variables, which are found as they are asked for."""

    root: Group
    label: str
    entries: Iterator[Entry]


def as_fields(root: Group, entries: Iterable[Entry]) -> Iterator[Entry]:
    """With AnnData's sparse matrices and categoricals by the paths that `fields` takes."""
    for entry in entries:
        found = [entry]
        with contextlib.suppress(DataError):  # Opening it says what is wrong.
            found = _as_field(root, entry)
        yield from found


def attributes_along(root: Group, paths: Iterable[str]) -> Iterator[tuple[str, Array]]:
    """Those of the root, and of all that lies on the way to `paths`, as `constants` names them."""
    holders = [""]
    for steps in (path.strip("/").split("/") for path in paths):
        holders += ("/".join(steps[: k + 1]) for k in range(len(steps)))
    for path in dict.fromkeys(holders):
        with contextlib.suppress(DataError):
            if (holder := root.peek(path) if path else root) is None:
                continue
            found = holder.stored_attributes if isinstance(holder, Variable) else holder.attributes
            for name in found.names():
                is_shown = isinstance(name, str) and name not in _BOOKKEEPING
                if is_shown and (value := as_constant(found.get(name))) is not None:
                    yield f"{path}@{name}", value


def _as_field(root: Group, entry: Entry) -> list[Entry]:
    folder, name = posixpath.split(entry.path)
    may_be_member = folder and name in (*anndata.SPARSE_MEMBERS, "codes", "categories")
    if may_be_member and isinstance(group := root.peek(folder), Group):
        if (stored_as := anndata.sparse_format(group)) and name in anndata.SPARSE_MEMBERS:
            kind, shape = f"sparse {entry.kind} ({stored_as.upper()})", anndata.sparse_shape(group)
            matrix = [Entry(folder, shape, kind, entry.storage, stored_as == "csr")]
            # The members of a matrix that cannot be a field can still be checked one by one.
            return matrix * (name == "data") + [entry] * (stored_as != "csr")
        if anndata.is_categorical(group):
            return [entry._replace(path=folder, kind=f"categorical {entry.kind}")] * (
                name == "codes"
            )
    may_be_codes = folder and entry.kind.startswith("int")
    if may_be_codes and isinstance(x := root.peek(entry.path), Variable) and x.linked("categories"):
        return [entry._replace(kind=f"categorical {entry.kind}")]
    return [entry]
