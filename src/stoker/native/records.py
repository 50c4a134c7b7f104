"""Records: the tables of int64 words through which Python tells kernels where things are.

Declare the members once with `struct`, fill them by name in a `Record`, and read them by name in a
kernel with `memory.record`.
"""

import ctypes
import functools
import types
from typing import Any, TypeAlias

import numpy as np

from stoker.fields import Array

Struct: TypeAlias = np.dtype[np.void]

# In NumPy's C interface the address is the first member of an array, after Python's own header.
# Reading it there is several times as fast as `array.ctypes.data`.
_DATA_OFFSET = object.__basicsize__
_WORD_BYTES = 8
_word_at = ctypes.c_int64.from_address


def struct(*members: str) -> Struct:
    return np.dtype([(name, np.int64) for name in members])


def address(array: Array) -> int:
    """Where the first element of `array` lies. The caller must keep the array alive."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"only an array has an address, not {type(array).__name__}")
    return _word_at(id(array) + _DATA_OFFSET).value


def bytes_at(start: int, size: int, owner: object = None) -> Array:
    """Memory that is known by its address, as an array that keeps `owner` alive."""
    described = {"data": (int(start), False), "shape": (int(size),), "typestr": "|u1", "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=described, owner=owner))


@functools.cache
def _places_of(kind: Struct) -> dict[str, int]:
    """Which word of a record each member is."""
    return {name: member[1] // _WORD_BYTES for name, member in (kind.fields or {}).items()}


class Record:
    """A C struct of named int64 members that kernels can read, or a table of `count` of them.

    Members start as zero. A member takes an int, or else points at what it is given and keeps that
    alive: a contiguous array, another `Record` or a `Kernel`.
    """

    __slots__ = ("__weakref__", "_array", "_kind", "_places", "_targets", "_words", "address")

    def __init__(self, kind: Struct, count: int = 1, /, **members: Any) -> None:
        self._kind, self._places = kind, _places_of(kind)
        words = np.zeros(count * kind.itemsize // _WORD_BYTES, np.int64)
        # Single words are several times as quick to reach through a memoryview as through NumPy.
        self._words, self.address = words.data, address(words)
        self._array: Array | None = None
        self._targets: dict[object, object] = {}
        if members:
            self.set(**members)

    def __reduce__(self) -> Any:
        raise TypeError("a Record holds addresses, which mean nothing in another process")

    def __len__(self) -> int:
        return self._words.nbytes // self._kind.itemsize

    def __getitem__(self, member: str) -> Array:
        """One member of every record, as an array of numbers that can be written."""
        return self.array[member]

    @property
    def array(self) -> Array:
        """The records as a structured array."""
        if self._array is None:
            self._array = np.frombuffer(self._words, self._kind)
        return self._array

    def get(self, member: str) -> int:
        """A member of the first record."""
        return self._words[self._places[member]]

    def set(self, index: int = 0, /, **members: Any) -> None:
        """Fill members of one record. What they pointed at before is let go."""
        words, places, targets = self._words, self._places, self._targets
        first = index * self._kind.itemsize // _WORD_BYTES
        for name, value in members.items():
            place = first + places[name]
            if type(value) is int:
                words[place] = value
                if targets:
                    targets.pop(place, None)
                continue
            if isinstance(value, np.ndarray):
                if not value.flags.c_contiguous:
                    raise TypeError(f"the member {name!r} cannot point at a strided array")
                words[place] = address(value)
            else:
                words[place] = int(value) if isinstance(value, int | np.integer) else value.address
            targets[place] = value

    def point(self, member: str, target: "Array | Record", indices: Array) -> None:
        """Point `member` of each record at the entry of `target` that `indices` gives for it."""
        self.array[member] = entry_addresses(target, indices)
        self._targets[member] = target

    def keep(self, memory: object) -> None:
        """Keep alive what members reach by addresses that were given as plain numbers."""
        self._targets["kept", id(memory)] = memory


def entry_addresses(table: Array | Record, indices: Array) -> Array:
    """Where the entries of `table` at `indices` lie, along its first axis."""
    entries = table.array if isinstance(table, Record) else table
    found: Array = indices * entries.strides[0] + address(entries)
    return found


def entry_indices(table: Record, addresses: Any) -> Any:
    """Which records of `table` lie at `addresses`."""
    return (addresses - table.address) // table.array.itemsize
