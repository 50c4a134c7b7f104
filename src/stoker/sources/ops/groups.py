"""Episodes that are no files or groups of their own."""

from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.sources.model.numbering import Numbering
from stoker.sources.model.samples import DerivedSamples, Samples, digest_of
from stoker.sources.model.view import View
from stoker.sources.ops.statistics import column
from stoker.units import parse_array


def grouped(view: View, by: Any, ends: Any) -> View:
    view.require_no_draw("grouped()")
    if (by is None) == (ends is None):
        raise ConfigError("grouped() takes either by=, a field or an array of ids, or ends=")
    count = len(view.samples)
    if not count:
        raise ConfigError("the source has no samples to group")
    if by is None:
        numbering = _from_ends(parse_array(ends, "ends"), count)
    elif isinstance(by, str):
        numbering = _from_ids(column(view, by), count, f"field {by!r}")
    else:
        numbering = _from_ids(parse_array(by, "by", longest=count), count, "by")
    return replace(view, samples=Grouped(view.samples, numbering))


def group_ids(view: View) -> Array:
    return view.groups(np.arange(len(view.samples))).astype(np.int64, copy=False)


def own_groups(view: View) -> Numbering | None:
    """Those of its samples, if it was grouped otherwise than by file."""
    if view.samples.groups(np.zeros(0, np.int64)) is None:
        return None
    return Numbering.of(map(view.groups, view.samples.scan_ids()))


class Grouped(DerivedSamples):
    """The same samples, each in the group that `numbering` gives for its id."""

    def __init__(self, parent: Samples, numbering: Numbering) -> None:
        super().__init__(parent)
        self._numbering = numbering

    def groups(self, ids: Array) -> Array:
        found: Array = self._numbering.at(ids)
        return found

    def describe(self) -> str:
        return f"{self.parent.describe()}; groups {digest_of(self._numbering.starts)}"


def _from_ends(ends: Array, count: int) -> Numbering:
    if ends.ndim != 1 or not ends.size or ends.dtype.kind not in "iu":
        raise ConfigError(f"ends must be a list of integers, not {ends.dtype} {ends.shape}")
    starts = np.append(0, ends.astype(np.int64))
    if len(falls := np.flatnonzero(np.diff(starts) < 0)):
        raise ConfigError(
            f"ends must not fall, but {starts[falls[0] + 1]} follows {starts[falls[0]]}; for "
            "lengths, pass np.cumsum(lengths)"
        )
    if starts[-1] != count:
        raise ConfigError(
            f"the last of the ends is {starts[-1]}, but the source has {count} samples; an end is "
            "the index after an episode's last sample"
        )
    return Numbering(np.unique(starts))


def _from_ids(ids: Array, count: int, what: str) -> Numbering:
    if ids.shape not in ((count,), (count, 1)):
        raise ConfigError(f"{what} must have one id for each of {count} samples, not {ids.shape}")
    try:
        is_missing = (ids != ids) | (ids.dtype.hasobject and np.equal(ids, np.array(None)))
        if len(missing := np.flatnonzero(is_missing)):
            raise ConfigError(f"{what} has no id for sample {missing[0]}, but {ids[missing[0]]}")
        return Numbering.of([ids.ravel()])
    except TypeError as error:
        raise ConfigError(
            f"{what} must hold numbers or text, none of them missing: {error}"
        ) from error
