"""Samples that are N-dimensional crops."""

import abc
import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.native.hashing import draws, make_key
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.samples import DerivedSamples
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.ops.tiles import tile as tile
from stoker.units import parse_count, parse_list

_WHICH_AXES = "a size such as (64, 64) crops that many last axes, of every field that has them"


def patches(
    view: View,
    size: int | Sequence[int],
    per_sample: int,
    stride: int | Sequence[int] | None,
    pad: Any = None,
    around: str | None = None,
    p: float = 1.0,
) -> View:
    if ORIGIN in view.layouts:
        raise ConfigError(f"patches add the field {ORIGIN!r}; rename yours with select()")
    view.require_stored_arrays("patches", view.layouts)
    shape = _parse_size(view, size)
    patched = {name: x for name, x in view.layouts.items() if len(x.element_shape) >= len(shape)}
    slack = _aligned_extents(view, patched, len(shape)) - shape
    _check_fit(view, slack, shape)

    per_sample = parse_count(per_sample, "per_sample")
    if len(view.samples) * per_sample > sys.maxsize:
        raise ConfigError(f"per_sample={per_sample} gives more patches than 63 bits can count")
    samples: _Patches
    if stride is None:
        samples = _RandomPatches(view, slack, per_sample)
    else:
        strides = np.array([parse_count(step, "stride") for step in parse_list(stride, "stride")])
        if per_sample != 1 or len(strides) not in (1, len(shape)) or (strides > shape).any():
            raise ConfigError(
                f"a grid covers everything, so it takes no per_sample, and one stride, or one for "
                f"each axis, of at most the size {shape}; got stride={stride!r}"
            )
        samples = _GridPatches(view, slack, strides)

    _warn_of_uncropped_maps(view, patched, shape)
    layouts = dict(view.layouts)
    for name, layout in patched.items():
        element_shape = layout.element_shape[: -len(shape)] + shape
        layouts[name] = replace(layout, element_shape=element_shape, patched=True)
    return replace(view, samples=samples, layouts=layouts, patch=shape)


def _parse_size(view: View, size: int | Sequence[int]) -> tuple[int, ...]:
    shape = tuple(parse_count(side, "size") for side in parse_list(size, "size"))
    ranks = [len(x.element_shape) for x in view.layouts.values() if x.element_shape]
    if np.ndim(size) == 0:
        # Beside images, a vector is a label, and a mask may lack their channel axis.
        shape *= len(view.patch) or min((rank for rank in ranks if rank > 1), default=1)
    if not shape or len(shape) > max(ranks, default=0):
        fields = {name: layout.element_shape for name, layout in view.layouts.items()}
        raise ConfigError(f"a patch of {shape} has more axes than any field's rows: {fields}")
    if view.patch and len(view.patch) != len(shape):
        raise ConfigError(f"patches of patches need the same {len(view.patch)} axes, not {shape}")
    return shape


def _aligned_extents(view: View, patched: dict[str, FieldLayout], rank: int) -> Array:
    """The lengths of the last `rank` axes in each part, on which all fields must agree."""
    if view.patch:
        return np.tile(view.patch, (len(view.table.labels), 1))
    members = [(name, member) for name, layout in patched.items() for member in layout.members]
    for name, member in members:
        if member.inner_shape:
            raise ConfigError(f"field {name!r} is an array inside a record, and has no patches")
        extents, found = (
            view.table.shapes_of(m.column)[:, -rank:] for m in (members[0][1], member)
        )
        if (part := _first_in_use(view, (found != extents).any(axis=1))) is not None:
            raise ConfigError(
                f"{view.table.labels[part]}: patches cannot be aligned, because the last axes are "
                f"{tuple(extents[part].tolist())} in {members[0][0]!r} but "
                f"{tuple(found[part].tolist())} in {name!r}; {_WHICH_AXES}"
            )
    return extents


def _check_fit(view: View, slack: Array, shape: tuple[int, ...]) -> None:
    if (part := _first_in_use(view, slack.min(axis=1) < 0)) is not None:
        raise ConfigError(
            f"{view.table.labels[part]}: a patch of {shape} is larger than its data, "
            f"which is {tuple((slack[part] + shape).tolist())}; {_WHICH_AXES}"
        )


def _warn_of_uncropped_maps(
    view: View, patched: dict[str, FieldLayout], shape: tuple[int, ...]
) -> None:
    """A field with too few axes stays whole. Warn if it seems to span two of the cropped ones."""
    extents = next(iter(patched.values())).element_shape[-len(shape) :]
    cropped_planes = {
        (extents[a], extents[b])
        for a, b in itertools.permutations(range(len(shape)), 2)
        if (extents[a], extents[b]) != (shape[a], shape[b])
    }
    for name, layout in view.layouts.items():
        if name not in patched and layout.element_shape[-2:] in cropped_planes:
            warn(
                f"field {name!r} has fewer axes than a patch of {shape}, so it is left whole and "
                f"does not line up with the patches; {_WHICH_AXES}"
            )


def _first_in_use(view: View, flagged: Array) -> int | None:
    """One of the `flagged` parts that holds a sample. Those that a subset left out do not count."""
    for _, rows in view.samples.scan() if flagged.any() else ():
        parts = view.table.part_of(rows)
        if (found := parts[flagged[parts]]).size:
            return int(found[0])
    return None


class _Patches(DerivedSamples):
    """Samples that are crops. `slack` has, by part and axis, the last place where one can start."""

    def __init__(self, view: View, slack: Array) -> None:
        super().__init__(view.samples)
        self._table = view.table
        self._slack = slack

    def origins(self, ids: Array, keys: Array) -> Array:
        slack = self._slack[self._table.part_of(self.rows(ids))]
        outer = super().origins(ids, keys)
        return self._place(ids, keys, slack) + (0 if outer is None else outer)

    @abc.abstractmethod
    def _place(self, ids: Array, keys: Array, slack: Array) -> Array: ...


class _RandomPatches(_Patches):
    """Patches whose corners are drawn from each sample's key, so that they move every epoch."""

    def __init__(self, view: View, slack: Array, per_sample: int) -> None:
        super().__init__(view, slack)
        self._per_sample = per_sample
        self._salts = [make_key("patch", *view.patch, axis) for axis in range(slack.shape[1])]

    def __len__(self) -> int:
        return len(self.parent) * self._per_sample

    def parent_ids(self, ids: Array) -> Array:
        return ids // self._per_sample

    def describe(self) -> str:
        return f"{self.parent.describe()}; random patches {self._per_sample}"

    @property
    def has_random_origins(self) -> bool:
        return bool(self._slack.any()) or self.parent.has_random_origins

    def _place(self, ids: Array, keys: Array, slack: Array) -> Array:
        drawn = np.stack([draws(keys, salt) for salt in self._salts], axis=1)
        places: Array = (drawn >> np.uint64(1)).astype(np.int64) % (slack + 1)
        return places


class _GridPatches(_Patches):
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
