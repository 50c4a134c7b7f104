"""HDF5's types as NumPy sees them: which can be read as they lie, and which hold no values."""

from typing import Any

import h5py
import numpy as np
from h5py import h5t

from stoker.errors import DataError
from stoker.native.numbers import number_code
from stoker.sources.formats.conventions.dtypes import Leaf


def is_verbatim(stored: Any, dtype: np.dtype[Any]) -> bool:
    """Whether the numbers in HDF5's type `stored` lie in the file just as `dtype` lays them out."""
    if stored.get_size() != dtype.itemsize or dtype.hasobject:
        return False
    kind = stored.get_class()
    if dtype.names and kind == h5t.COMPOUND:
        return all(
            stored.get_member_offset(k) == offset and is_verbatim(stored.get_member_type(k), member)
            for k, (member, offset) in enumerate(dtype.fields[x][:2] for x in dtype.names)  # type: ignore[index]
        )
    if kind in (h5t.ARRAY, h5t.ENUM):
        return is_verbatim(stored.get_super(), dtype.base)
    if kind == h5t.INTEGER:
        return bool(stored.get_precision() == 8 * dtype.itemsize)
    if kind in (h5t.STRING, h5t.OPAQUE) or (kind == h5t.BITFIELD and dtype.itemsize == 1):
        return dtype.isnative
    return bool((number_code(dtype) or dtype.isnative) and stored == h5t.py_create(dtype))


def refuse_references(leaf: Leaf, what: str) -> None:
    element = h5py.check_vlen_dtype(leaf.dtype)
    if h5py.check_ref_dtype(element if isinstance(element, np.dtype) else leaf.dtype):
        raise DataError(f"{what} holds references (as MATLAB's cell arrays do), not values")
