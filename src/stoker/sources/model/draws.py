"""Which of a view's samples an epoch has, where that is drawn anew for each."""

import abc
import functools
import hashlib
import math
import sys
from collections.abc import Sequence

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.hashing import make_key
from stoker.sources.model import even
from stoker.sources.model.drawn import Children, Drawn, DrawnInTurn
from stoker.sources.model.samples import digest_of
from stoker.sources.model.weighted import Expected, Weighted

# Kernels list ids as int32, and a larger draw would leave too few bits for parts of a count.
_MOST_SAMPLES, _MOST_DRAWN = (1 << 31) - 1, 1 << 30


class Draw(abc.ABC):
    """What `Source.sample` asks of each epoch: `size` draws from `count` samples."""

    def __init__(self, count: int, size: int) -> None:
        self.count, self._size = count, size

    def __len__(self) -> int:
        """The samples in one epoch."""
        return self._size

    @abc.abstractmethod
    def describe(self) -> str:
        """Text that differs between two draws, for checkpoints."""

    def of_epoch(self, seed: int, epoch: int) -> Drawn:
        return self._draw(make_key("draw", seed, epoch))

    @classmethod
    def chained(cls, draws: Sequence["Draw | None"], counts: Sequence[int]) -> "Draw":
        """That of views of `counts` samples, one after the other. None takes each sample once."""
        pairs = zip(draws, map(int, counts), strict=True)
        return _ChainedDraw([EvenDraw(n, n) if x is None else x for x, n in pairs if n])

    def for_children(self, firsts: Array | int) -> "Draw":
        """For samples that each become several, all of which are expected as often as it was.

        `firsts` is how many, or else the first child of each sample and then their number.
        """
        children = np.diff(firsts) if np.ndim(firsts) else np.array([firsts])
        if (children != children[0]).any():
            return self._for_unequal(children)
        return self if children[0] == 1 else _WithChildren(self, int(children[0]))

    def _for_unequal(self, children: Array) -> "Draw":
        """Taking all of a drawn sample's children would give each epoch another length."""
        expected = self._expected()
        size = round(math.fsum(expected * children))
        return WeightedDraw(expected.repeat(children), size)

    @abc.abstractmethod
    def _draw(self, key: int) -> Drawn: ...

    @abc.abstractmethod
    def _expected(self) -> Array:
        """How often each sample comes in an epoch, on average."""


class EvenDraw(Draw):
    """All samples are as likely."""

    def __init__(self, count: int, size: int) -> None:
        looks_at_all = size % count and size >= count // even.SPARSE_SHARE
        _require_countable(count if looks_at_all else 0, 0 if size == count else size)
        super().__init__(count, size)

    def describe(self) -> str:
        return f"{len(self)} of {self.count}"

    def _for_unequal(self, children: Array) -> Draw:
        count = int(children.sum())
        return EvenDraw(count, (count * len(self) + self.count // 2) // self.count)

    def _draw(self, key: int) -> Drawn:
        return even.draw_evenly(self.count, len(self), key)

    def _expected(self) -> Array:
        return np.full(self.count, len(self) / self.count)


class WeightedDraw(Draw):
    """Each sample is as likely as its weight. The weights are copied."""

    def __init__(self, weights: Array, size: int) -> None:
        _require_countable(len(weights), size)
        super().__init__(len(weights), size)
        self._counts = Expected.of(weights, size)

    def describe(self) -> str:
        return f"{len(self)} of {self.count} by weights {self._digest}"

    @functools.cached_property
    def _digest(self) -> str:
        return digest_of(self._counts.sums) + _digest_of_bytes(self._counts.counts)

    def _draw(self, key: int) -> Drawn:
        return Weighted(self._counts, key)

    def _expected(self) -> Array:
        return self._counts.as_floats()[: self.count]


class BalancedDraw(Draw):
    """All classes come equally often. `codes` has each sample's, and `members` their sizes."""

    def __init__(self, codes: Array, members: Array, size: int) -> None:
        _require_countable(len(codes), size)
        super().__init__(len(codes), size)
        self._codes, self._members = codes, members

    def describe(self) -> str:
        return f"{len(self)} of {self.count} by classes {self._digest}"

    @functools.cached_property
    def _digest(self) -> str:
        return _digest_of_bytes(self._codes)

    def _draw(self, key: int) -> Drawn:
        return even.draw_balanced(self._codes, self._members, len(self), key)

    def _expected(self) -> Array:
        expected: Array = (len(self) / (len(self._members) * self._members))[self._codes]
        return expected


class _WithChildren(Draw):
    """Each drawn sample brings all its children, of which all have the same number."""

    def __init__(self, parents: Draw, each: int) -> None:
        if len(parents) * each > sys.maxsize:
            raise ConfigError("this draw gives more patches than 63 bits can count")
        super().__init__(parents.count * each, len(parents) * each)
        self._parents, self._each = parents, each

    def describe(self) -> str:
        return f"{self._parents.describe()}, each as {self._each}"

    def _draw(self, key: int) -> Drawn:
        return Children(self._parents._draw(key), self._each, self._parents.count)

    def _expected(self) -> Array:
        return self._parents._expected().repeat(self._each)


class _ChainedDraw(Draw):
    """Independent draws from samples that follow each other."""

    def __init__(self, links: Sequence[Draw]) -> None:
        super().__init__(sum(x.count for x in links), sum(map(len, links)))
        self._links = links
        self._first_ids = np.cumsum([0, *(x.count for x in links[:-1])])

    def describe(self) -> str:
        return f"({'; '.join(x.describe() for x in self._links)})"

    def _for_unequal(self, children: Array) -> Draw:
        pairs = zip(self._links, np.split(children, self._first_ids[1:]), strict=True)
        return _ChainedDraw([x.for_children(np.append(0, own.cumsum())) for x, own in pairs])

    def _draw(self, key: int) -> Drawn:
        links = [x._draw(make_key(key, "link", k)) for k, x in enumerate(self._links)]
        return DrawnInTurn(links, self._first_ids, np.cumsum([0, *map(len, self._links[:-1])]))

    def _expected(self) -> Array:
        return np.concatenate([x._expected() for x in self._links])


def _digest_of_bytes(values: Array) -> str:
    stored = values.astype(values.dtype.newbyteorder("<"), copy=False)
    return hashlib.blake2b(stored.data, digest_size=16).hexdigest()


def _require_countable(count: int, size: int) -> None:
    if count > _MOST_SAMPLES:
        raise ConfigError(
            f"sample() can make this draw from at most {_MOST_SAMPLES:,} samples, not from "
            f"{count:,}; draw from each part, and concat() those"
        )
    if size > _MOST_DRAWN:
        raise ConfigError(
            f"an epoch can draw at most {_MOST_DRAWN:,} samples, not {size:,}; for endless "
            "batches, give the loader loop=True"
        )
