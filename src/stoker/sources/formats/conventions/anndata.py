"""Recognises the groups that AnnData's users see as one array: sparse matrices and categoricals."""

import posixpath

from stoker.sources.formats.conventions.nodes import Group, Variable

SPARSE_MEMBERS = ("data", "indices", "indptr")


def sparse_format(group: Group) -> str:
    """Such as "csr", or "" if it is no sparse matrix."""
    attributes = group.attributes
    kind = attributes.text("encoding-type")
    if kind in ("csr_matrix", "csc_matrix"):
        return kind.removesuffix("_matrix")
    return attributes.text("h5sparse_format")  # Before AnnData 0.7.


def format_refusal(what: str, stored_as: str) -> str:
    return (
        f"{what} is a {stored_as.upper()} matrix, in which one row is spread over all the data; "
        "save it as CSR, as with adata.X = adata.X.tocsr()"
    )


def sparse_shape(group: Group) -> tuple[int, int] | None:
    """None if its attributes give none."""
    attributes = group.attributes
    shape = attributes.numbers("shape" if "shape" in attributes else "h5sparse_shape")
    is_sound = shape.size == 2 and shape.dtype.kind in "iu" and shape.min() >= 0
    return (int(shape[0]), int(shape[1])) if is_sound else None


def is_empty_raw(group: Group, name: str) -> bool:
    """Whether that member is a `raw` that stands for None."""
    found = group.peek(name) if name == "raw" else None
    return isinstance(found, Variable) and found.attributes.text("encoding-type") == "null"


def is_categorical(group: Group) -> bool:
    if kind := group.attributes.text("encoding-type"):
        return kind == "categorical"
    return isinstance(group.peek("codes"), Variable) and group.peek("categories") is not None


def codes_at(
    group: Group, path: str, found: Variable | Group | None
) -> tuple[str, tuple[str, ...]] | None:
    """The variable and member that hold the codes of a categorical, if they are not at its `path`.

    `found` is what lies there.
    """
    if isinstance(found, Group) and is_categorical(found):
        return posixpath.join(path, "codes"), ()
    folder, name = posixpath.split(path)
    if found is None and folder == "obs":  # Before AnnData 0.7, one table has all the columns.
        table = group.get(folder)
        if isinstance(table, Variable) and name in (table.dtype.names or ()):
            return (folder, (name,)) if group.get(f"uns/{name}_categories") else None
    return None
