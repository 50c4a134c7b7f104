"""Which stored row, and which place in it, each sample of a source starts at."""

import abc
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.model.ranges import Ranges

_SCANNED_AT_ONCE = 1 << 20


class Samples(abc.ABC):
    """A function from sample ids to stored rows, built by stacking subsets, windows and patches."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def rows(self, ids: Array) -> Array:
        """The first stored row of each sample."""

    @abc.abstractmethod
    def origins(self, ids: Array, keys: Array) -> Array | None:
        """The corner of each sample's patch, if samples are patches."""

    def origin_errors(self, ids: Array, keys: Array) -> dict[int, DataError]:
        """Why some patches could not be placed, by their index in `ids`."""
        return {}

    def limits(self, ids: Array) -> Ranges | None:
        """The rows that each sample may use, if it is a window that may reach beyond them."""
        return None

    def groups(self, ids: Array) -> Array | None:
        """The number of each sample's group, if they were grouped otherwise than by file."""
        return None

    @abc.abstractmethod
    def describe(self) -> str:
        """Text that differs between two sets of samples, for checkpoints."""

    @property
    def ascending(self) -> bool:
        """Whether `rows` never falls as ids rise."""
        return True

    @property
    def is_subset(self) -> bool:
        return False

    @property
    def has_limits(self) -> bool:
        """Whether `limits` gives any."""
        return False

    @property
    def has_random_origins(self) -> bool:
        """Whether `origins` depends on the keys."""
        return False

    def scan(self) -> Iterator[tuple[int, Array]]:
        """The first id and the rows of many samples at a time, in bounded memory."""
        return ((int(ids[0]), self.rows(ids)) for ids in self.scan_ids())

    def scan_ids(self) -> Iterator[Array]:
        for first in range(0, len(self), _SCANNED_AT_ONCE):
            yield np.arange(first, min(first + _SCANNED_AT_ONCE, len(self)))


@dataclass(frozen=True)
class AllRows(Samples):
    """One sample for each stored row."""

    count: int

    def __len__(self) -> int:
        return self.count

    def rows(self, ids: Array) -> Array:
        return ids

    def origins(self, ids: Array, keys: Array) -> Array | None:
        return None

    def describe(self) -> str:
        return f"rows {self.count}"


class DerivedSamples(Samples):
    """Samples that are made from other samples. Each starts where one of its parent's does."""

    def __init__(self, parent: Samples) -> None:
        self.parent = parent

    def __len__(self) -> int:
        return len(self.parent)

    def parent_ids(self, ids: Array) -> Array:
        return ids

    def rows(self, ids: Array) -> Array:
        return self.parent.rows(self.parent_ids(ids))

    def origins(self, ids: Array, keys: Array) -> Array | None:
        return self.parent.origins(self.parent_ids(ids), keys)

    def origin_errors(self, ids: Array, keys: Array) -> dict[int, DataError]:
        return self.parent.origin_errors(self.parent_ids(ids), keys)

    def limits(self, ids: Array) -> Ranges | None:
        return self.parent.limits(self.parent_ids(ids))

    def groups(self, ids: Array) -> Array | None:
        return self.parent.groups(self.parent_ids(ids))

    @property
    def ascending(self) -> bool:
        return self.parent.ascending

    @property
    def is_subset(self) -> bool:
        return self.parent.is_subset

    @property
    def has_limits(self) -> bool:
        return self.parent.has_limits

    @property
    def has_random_origins(self) -> bool:
        return self.parent.has_random_origins


class Chosen(DerivedSamples):
    """A subset of samples, given as a list of the parent's ids, in any type of integer."""

    def __init__(self, parent: Samples, indices: Array) -> None:
        super().__init__(parent)
        self._indices = indices
        self._sorted = bool((indices[1:] >= indices[:-1]).all())

    def __len__(self) -> int:
        return len(self._indices)

    def parent_ids(self, ids: Array) -> Array:
        return self._indices.take(ids).astype(np.int64, copy=False)

    def scan(self) -> Iterator[tuple[int, Array]]:
        for first in range(0, len(self), _SCANNED_AT_ONCE):
            ids = self._indices[first : first + _SCANNED_AT_ONCE]
            yield first, self.parent.rows(ids.astype(np.int64))

    def describe(self) -> str:
        return f"{self.parent.describe()}; chosen {digest_of(self._indices)}"

    @property
    def ascending(self) -> bool:
        return self._sorted and self.parent.ascending

    @property
    def is_subset(self) -> bool:
        return True


class Runs(DerivedSamples):
    """Evenly spaced runs of samples. Run `k` has `counts[k]` of them, from id `firsts[k]`."""

    def __init__(
        self, parent: Samples, firsts: Array, counts: Array, stride: int, *, is_subset: bool
    ) -> None:
        super().__init__(parent)
        self._ends = np.cumsum(counts)
        self._shifts = firsts - (self._ends - counts) * stride
        self._stride = stride
        self._is_subset = is_subset

    def __len__(self) -> int:
        return int(self._ends[-1])

    def parent_ids(self, ids: Array) -> Array:
        run = self._ends.searchsorted(ids, side="right") if len(self._ends) > 1 else 0
        found: Array = self._shifts[run] + ids * self._stride
        return found

    def describe(self) -> str:
        runs = digest_of(self._ends, self._shifts)
        return f"{self.parent.describe()}; runs {runs} {self._stride}"

    @property
    def is_subset(self) -> bool:
        return self._is_subset or self.parent.is_subset


class Shifted(Samples):
    """The rows of other samples, or else the ids themselves, plus a number."""

    def __init__(self, inner: Samples | None, shift: int) -> None:
        self._inner, self.shift = AllRows(0) if inner is None else inner, shift

    def __len__(self) -> int:
        return len(self._inner)

    def rows(self, ids: Array) -> Array:
        return self._inner.rows(ids) + self.shift

    def origins(self, ids: Array, keys: Array) -> Array | None:
        return self._inner.origins(ids, keys)

    def limits(self, ids: Array) -> Ranges | None:
        limits = self._inner.limits(ids)
        return limits and Ranges(limits.first + self.shift, limits.end + self.shift)

    def describe(self) -> str:
        return f"{self._inner.describe()}; shifted {self.shift}"

    @property
    def ascending(self) -> bool:
        return self._inner.ascending

    @property
    def has_limits(self) -> bool:
        return self._inner.has_limits


def id_type(count: int) -> type:
    """The type in which long lists of numbers below `count` are held."""
    return np.int32 if count <= np.iinfo(np.int32).max else np.int64


def digest_of(*integers: Array) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for array in map(np.ravel, integers):
        for first in range(0, len(array), _SCANNED_AT_ONCE):
            digest.update(np.ascontiguousarray(array[first : first + _SCANNED_AT_ONCE], "<i8").data)
    return digest.hexdigest()
