"""The members of records, and the type that holds the values of several others."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.native.numbers import number_code


class Leaf(NamedTuple):
    """A member of a record that has no members itself. A plain type is its own only leaf."""

    offset: int
    dtype: np.dtype[Any]
    inner_shape: tuple[int, ...]

    @property
    def is_variable(self) -> bool:
        return self.dtype.kind in "OSTU"


def leaves(dtype: np.dtype[Any]) -> dict[tuple[str, ...], Leaf]:
    return dict(_leaves(dtype, (), 0))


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
