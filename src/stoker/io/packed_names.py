"""Many names in little memory."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stoker.fields import Array


class PackedNames(Sequence[str]):
    """Names in one array of bytes, each followed by a zero, so that kernels can use them too."""

    def __init__(self, names: Iterable[str], encoding: str = sys.getfilesystemencoding()) -> None:
        self._codec = encoding, "surrogateescape"
        self._hold(np.frombuffer("\0".join([*names, ""]).encode(*self._codec), np.uint8))

    @classmethod
    def of_packed(cls, packed: Array, encoding: str) -> "PackedNames":
        names = cls((), encoding)
        names._hold(packed)
        return names

    def _hold(self, packed: Array) -> None:
        self.packed, self.starts = packed, np.concatenate([[0], np.flatnonzero(packed == 0) + 1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        number = range(len(self))[index]
        if isinstance(number, range):
            return [self[k] for k in number]
        name = self.packed[self.starts[number] : self.starts[number + 1] - 1]
        return name.tobytes().decode(*self._codec)

    def count_ending_in(self, suffixes: Sequence[str]) -> int:
        """The names that end in one of the lower-case `suffixes`, in any case."""
        names = self.packed.tobytes().lower()
        return sum(names.count(f"{suffix}\0".encode(*self._codec)) for suffix in suffixes)
