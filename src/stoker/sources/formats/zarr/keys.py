"""The keys under which an array's chunks or shards are stored."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

_NUMBER = "(0|[1-9][0-9]{0,18})"
# How a key starts, under any of the encodings.
_ANY_START = re.compile(r"c|(c\.)?[0-9]+(\.[0-9]+)*")


@dataclass(frozen=True)
class ChunkKeys(Sequence[str]):
    """The key of each cell of a grid, in C order. They are spelt only when asked for."""

    grid: tuple[int, ...]
    separator: str
    start: tuple[str, ...]  # What comes before the numbers.

    def __len__(self) -> int:
        return math.prod(self.grid)

    def __getitem__(self, cell: int) -> str:  # type: ignore[override]
        if not 0 <= cell < len(self):
            raise IndexError(cell)
        numbers = []
        for length in reversed(self.grid):
            cell, number = divmod(cell, length)
            numbers.append(str(number))
        return self.separator.join([*self.start, *reversed(numbers)]) or "0"

    def cell_of(self, key: str) -> int | None:
        """None for any other key, such as that of a chunk which was left behind by resizing."""
        if not (match := self._pattern.fullmatch(key)):
            return None
        cell = 0
        for number, length in zip(map(int, match.groups()), self.grid, strict=True):
            if number >= length:
                return None
            cell = cell * length + number
        return cell

    def find_stray(self, keys: Iterable[str]) -> str | None:
        """One of `keys` that starts as a chunk's does under another separator or encoding."""
        own = self[0].partition("/")[0]
        for key in keys:
            first = key.partition("/")[0]
            if _ANY_START.fullmatch(first) and re.sub("[0-9]+", "0", first) != own:
                return key
        return None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        pieces = [*self.start, *[_NUMBER] * len(self.grid)]
        return re.compile(re.escape(self.separator).join(pieces) or "0")
