"""Where in its sample each patch lies."""

import abc

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.hashing import draws, make_key
from stoker.sources.model.samples import DerivedSamples
from stoker.sources.model.view import View
from stoker.sources.ops.foreground import Foreground


class Patches(DerivedSamples):
    """Samples that are crops. `slack` has, by part and axis, the last place where one can start."""

    def __init__(self, view: View, slack: Array) -> None:
        super().__init__(view.samples)
        self._table = view.table
        self._slack = slack

    @property
    @abc.abstractmethod
    def children(self) -> Array | int:
        """How many patches each sample has, or else the first of each and then their number."""

    def origins(self, ids: Array, keys: Array) -> Array:
        slack = self._slack[self._table.part_of(self.rows(ids))]
        outer = super().origins(ids, keys)
        return self._place(ids, keys, slack) + (0 if outer is None else outer)

    @abc.abstractmethod
    def _place(self, ids: Array, keys: Array, slack: Array) -> Array: ...


class RandomPatches(Patches):
    """Patches whose corners are drawn from each sample's key, so that they move every epoch."""

    def __init__(self, view: View, slack: Array, per_sample: int) -> None:
        super().__init__(view, slack)
        self._per_sample = per_sample
        self._salts = [make_key("patch", *view.patch, axis) for axis in range(slack.shape[1])]

    def __len__(self) -> int:
        return len(self.parent) * self._per_sample

    def parent_ids(self, ids: Array) -> Array:
        return ids // self._per_sample

    @property
    def children(self) -> int:
        return self._per_sample

    def describe(self) -> str:
        return f"{self.parent.describe()}; random patches {self._per_sample}"

    @property
    def has_random_origins(self) -> bool:
        return bool(self._slack.any()) or self.parent.has_random_origins

    def _place(self, ids: Array, keys: Array, slack: Array) -> Array:
        drawn = np.stack([draws(keys, salt) for salt in self._salts], axis=1)
        places: Array = (drawn >> np.uint64(1)).astype(np.int64) % (slack + 1)
        return places


class ForegroundPatches(RandomPatches):
    """Random patches, of which a `share` is centred on foreground as far as the data allows."""

    def __init__(
        self, view: View, slack: Array, per_sample: int, foreground: Foreground, share: float
    ) -> None:
        super().__init__(view, slack, per_sample)
        self._foreground, self._share = foreground, share
        self._choice_salts = [make_key("around", *view.patch, x) for x in range(3)]

    def origin_errors(self, ids: Array, keys: Array) -> dict[int, DataError]:
        errors = super().origin_errors(ids, keys)
        if failed := self._foreground.errors(self.parent_ids(ids)):
            is_centred = self._is_centred(keys)
            errors |= {k: error for k, error in failed.items() if is_centred[k]}
        return errors

    def describe(self) -> str:
        return f"{super().describe()}; around {self._foreground.describe()} {self._share!r}"

    def _is_centred(self, keys: Array) -> Array:
        chances = draws(keys, self._choice_salts[0]) >> np.uint64(11)
        is_centred: Array = chances < self._share * 2.0**53
        return is_centred

    def _place(self, ids: Array, keys: Array, slack: Array) -> Array:
        choices = (draws(keys, salt) for salt in self._choice_salts[1:])
        has_any, centres = self._foreground.choose(self.parent_ids(ids), *choices)
        centred = np.minimum(np.maximum(centres - self._foreground.half_patch, 0), slack)
        is_centred = has_any & self._is_centred(keys)
        return np.where(is_centred[:, np.newaxis], centred, super()._place(ids, keys, slack))


class GridPatches(Patches):
    """Patches on a grid that covers everything. The last on each axis ends where the data does."""

    def __init__(self, view: View, slack: Array, strides: Array) -> None:
        super().__init__(view, slack)
        self._strides = strides
        parts = view.table.part_of(view.samples.rows(np.arange(len(view.samples))))
        self._firsts = np.concatenate([[0], np.cumsum(self._grid(slack).prod(axis=1)[parts])])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def parent_ids(self, ids: Array) -> Array:
        return self._firsts.searchsorted(ids, side="right") - 1

    @property
    def children(self) -> Array:
        return self._firsts

    def describe(self) -> str:
        return f"{self.parent.describe()}; grid {self._strides.tolist()}"

    def _grid(self, slack: Array) -> Array:
        counts: Array = -(-slack // self._strides) + 1
        return counts

    def _place(self, ids: Array, keys: Array, slack: Array) -> Array:
        grid, cells = self._grid(slack), np.empty_like(slack)
        rest = ids - self._firsts[self.parent_ids(ids)]
        for axis in reversed(range(slack.shape[1])):
            rest, cells[:, axis] = np.divmod(rest, grid[:, axis])
        places: Array = np.minimum(cells * self._strides, slack)
        return places
