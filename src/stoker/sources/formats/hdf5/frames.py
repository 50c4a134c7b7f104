"""What AnnData and pandas keep beside their arrays: the names of their columns, and masks."""

import posixpath
import re
from collections.abc import Hashable
from typing import Any

import h5py
import numpy as np

from stoker.sources.formats.hdf5.access import follow
from stoker.sources.formats.hdf5.attributes import Attributes
from stoker.sources.text import as_strings


def labels_in(stored: Any, member: str = "") -> list[Hashable] | None:
    """The values of a dataset of names or numbers, or of one member. None for anything else."""
    if isinstance(stored, h5py.Group):  # Text that may have gaps is a group with a mask.
        stored = follow(stored, "values")
    if not isinstance(stored, h5py.Dataset) or not stored.shape:
        return None
    if member not in (stored.dtype.names or ("",)):
        return None
    labels: list[Hashable] = as_strings(np.ravel(stored[member or ()])).tolist()
    return labels


def column_names(dataset: Any, path: str) -> list[Hashable] | None:
    """Those of an AnnData matrix, such as its genes, or of a block of a pandas frame."""
    name = posixpath.basename(path)
    if (block := re.fullmatch(r"(block\d+)_values", name)) and dataset.ndim == 2:
        names = labels_in(follow(dataset.parent, f"{block[1]}_items"))
        return names if names and len(names) == dataset.shape[1] else None
    in_layers = posixpath.basename(posixpath.dirname(path)) == "layers"
    if not (in_layers or name in ("X", "raw.X")) or dataset.ndim != 2:
        return None
    holder = dataset.parent.parent if in_layers else dataset.parent
    var = holder.get("raw.var" if name == "raw.X" else "var")
    if isinstance(var, h5py.Group):
        names = labels_in(follow(var, Attributes(var).text("_index") or "_index"))
    else:  # Before AnnData 0.7, a table.
        names = labels_in(var, "index")
    return names if names and len(names) == dataset.shape[1] else None


def has_masked_values(dataset: Any, path: str) -> bool:
    """Whether the dataset is the values of a nullable column, some of which stand for nothing."""
    if posixpath.basename(path) != "values":
        return False
    if not Attributes(dataset.parent).text("encoding-type").startswith("nullable"):
        return False
    mask = follow(dataset.parent, "mask")
    return isinstance(mask, h5py.Dataset) and bool(np.any(mask[()]))
