"""Makes a field's column from the surveys of its parts."""

import collections
import json
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import VARIES, Array, Field
from stoker.io.file_list import FileList
from stoker.io.objects import EXTENT, Objects
from stoker.sources.formats.listed_files import whole_files
from stoker.sources.formats.members import contents
from stoker.sources.formats.members.contents import Content, JsonValue, NpyHeader
from stoker.sources.formats.members.surveys import NOT_NUMBERS, Notes
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.faults import KnownFaults
from stoker.sources.model.parts import (
    CHUNK,
    UNWRITTEN,
    ArrayPart,
    ChunkIndex,
    Part,
    RowIndex,
    RowNames,
    check_shape,
    dense_strides,
)
from stoker.sources.model.ranges import ramps


class Container(NamedTuple):
    """Where one part's members lie: in one archive, or each as an object of its own."""

    objects: Objects
    names: RowNames
    make_part: Callable[..., Part]  # Takes the arguments of `Part`.
    is_archive: bool


class Surveyed:
    """One field's members in one part."""

    def __init__(self, place: Container, notes: Notes) -> None:
        self.place, self.notes = place, notes
        self.codes, self.causes = notes["fault"].astype(np.int32), notes["causes"].tolist()
        self.forms = [json.loads(form) for form in notes["forms"].tolist()]

    @property
    def is_sound(self) -> Array:
        sound: Array = self.codes == 0
        return sound

    @property
    def faults(self) -> KnownFaults | None:
        return KnownFaults.of(self.codes, self.causes)

    def by_row(self, by_form: Sequence[Any]) -> Array:
        """For each row, the entry of its form. A damaged row has 0."""
        return np.array([*by_form, 0])[np.where(self.is_sound, self.notes["form"], np.int64(-1))]

    def form_counts(self) -> Iterator[tuple[Any, int]]:
        """The forms that sound rows have, and how many."""
        counts = np.bincount(self.notes["form"][self.is_sound].astype(np.int64))
        return ((self.forms[k], int(counts[k])) for k in np.flatnonzero(counts))

    def reject(self, by_form: Sequence[bool], cause: str) -> None:
        self.codes[self.by_row(by_form) != 0] = len(self.causes)
        self.causes.append(cause)

    def extents(self, record: np.dtype[Any]) -> Array:
        found = np.zeros(len(self.codes), record)
        found["object"] = 0 if self.place.is_archive else np.arange(len(found))
        found["offset"], found["size"] = self.notes["offset"], self.notes["size"] * self.is_sound
        return found


def member_of(
    name: str, content: Content, path: tuple[str, ...], parts: Sequence[Surveyed]
) -> Member:
    """`path` leads into JSON. Images stay bytes."""
    has_numbers = any(len(x.notes["numbers"]) for x in parts)
    if path and has_numbers:
        has_numbers = not (_are_mostly_objects(parts) or _would_be_rounded(parts))
    if path and not has_numbers:
        for x in (x for x in parts if NOT_NUMBERS in x.causes):
            x.codes[x.codes == x.causes.index(NOT_NUMBERS)] = 0
    if not any(x.is_sound.any() for x in parts):
        (prefix, names), cause = parts[0].place.names, parts[0].causes[parts[0].codes[0]]
        raise DataError(f"no sample has a sound {name!r}; the first is {prefix}{names[0]}: {cause}")
    if has_numbers:
        return _numbers(name, parts)
    if content is Content.ARRAY:
        return _arrays(name, parts)
    if content is Content.JSON:
        return _variable(name, parts, JsonValue(path))
    return _variable(name, parts, contents.to_text if content is Content.TEXT else bytes)


def _are_mostly_objects(parts: Sequence[Surveyed]) -> bool:
    """Whether most values in JSON would not fit the array that the others make."""
    usual, fitting, others = _commonest(parts, _inner_axes), 0, 0
    for x in parts:
        if NOT_NUMBERS in x.causes:
            others += int(np.count_nonzero(x.codes == x.causes.index(NOT_NUMBERS)))
        for form, count in x.form_counts():
            fitting += count * (_inner_axes(form) == usual)
            others += count * (_inner_axes(form) not in (usual, None))
    return others > fitting or not fitting


def _would_be_rounded(parts: Sequence[Surveyed]) -> bool:
    """Whether there are integers that an array of the values' common type cannot hold."""
    has_large = any(x.notes["has_large_integers"] for x in parts)
    return has_large and _common_type(parts).kind != "i"


def _common_type(parts: Sequence[Surveyed]) -> np.dtype[Any]:
    return np.result_type(*(x.notes["numbers"] for x in parts if len(x.notes["numbers"])))


def _inner_axes(shape: Sequence[int]) -> tuple[bool, tuple[int, ...]] | None:
    """Whether a value is a list, and its further axes. An empty list says nothing of those."""
    return None if 0 in shape else (bool(shape), tuple(shape[1:]))


