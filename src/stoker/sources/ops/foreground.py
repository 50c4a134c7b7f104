"""Where each sample's mask is not zero, found when the sample is first needed."""

import functools
import math
import os
import threading
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array
from stoker.sources.model.samples import Chosen, digest_of
from stoker.sources.model.view import View
from stoker.sources.ops.foreground_places import Places, places_in, quota, ranks_of, thinned
from stoker.sources.ops.sweep import Piece, sweep_values

# Checkpoints replay these: the places kept in all, their limits for one sample, and how many of
# a mask's elements there are at least for each.
_ALL_PLACES, _FEWEST, _MOST, _ELEMENTS_EACH = 1 << 21, 32, 8192, 16
# Small samples are searched together with their neighbours, about this many bytes of them.
_BLOCK_BYTES = 16 << 20
_MERGED_AT_ONCE = 1 << 16


class Foreground:
    """Some non-zero elements of each class, in the field `name` of each of a view's samples."""

    def __init__(self, view: View, name: str, patch: tuple[int, ...]) -> None:
        layout = view.layout(name)
        if (
            layout.boxed
            or layout.dtype.kind not in "biuf"
            or len(layout.element_shape) < len(patch)
        ):
            raise ConfigError(
                f"around={name!r} must be a mask of real numbers that a patch of {patch} crops, "
                f"but it is {layout.field}"
            )
        if view.samples.has_random_origins:
            raise ConfigError("around= cannot look inside random patches, which move each epoch")
        self._view, self._name = replace(view, layouts={name: layout}, draw=None), name
        self.half_patch = np.array(patch) // 2

        member, shape = layout.members[0], list(layout.element_shape)
        for axis, longest in zip(layout.axes_of(member), member.column.shapes.T[1:], strict=False):
            shape[axis] = int(longest.max()) if shape[axis] == VARIES else shape[axis]
        self._largest, self._plane = (*layout.outer_shape, *shape), tuple(shape[-len(patch) :])
        elements = math.prod(self._largest)
        room = min(_ALL_PLACES // max(len(view.samples), 1), elements // _ELEMENTS_EACH, _MOST)
        self._room = max(room, min(_FEWEST, elements))
        self._block_size = max(_BLOCK_BYTES // (elements * layout.dtype.itemsize), 1)
        self._found = _KnownPlaces(len(view.samples), self._room, math.prod(self._plane))

    def describe(self) -> str:
        """It covers the mask's data, which a later `select` may leave out of the source's own."""
        layout = self._view.layouts[self._name]
        return f"{self._name!r} {self._digest} {digest_of(layout.which, layout.offsets)}"

    @functools.cached_property
    def _digest(self) -> str:
        return self._view.with_layouts(self._view.layouts).table.digest

    def choose(self, ids: Array, class_draws: Array, place_draws: Array) -> tuple[Array, Array]:
        """Whether each sample has foreground, and if so one place of it, by two uint64 draws."""
        found = self._searched(ids)
        classes = found.class_counts[ids]
        nth_class = (class_draws % np.maximum(classes, np.uint64(1))).astype(np.int64)
        counts = np.maximum(found.place_counts[ids, nth_class], np.uint64(1))
        slots = nth_class * quota(self._room, classes) + (place_draws % counts).astype(np.int64)
        return classes > 0, np.array(np.unravel_index(found.places[ids, slots], self._plane)).T

    def errors(self, ids: Array) -> dict[int, DataError]:
        """By index in `ids`, why a sample's mask could not be read."""
        if not (causes := self._searched(ids).causes):
            return {}
        failed = ((k, causes.get(sample)) for k, sample in enumerate(ids.tolist()))
        return {k: DataError(f"{x}; so its foreground is not known") for k, x in failed if x}

    def _searched(self, ids: Array) -> "_KnownPlaces":
        found = self._found
        if not found.is_searched[ids].all():
            with found.lock():
                if len(missing := ids[~found.is_searched[ids]]):
                    wanted = self._with_neighbours(missing)
                    self._search(wanted[~found.is_searched[wanted]])
        return found

    def _with_neighbours(self, ids: Array) -> Array:
        """All the samples of their blocks, in stored order."""
        order, ranks = self._stored_order or (None, None)
        blocks = np.unique((ids if ranks is None else ranks[ids]) // self._block_size)
        count = len(self._view.samples)
        within = np.arange(min(self._block_size, count))
        wanted: Array = np.add.outer(blocks * self._block_size, within).ravel()
        wanted = wanted[wanted < count]
        return wanted if order is None else order[wanted]

    @functools.cached_property
    def _stored_order(self) -> tuple[Array, Array] | None:
        samples = self._view.samples
        if samples.ascending or self._block_size == 1:
            return None
        order = samples.rows(np.arange(len(samples))).argsort(kind="stable")
        return order, order.argsort()

    def _search(self, ids: Array) -> None:
        def visit(piece: Piece) -> tuple[Array, Places, dict[int, str]]:
            piece = piece._replace(ids=ids[piece.ids])
            causes = {int(piece.ids[k]): str(error) for k, error in piece.faults.items()}
            return piece.ids, places_in(piece, self._largest, self._room), causes

        view = replace(self._view, samples=Chosen(self._view.samples, ids))
        # The pieces of one sample follow each other.
        current, pending, causes = ids[:0], list[Places](), dict[int, str]()
        for own, places, failed in sweep_values(view, self._name, visit, tolerant=True):
            if not np.array_equal(own, current):
                self._keep(current, pending, causes)
                current, pending, causes = own, [], {}
            pending.append(places)
            causes = failed | causes
            if sum(len(x.samples) for x in pending[1:]) > _MERGED_AT_ONCE:
                pending = [thinned(Places.joined(pending), self._room)]
        self._keep(current, pending, causes)

    def _keep(self, ids: Array, pending: list[Places], causes: dict[int, str]) -> None:
        places = pending[0] if len(pending) == 1 else thinned(Places.joined(pending), self._room)
        places = places.only(~np.isin(places.samples, list(causes)))
        found, ranks = self._found, ranks_of(places)
        slots = ranks.nth_class * quota(self._room, ranks.class_count) + ranks.nth_place
        found.places[places.samples, slots] = places.positions % math.prod(self._plane)
        found.class_counts[places.samples] = ranks.class_count
        np.maximum.at(found.place_counts, (places.samples, ranks.nth_class), ranks.nth_place + 1)
        found.causes.update(causes)
        found.is_searched[ids] = True  # Last, since other threads read without the lock.


class _KnownPlaces:
    """What has been found so far. It never changes for a sample, not even a failure.

    A patch's chunks are planned and read at different times, which must agree on where it lies.
    """

    def __init__(self, count: int, room: int, plane_size: int) -> None:
        self._arguments = count, room, plane_size
        self.is_searched = np.zeros(count, bool)
        self.class_counts = np.zeros(count, np.uint16)
        self.place_counts = np.zeros((count, room), np.uint16)
        # Each class has an equal stretch of a sample's row, of which it may use only the start.
        self.places = np.zeros((count, room), np.min_scalar_type(plane_size))
        self.causes: dict[int, str] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _KnownPlaces, self._arguments

    def lock(self) -> threading.Lock:
        """One for each process, since a fork may come while another thread holds it."""
        return self._locks.setdefault(os.getpid(), threading.Lock())
