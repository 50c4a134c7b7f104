"""Part of each sample."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.sources.model.columns import Member
from stoker.sources.model.layouts import FieldLayout, Joint
from stoker.sources.model.picked_chunks import Pick
from stoker.sources.model.picking import take
from stoker.sources.model.view import View
from stoker.sources.ops.computed import as_stored
from stoker.sources.ops.indexing import ALL, Index, is_all, parse_indices, resolve
from stoker.sources.ops.sliced_members import MemberSlicer


def sliced(view: View, fields: Mapping[Any, Any]) -> View:
    wanted = _parse(view, fields)
    view = as_stored(view)
    slicer, layouts = MemberSlicer(view), dict(view.layouts)
    for name, indices in (_for_validity(view, wanted) | wanted).items():
        layouts[name] = _SlicedField(view, name, slicer).sliced(indices)
    return view.with_layouts(layouts)


def _parse(view: View, fields: Mapping[Any, Any]) -> dict[str, list[Index]]:
    if not isinstance(fields, Mapping):
        raise ConfigError(f'slice takes a dict such as {{"x": np.s_[:2, 8:24]}}, not {fields!r}')
    wanted = {}
    for key, given in fields.items():
        for name in key if isinstance(key, tuple) else [key]:
            layout = view.layout(name)
            what = f"{view.table.labels_of(layout.members[0].column)[0]}, field {name!r}"
            if name in wanted:
                raise ConfigError(f"{what}: it is given two slices")
            if name in view.encodings:
                raise ConfigError(f"{what}: image files cannot be sliced; use CenterCrop or Map")
            if layout.dtype.hasobject and layout.content:
                what += ", whose ragged rows are each stored as one value"
            rank = len(layout.outer_shape + layout.element_shape)
            wanted[name] = parse_indices(given, rank, what)
    return wanted


def _for_validity(view: View, wanted: Mapping[str, list[Index]]) -> dict[str, list[Index]]:
    """The masks of padded windows go on matching their fields' time axes."""
    found = {}
    for name, indices in wanted.items():
        mask = view.layouts.get(f"{name}_valid")
        if mask and mask.pads_with_zero and mask.dtype == bool and not mask.element_shape:
            layout, rank = view.layouts[name], mask.offsets.ndim
            # A stack that was made afterwards has put its own axis first.
            for first in range(len(layout.outer_shape) - rank + 1):
                after = layout.offsets.ndim - first - rank
                along = layout.offsets[(0,) * first + (slice(None),) * rank + (0,) * after]
                if along.shape == mask.offsets.shape and not np.ptp(along - mask.offsets):
                    found[f"{name}_valid"] = indices[first : first + rank]
                    break
    return found


class _SlicedField:
    """One field that is being sliced."""

    def __init__(self, view: View, name: str, slicer: MemberSlicer) -> None:
        self._name, self._layout, self._slicer = name, view.layouts[name], slicer
        self._rank = len(self._layout.outer_shape)
        self._cropped = len(view.patch) if self._layout.patched else 0

    def sliced(self, indices: Sequence[Index]) -> FieldLayout:
        layout, inner = self._layout, list(indices[self._rank :])
        for axis in range(len(indices) - self._cropped, len(indices)):
            if not is_all(indices[axis]):
                raise self._error(f"patches crop its axis {axis}; slice that before patches()")
        picks = [self._resolve(indices[k], n, k) for k, n in enumerate(layout.outer_shape)]
        which, offsets = (
            take(x.reshape(1, *layout.outer_shape, -1), [*picks, range(x.size // self._elements)])[
                0
            ]
            for x in (layout.which, layout.offsets)
        )

        pieces = list(self._pieces(inner))
        members: list[Member] = []
        places = []
        for piece, own, _ in pieces:
            used, place = np.unique(which[..., piece], return_inverse=True)
            places.append(place.reshape(which.shape[:-1]) + len(members))
            members += [self._member(layout.members[k], own) for k in used.tolist()]
        which, offsets = np.stack(places, -1), offsets[..., [piece for piece, _, _ in pieces]]

        joint = layout.joint
        if joint and not isinstance(inner[joint.axis], int):
            axis = sum(not isinstance(index, int) for index in inner[: joint.axis])
            joint = Joint(axis, tuple(length for _, _, length in pieces))
        else:
            joint, which, offsets = None, which[..., 0], offsets[..., 0]
        layout = replace(layout, members=tuple(members), which=which, offsets=offsets, joint=joint)
        return replace(layout, element_shape=self._element_shape(layout, inner))

    @property
    def _elements(self) -> int:
        return int(np.prod(self._layout.outer_shape))

    def _pieces(self, inner: list[Index]) -> Iterator[tuple[int, list[Index], int]]:
        """For each piece of the new elements: the old one, what it takes of it, and its length."""
        if not (joint := self._layout.joint):
            yield 0, inner, 0
            return
        axis, starts = joint.axis, np.cumsum([0, *joint.lengths])
        pick = self._resolve(inner[axis], int(starts[-1]), self._rank + axis)
        chosen = np.atleast_1d(pick)
        pieces = starts.searchsorted(chosen, side="right") - 1
        # A piece of length 1 may lack the axis, and so cannot be repeated along it.
        cuts = (np.diff(pieces) != 0) | (np.diff(starts)[pieces[1:]] == 1)
        for run in np.split(np.arange(len(chosen)), np.flatnonzero(cuts) + 1):
            piece = int(pieces[run[0]])
            within: Array = chosen[run] - starts[piece]
            index: Index = int(within[0]) if isinstance(pick, int) else within
            if not isinstance(pick, int) and within.tolist() == [*range(joint.lengths[piece])]:
                index = ALL
            yield piece, [*inner[:axis], index, *inner[axis + 1 :]], len(run)

    def _member(self, member: Member, inner: list[Index]) -> Member:
        indices = [(self._rank + k, inner[k]) for k in self._layout.axes_of(member)]
        return self._slicer.slice(self._name, member, indices)

    def _element_shape(self, new: FieldLayout, inner: list[Index]) -> tuple[int, ...]:
        """An axis that was not indexed keeps its length, which may be that of a patch."""
        kept = [
            (length, index)
            for length, index in zip(self._layout.element_shape, inner, strict=True)
            if not isinstance(index, int)
        ]
        shape, first = [length for length, _ in kept], new.members[0]
        axes = replace(new, element_shape=tuple(shape)).axes_of(first)
        for axis, length in zip(axes, first.shape, strict=True):
            if not is_all(kept[axis][1]):
                shape[axis] = length
        if new.joint:
            shape[new.joint.axis] = sum(new.joint.lengths)
        return tuple(shape)

    def _resolve(self, index: Index, length: int, axis: int) -> Pick:
        try:
            return resolve(index, length, axis)
        except ConfigError as error:
            raise self._error(error) from None

    def _error(self, cause: object) -> ConfigError:
        return self._slicer.error(self._name, self._layout.members[0].column, 0, cause)