def _variable(
    name: str, parts: Sequence[Surveyed], to_value: Callable[[memoryview], Any]
) -> Member:
    def part(surveyed: Surveyed) -> Part:
        objects, names, make_part, is_archive = surveyed.place
        if isinstance(objects, FileList):
            rows = whole_files(objects)
        else:
            references = ArrayPart(surveyed.extents(EXTENT))
            rows = RowIndex(references, bytes, objects, rows_are_files=not is_archive)
        is_verbatim = to_value in (bytes, contents.to_text)
        rows = rows._replace(to_value=to_value, in_archive=is_archive, is_verbatim=is_verbatim)
        return make_part(rows.references.shape, np.dtype(object), None, rows, row_names=names)

    return Member.whole(Column(name, tuple(map(part, parts))), [x.faults for x in parts])


def _arrays(name: str, parts: Sequence[Surveyed]) -> Member:
    """Kernels read arrays that are all alike. Others become Python objects."""
    for x in parts:
        x.forms = [NpyHeader(size, tuple(shape), *rest) for size, shape, *rest in x.forms]
    dtype, rank = usual = _commonest(parts, lambda x: (x.dtype, len(x.shape)))
    for x in parts:
        cause = (
            f"its type or its axes differ from most samples', which are {rank}-d {np.dtype(dtype)}"
        )
        x.reject([(form.dtype, len(form.shape)) != usual for form in x.forms], cause)
    kinds = {(form.shape, form.is_fortran) for x in parts for form, _ in x.form_counts()}
    if len({shape for shape, _ in kinds}) > 1:
        sides = zip(*(shape for shape, _ in kinds), strict=True)
        shape = tuple(x[0] if len(set(x)) == 1 else VARIES for x in sides)
        ragged = Field(shape, np.dtype(dtype).newbyteorder("="))
        return replace(_variable(name, parts, contents.to_array), ragged=ragged)
    shape, is_fortran = _commonest(parts, lambda x: (x.shape, x.is_fortran))
    check_shape((1, *shape), f"the field {name!r}")
    for x in parts:
        cause = "its order, C or Fortran, differs from most samples'; use numpy.ascontiguousarray"
        x.reject([form.is_fortran != is_fortran for form in x.forms], cause)
    fixed = tuple(_fixed_part(x, Field(shape, dtype), is_fortran) for x in parts)
    return Member.whole(Column(name, fixed, ".npy files"), [x.faults for x in parts])


def _fixed_part(surveyed: Surveyed, row: Field, is_fortran: bool) -> Part:
    """Each member is a chunk of one row."""
    (objects, names, make_part, _), chunks = surveyed.place, surveyed.extents(CHUNK)
    starts = chunks["offset"] + surveyed.by_row([x.size for x in surveyed.forms])
    chunks["offset"], chunks["size"] = np.where(surveyed.is_sound, starts, UNWRITTEN), row.nbytes
    step = -1 if is_fortran else 1
    strides = dense_strides(row.shape[::step], row.dtype.itemsize)[::step]
    index = ChunkIndex(objects, chunks, (1, *row.shape), (row.nbytes, *strides))
    return make_part((len(chunks), *row.shape), row.dtype, index, row_names=names)


def _numbers(name: str, parts: Sequence[Surveyed]) -> Member:
    """In memory. Lists of different lengths are ragged rows."""
    dtype = _common_type(parts)
    is_list, inner = _commonest(parts, _inner_axes)
    for x in parts:
        fits = [_inner_axes(y) == (is_list, inner) or (is_list and y == [0]) for y in x.forms]
        x.reject([not fit for fit in fits], "its shape differs from most samples'")
    lengths = {form[0] if form else 1 for x in parts for form, _ in x.form_counts()}
    arrays, offsets = [], []
    for x in parts:
        counts = x.by_row([math.prod(form) for form in x.forms])
        places = x.notes["first"].astype(np.int64).repeat(counts) + ramps(counts)
        values = x.notes["numbers"][places].astype(dtype).reshape(-1, *inner)
        if len(lengths) > 1:  # A part must have a row, even if all its lists are empty.
            arrays.append(values if len(values) else np.zeros((1, *inner), dtype))
            offsets.append(np.append(0, counts.cumsum()) // math.prod(inner))
        else:
            rows = np.zeros((len(counts), *[*lengths][:is_list], *inner), dtype)
            rows[x.is_sound] = values.reshape(-1, *rows.shape[1:])
            arrays.append(rows)
    named = tuple(ArrayPart(y, x.place.names) for x, y in zip(parts, arrays, strict=True))
    column = Column(name, named, offsets=tuple(offsets) or None)
    return Member.whole(column, [x.faults for x in parts])


def _commonest(parts: Sequence[Surveyed], key: Callable[[Any], Hashable]) -> Any:
    """The key of the forms of most rows. None is never chosen."""
    counts = collections.Counter[Hashable]()
    for form, count in (pair for x in parts for pair in x.form_counts()):
        counts[key(form)] += count
    del counts[None]
    return max(counts, key=counts.__getitem__, default=None)
