"""HDF5's types as NumPy sees them: which can be read as they lie, and what they promote to."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5t

from stoker.errors import DataError
from stoker.native.numbers import number_code


class Leaf(NamedTuple):
    """A member of a record that has no members itself. A plain type is its own only leaf."""

    offset: int
    dtype: np.dtype[Any]
    inner_shape: tuple[int, ...]

    @property
    def is_variable(self) -> bool:
        return self.dtype.kind in "OS"


def leaves(dtype: np.dtype[Any]) -> dict[tuple[str, ...], Leaf]:
    return dict(_leaves(dtype, (), 0))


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


def promote(found: Mapping[np.dtype[Any], str], name: str) -> np.dtype[Any]:
    """The dtype that holds all the values of each of `found`, which maps dtypes to their files."""
    dtypes = {dtype.newbyteorder("="): label for dtype, label in found.items()}
    if len(dtypes) == 1:
        (only,) = dtypes
        return np.dtype(only.str) if only.metadata else only
    if all(map(number_code, dtypes)):
        wide = np.result_type(*dtypes)
        if wide.kind != "f" or not any(x.kind in "iu" and x.itemsize == 8 for x in dtypes):
            return np.dtype(wide.str)
    listed = " but ".join(f"{dtype} in {label}" for dtype, label in dtypes.items())
    raise DataError(f"field {name!r} is {listed}, and no type holds all of that without loss")


def _leaves(
    dtype: np.dtype[Any], path: tuple[str, ...], offset: int
) -> Iterator[tuple[tuple[str, ...], Leaf]]:
    if dtype.names and dtype.fields:
        for name in dtype.names:
            member, start = dtype.fields[name][:2]
            yield from _leaves(member, (*path, name), offset + start)
    else:
        yield path, Leaf(offset, dtype.base, dtype.shape)
