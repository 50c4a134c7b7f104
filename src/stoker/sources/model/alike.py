"""Sums up a column's parts, of which there may be a million, without much Python for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.sources.model.parts import CHUNK, UNWRITTEN, Part, RepeatedPart

_NO_CHUNKS = np.zeros(0, CHUNK)


class AlikeParts(NamedTuple):
    """Parts are alike if they differ only in their values, and in where and how large chunks are.

    So whatever follows from a shape, a type or a chunk shape need only be asked of `examples`.
    """

    examples: list[Part]
    example_of: Array  # For each part, the number of its example.

    @classmethod
    def among(cls, parts: Sequence[Part]) -> "AlikeParts":
        numbers: dict[object, int] = {}
        example_of = np.array([numbers.setdefault(_form(x), len(numbers)) for x in parts])
        _, firsts = np.unique(example_of, return_index=True)
        return cls([parts[k] for k in firsts.tolist()], example_of)

    def each(self, question: Callable[[Part], Any], dtype: type = np.int64) -> Array:
        """The answer for every part."""
        answers: Array = np.array([*map(question, self.examples)], dtype)[self.example_of]
        return answers


class ChunkSummary(NamedTuple):
    """What tells the chunk indexes of parts that are alike apart."""

    firsts: Array  # Numbering all the parts' chunks, each part's first; then their count.
    is_written: Array  # For each of those chunks.
    largest: Array  # For each part, the most bytes that a chunk is stored in.
    is_complete: Array  # For each part, whether all its chunks were written.

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "ChunkSummary":
        tables = [part.index.chunks if part.index else _NO_CHUNKS for part in parts]
        firsts, chunks = np.cumsum([0, *map(len, tables)]), tables[0]
        if len(tables) > 1:  # `np.concatenate` would compare the members of each pair of types.
            chunks = np.frombuffer(b"".join([table.tobytes() for table in tables]), CHUNK)
        is_written, has_any = chunks["offset"] != UNWRITTEN, np.diff(firsts) > 0
        largest, is_complete = np.zeros(len(parts), np.int64), np.ones(len(parts), bool)
        largest[has_any] = np.maximum.reduceat(chunks["size"], firsts[:-1][has_any]).clip(min=0)
        is_complete[has_any] = np.logical_and.reduceat(is_written, firsts[:-1][has_any])
        return cls(firsts, is_written, largest, is_complete)


def _form(part: Part) -> object:
    """Equal for parts that are alike. A kind that is not known here is like no other part."""
    if type(part) is RepeatedPart:
        return part.shape, part.dtype
    index = part.index
    if type(part) is not Part or not index or index.scattered or part.row_index or part.groups:
        return part
    return part.shape, part.dtype, type(part.fallback), type(index.objects), index[2:]
