"""What AnnData and pandas keep beside their arrays: the names of their columns, and masks."""

import posixpath
import re
from collections.abc import Hashable

import numpy as np

from stoker.sources.formats.conventions.nodes import Group, Variable
from stoker.sources.text import as_strings


def labels_in(stored: Variable | Group | None, member: str = "") -> list[Hashable] | None:
    """The values of a variable of names or numbers, or of one member. None for anything else."""
    if isinstance(stored, Group):  # Text that may have gaps is a group with a mask.
        stored = stored.get("values")
    if not isinstance(stored, Variable) or not stored.shape:
        return None
    if member not in (stored.dtype.names or ("",)):
        return None
    values = stored.load()
    labels: list[Hashable] = as_strings(np.ravel(values[member] if member else values)).tolist()
    return labels


def column_names(variable: Variable, path: str) -> list[Hashable] | None:
    """Those of an AnnData matrix, such as its genes, or of a block of a pandas frame."""
    name = posixpath.basename(path)
    if (block := re.fullmatch(r"(block\d+)_values", name)) and variable.ndim == 2:
        names = labels_in(variable.parent.get(f"{block[1]}_items"))
        return names if names and len(names) == variable.shape[1] else None
    return gene_names(variable, path, variable.shape[1]) if variable.ndim == 2 else None


def gene_names(matrix: Variable | Group, path: str, width: int) -> list[Hashable] | None:
    """What AnnData calls the columns of its main matrix or a layer, dense or sparse."""
    name = posixpath.basename(path)
    in_layers = posixpath.basename(posixpath.dirname(path)) == "layers"
    if not (in_layers or name in ("X", "raw.X")):
        return None
    holder = matrix.parent.parent if in_layers else matrix.parent
    var = holder.peek("raw.var" if name == "raw.X" else "var")
    if isinstance(var, Group):
        names = labels_in(var.get(var.attributes.text("_index") or "_index"))
    else:  # Before AnnData 0.7, a table.
        names = labels_in(var, "index")
    return names if names and len(names) == width else None


def has_masked_values(variable: Variable) -> bool:
    """Whether it is the values of a nullable column, some of which stand for nothing."""
    if "encoding-type" not in variable.attributes or variable.name != "values":
        return False
    if not variable.parent.attributes.text("encoding-type").startswith("nullable"):
        return False
    mask = variable.parent.get("mask")
    return isinstance(mask, Variable) and bool(np.any(mask.read()))
