"""What opening notes of one field's members: where they lie, and what decides the field's type.

A survey ends as a few arrays without Python objects, which `cache=` can keep.
"""

import array
import json
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.members import contents
from stoker.sources.formats.members.contents import Content, JsonValue

Notes: TypeAlias = dict[str, Array]

NOT_NUMBERS = "it is neither a number nor an even list of numbers, as other samples' are"
_LACKING, _INT64_END = 1, 1 << 63
_EXACT_FLOATS = 2.0**53  # From here on, floats leave out whole numbers.
_RECORD = np.dtype([(x, np.int64) for x in ("row", "offset", "size", "fault", "form", "first")])


class Survey:
    """For members that are not looked into. Of several that are added for a row, the last counts.

    In the notes, "fault" indexes "causes" and is 0 for a sound row, and "form" indexes "forms".
    """

    wanted_bytes = 0  # How much of each member's start `add` needs.

    def __init__(self, if_lacking: str) -> None:
        self._records = array.array("q")
        self._causes = {"": 0, if_lacking: _LACKING}
        self._forms: dict[Hashable, int] = {}
        self._numbers: list[Any] = []

    def add(self, row: int, offset: int, size: int, start: bytes) -> None:
        self._records.extend((row, offset, size, 0, 0, 0))

    def fail(self, row: int, cause: str) -> None:
        self._records.extend((row, 0, 0, self._code(cause), 0, 0))

    def notes(self, count: int, picked: Array | slice = slice(None)) -> Notes:
        """Of those of the `count` rows that are `picked`."""
        added, by_row = np.frombuffer(self._records, _RECORD), np.full(count, -1)
        np.maximum.at(by_row, added["row"], np.arange(len(added)))
        notes, by_row = Notes(), by_row[picked]
        for name in ("offset", "size", "fault", "form", "first"):
            values = np.append(added[name], _LACKING if name == "fault" else 0)[by_row]
            notes[name] = values.astype(np.min_scalar_type(values.max(initial=0)))
        notes["causes"] = np.array(list(self._causes))
        notes["forms"] = np.array([json.dumps(form) for form in self._forms], str)
        notes["numbers"] = numbers = np.array(self._numbers)
        large = (self._numbers[k] for k in np.flatnonzero(np.abs(numbers) >= _EXACT_FLOATS))
        return notes | {"has_large_integers": np.array(any(isinstance(x, int) for x in large))}

    def _code(self, cause: str) -> int:
        return self._causes.setdefault(cause, len(self._causes))


class ArraySurvey(Survey):
    """For .npy members. A form is an `NpyHeader`."""

    wanted_bytes = contents.NPY_HEADER_BYTES

    def add(self, row: int, offset: int, size: int, start: bytes) -> None:
        try:
            header = contents.npy_header(start)
        except DataError as error:
            return self.fail(row, str(error))
        if header.end > size:
            return self.fail(row, "it is cut off")
        form = self._forms.setdefault(header, len(self._forms))
        return self._records.extend((row, offset, size, 0, form, 0))


class NumberSurvey(Survey):
    """For .cls members, and values in JSON. Numbers are kept, from a row's "first" on.

    A form is a shape.
    """

    wanted_bytes = contents.MAX_MEMBER_BYTES

    def __init__(self, if_lacking: str, path: tuple[str, ...]) -> None:
        super().__init__(if_lacking)
        self._parse = JsonValue(path) if path else contents.to_class

    def add(self, row: int, offset: int, size: int, start: bytes) -> None:
        try:
            value = self._parse(start)
        except DataError as error:
            return self.fail(row, str(error))
        first, shape = len(self._numbers), ()
        if isinstance(value, float) or (isinstance(value, int) and abs(value) < _INT64_END):
            self._numbers.append(value)
        elif (numbers := _as_numbers(value)) is not None:
            self._numbers += _as_written(numbers, value).ravel().tolist()
            shape = numbers.shape
        else:  # If most samples are like this, all are read as Python objects.
            return self._records.extend((row, offset, size, self._code(NOT_NUMBERS), 0, 0))
        form = self._forms.setdefault(shape, len(self._forms))
        return self._records.extend((row, offset, size, 0, form, first))


def survey_of(content: Content, path: tuple[str, ...], if_lacking: str) -> Survey:
    if content is Content.CLASS or path:
        return NumberSurvey(if_lacking, path)
    return (ArraySurvey if content is Content.ARRAY else Survey)(if_lacking)


def _as_written(numbers: Array, value: object) -> Array:
    """With its integers as they are, where floats beside them may have rounded any."""
    may_round = numbers.dtype.kind == "f" and (np.abs(numbers) >= _EXACT_FLOATS).any()
    return np.array(value, object) if may_round else numbers


def _as_numbers(value: object) -> Array | None:
    try:
        numbers = np.array(value) if isinstance(value, list) else None
    except ValueError:  # Lists of unequal lengths.
        return None
    return numbers if numbers is not None and numbers.dtype.kind in "bif" else None
