"""Records: the tables of int64 words through which Python tells kernels where things are.

Declare the members once with `struct`, fill them by name in a `Record`, and read them by name in a
kernel with `memory.record`.
"""

import ctypes
from typing import Any, TypeAlias

import numpy as np

from stoker.fields import Array

Struct: TypeAlias = np.dtype[np.void]

# In NumPy's C interface the address is the first member of an array, after Python's own header.
# Reading it there is several times as fast as `array.ctypes.data`.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_int64.from_address


def struct(*members: str) -> Struct:
    return np.dtype([(name, np.int64) for name in members])


def address(array: Array) -> int:
    """Where the first element of `array` lies. The caller must keep the array alive."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"only an array has an address, not {type(array).__name__}")
    return _word_at(id(array) + _DATA_OFFSET).value


class Record:
    """A C struct of named int64 members that kernels can read, or a table of `count` of them.

    Members start as zero. A member takes an int, or else points at what it is given and keeps that
    alive: a contiguous array, another `Record` or a `Kernel`.
    """

    __slots__ = ("__weakref__", "_targets", "address", "array")

    def __init__(self, kind: Struct, count: int = 1, /, **members: Any) -> None:
        self.array = np.zeros(count, kind)
        self.address = address(self.array)
        self._targets: dict[object, object] = {}
        if members:
            self.set(**members)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, member: str) -> Array:
        """One member of every record, as an array of numbers that can be written."""
        return self.array[member]

    def set(self, index: int = 0, /, **members: Any) -> None:
        """Fill members of one record. What they pointed at before is let go."""
        entry = self.array[index]
        for name, value in members.items():
            if isinstance(value, np.ndarray):
                if not value.flags.c_contiguous:
                    raise TypeError(f"the member {name!r} cannot point at a strided array")
                entry[name] = address(value)
            elif isinstance(value, int | np.integer):
                entry[name] = value
            else:
                entry[name] = value.address
            self._targets[index, name] = value

    def point(self, member: str, target: "Array | Record", indices: Array) -> None:
        """Point `member` of each record at the entry of `target` that `indices` gives for it."""
        self.array[member] = entry_addresses(target, indices)
        self._targets[member] = target

    def keep(self, memory: object) -> None:
        """Keep alive what members reach by addresses that were given as plain numbers."""
        self._targets[id(memory)] = memory


def entry_addresses(table: Array | Record, indices: Array) -> Array:
    """Where the entries of `table` at `indices` lie, along its first axis."""
    entries = table.array if isinstance(table, Record) else table
    found: Array = indices * entries.strides[0] + address(entries)
    return found


def entry_indices(table: Record, addresses: Any) -> Any:
    """Which records of `table` lie at `addresses`."""
    return (addresses - table.address) // table.array.itemsize
