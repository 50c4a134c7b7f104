"""What the conventions ask of a format: arrays with attributes, named axes and neighbours."""

import abc
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from stoker.fields import Array
from stoker.sources.formats.conventions.attributes import Attributes
from stoker.sources.formats.conventions.dtypes import Leaf
from stoker.sources.model.parts import Box, Fallback, Part


class Group(abc.ABC):
    """Variables and further groups, by name."""

    noun: str  # What the format calls a variable.

    @property
    @abc.abstractmethod
    def attributes(self) -> Attributes: ...

    @property
    @abc.abstractmethod
    def parent(self) -> "Group":
        """The root is its own parent."""

    @abc.abstractmethod
    def names(self) -> list[str]:
        """Those of its children. Raises a `StokerError` if they cannot be listed."""

    @abc.abstractmethod
    def get(self, path: str) -> "Variable | Group | None":
        """What lies at `path`. Something that should be there and cannot be opened is an error."""

    def peek(self, path: str) -> "Variable | Group | None":
        """As `get`, but a link that leads nowhere gives None."""
        return self.get(path)

    @abc.abstractmethod
    def variable(self, label: str, path: str) -> "Variable":
        """What users know by `path`, or an error that says what the group `label` has instead."""

    @abc.abstractmethod
    def default_fields(self, label: str) -> list[str]:
        """The variables that are read if none are named. Raises `FieldsNeeded` if it has none."""


class Variable(abc.ABC):
    """One stored array, with its axes in their stored order."""

    library: str  # What reads it where kernels cannot.

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """Its name in `parent`."""

    @property
    @abc.abstractmethod
    def identity(self) -> tuple[Hashable, Hashable]:
        """What tells its file from others, and what tells it from others in that file."""

    @property
    @abc.abstractmethod
    def parent(self) -> Group: ...

    @property
    @abc.abstractmethod
    def attributes(self) -> Attributes: ...

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @property
    @abc.abstractmethod
    def chunks(self) -> tuple[int, ...] | None: ...

    @property
    def stored_attributes(self) -> Attributes:
        """All that its writer gave it, where `attributes` has only what its readers heed."""
        return self.attributes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_placeholder(self) -> bool:
        """Whether it only stands for a dimension, and has no values."""
        return False

    @property
    def holds_booleans(self) -> bool:
        """Whether its integers stand for booleans."""
        return False

    @property
    def is_local(self) -> bool:
        return True

    @property
    def repacking(self) -> bytes:
        """What tells a checkpoint that this copy has other row groups than the usual one."""
        return b""

    def fetch_ahead(self, boxes: Sequence[Box]) -> None:
        """These boxes are about to be read, so a remote variable may fetch them together."""
        return

    @abc.abstractmethod
    def read(self, box: Box = ()) -> Array:
        """The stored values, now."""

    @abc.abstractmethod
    def load(self, what: str = "") -> Array:
        """All the stored values, or an error that starts with `what`, or else names the file."""

    @abc.abstractmethod
    def try_read(self, box: Box = ()) -> Array | None:
        """None if they are damaged, which is reported when samples need them."""

    @abc.abstractmethod
    def rows(self, sample_axis: int | None, what: str) -> "Rows":
        """Raises an error that starts with `what` if it has no rows along that axis."""

    @abc.abstractmethod
    def axis_names(self) -> list[str]:
        """The name of each axis, or "" where it has none."""

    @abc.abstractmethod
    def axis_coordinates(self) -> "list[Variable | None]":
        """What labels each axis. A coordinate is that of its own first axis."""

    @abc.abstractmethod
    def nearby(self, name: str) -> "Variable | None":
        """The variable of that name in its own group, or else in the nearest one above."""

    @abc.abstractmethod
    def linked(self, attribute: str) -> "Variable | Group | None":
        """What the attribute points at, if it points at anything."""

    @abc.abstractmethod
    def may_bound(self, path: str) -> "Iterable[Variable]":
        """The coordinates whose bounds it could hold. `path` is what the user called it."""

    def implied_fills(self, meant: np.dtype[Any]) -> list[float]:
        """Stored values that its writer uses for missing ones, without a `_FillValue`."""
        return []

    def type_codes(self, member: tuple[str, ...]) -> dict[int, Hashable]:
        """The names that the type of a member itself gives to its values."""
        return {}

    def full_shape(self) -> tuple[int, ...]:
        """The lengths of its dimensions, which may exceed what is stored."""
        return self.shape

    def padding(self) -> Any:
        """What it holds between `shape` and `full_shape`."""
        return None


class Rows(Protocol):
    """A variable seen with its sample axis first, as parts of columns."""

    what: str  # It names the variable in messages.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def storage(self) -> str:
        """The layout and the codecs, in words."""

    @property
    def items(self) -> Part:
        """Whole items of a fixed size."""

    def member(self, path: tuple[str, ...], leaf: Leaf) -> Part:
        """One member alone: text, ragged rows, or numbers in a record that also holds those."""

    def library_reader(self, path: tuple[str, ...]) -> Fallback:
        """What reads one member through the format's own library."""

    def require_values(self, leaf: Leaf) -> None:
        """Refuse a member that no batch can hold."""
