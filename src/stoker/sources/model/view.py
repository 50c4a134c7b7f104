"""The one form that every source takes inside, however its methods were stacked."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker.codecs.images import Encoding
from stoker.errors import ConfigError
from stoker.fields import VARIES, Array, Field
from stoker.sources.model.samples import AllRows, Samples, digest_of
from stoker.sources.model.storage import Member, Store

ORIGIN = "_origin"


class Tap(NamedTuple):
    """Consecutive stored rows of a member, and the evenly spaced elements that they fill."""

    member: Member
    offset: int  # From the sample's first row.
    rows: int
    place: int
    step: int


@dataclass(frozen=True, eq=False)
class Layout:
    """A field as an array of elements, each one row of a member, or a patch of that row."""

    members: tuple[Member, ...]
    which: Array  # For each element, an index into `members`.
    offsets: Array  # For each element, its row counted from the sample's first.
    element_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    patched: bool = False

    @classmethod
    def of(cls, member: Member) -> "Layout":
        zero = np.zeros((), np.int64)
        return cls((member,), zero, zero, member.shape, member.dtype)

    @property
    def field(self) -> Field:
        return Field(self.which.shape + self.element_shape, self.dtype)

    def taps(self) -> Iterator[Tap]:
        for index, member in enumerate(self.members):
            places = np.flatnonzero(self.which == index)
            offsets, steps = self.offsets.ravel()[places], np.diff(places)
            broken = np.diff(offsets) != 1
            broken[1:] |= (steps[1:] != steps[:-1]) & ~broken[:-1]
            firsts = [0, *(np.flatnonzero(broken) + 1).tolist()]
            for first, end in zip(firsts, [*firsts[1:], len(places)], strict=True):
                step = int(steps[first]) if end - first > 1 else 1
                yield Tap(member, int(offsets[first]), end - first, int(places[first]), step)


@dataclass(frozen=True, eq=False)
class View:
    store: Store
    samples: Samples
    layouts: Mapping[str, Layout]
    row_step: int = 1  # The stored rows between neighbouring samples.
    patch: tuple[int, ...] = ()

    @classmethod
    def of(cls, store: Store, members: Mapping[str, Member]) -> "View":
        layouts = {name: Layout.of(member) for name, member in members.items()}
        return cls(store, AllRows(int(store.starts[-1])), layouts)

    @functools.cached_property
    def fields(self) -> dict[str, Field]:
        fields = {name: layout.field for name, layout in self.layouts.items()}
        if self.patch:
            fields[ORIGIN] = Field((len(self.patch),), np.int64)
        return fields

    @functools.cached_property
    def encodings(self) -> dict[str, Encoding]:
        """The fields whose stored values stand for images."""
        encodings = {name: layout.members[0].encoding for name, layout in self.layouts.items()}
        return {name: encoding for name, encoding in encodings.items() if encoding}

    @property
    def decoded_fields(self) -> dict[str, Field]:
        return self.fields | {name: encoding.field for name, encoding in self.encodings.items()}

    @functools.cached_property
    def digest(self) -> str:
        """Equal for the same samples of the same data."""
        layouts = [
            (name, layout.field.shape, layout.dtype.name, digest_of(layout.which, layout.offsets))
            for name, layout in sorted(self.layouts.items())
        ]
        text = repr((self.store.digest, self.samples.describe(), layouts))
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()

    def layout(self, name: str) -> Layout:
        if not isinstance(name, str) or name not in self.layouts:
            raise ConfigError(f"there is no field {name!r}; the fields are {list(self.layouts)}")
        return self.layouts[name]

    def name(self, sample: int) -> str:
        return self.store.name_row(int(self.samples.rows(np.array([sample]))[0]))

    def require_stored_arrays(self, what: str, names: Iterable[str]) -> None:
        if encoded := [name for name in names if name in self.encodings]:
            raise ConfigError(
                f"{what} cannot be made of {encoded[0]!r}, which lies in image files; use "
                "select() to repeat it, and transforms such as RandomCrop"
            )

    @property
    def shapes_vary(self) -> bool:
        return any(VARIES in layout.element_shape for layout in self.layouts.values())

    def require_fixed_shapes(self) -> None:
        for name, layout in self.layouts.items():
            if VARIES in layout.element_shape:
                shapes = layout.members[0].column.shapes[:, 1:]
                other = int((shapes != shapes[0]).any(axis=1).argmax())
                raise ConfigError(
                    f"field {name!r} is {tuple(shapes[0].tolist())} in {self.store.labels[0]} but "
                    f"{tuple(shapes[other].tolist())} in {self.store.labels[other]}; samples of "
                    "different shapes make a batch only through .patches(size), with a size that "
                    "crops every axis that differs, or through the transforms Resize and PadTo"
                )
