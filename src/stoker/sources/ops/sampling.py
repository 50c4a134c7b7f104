"""A new draw of samples for each epoch."""

from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.sources.model.draws import BalancedDraw, Draw, EvenDraw, WeightedDraw
from stoker.sources.model.memo import once_for_a_view
from stoker.sources.model.samples import DerivedSamples, Samples
from stoker.sources.model.view import View
from stoker.sources.ops.labels import amounts_of, classes_of, first_bad_amount
from stoker.units import parse_array, parse_count


def sample(view: View, size: int | None, weights: Any, balance: str | None) -> View:
    if view.draw is not None:
        raise ConfigError("this source is drawn anew each epoch already; call sample() only once")
    count = len(view.samples)
    if not count:
        raise ConfigError("the source has no samples to draw from")
    size = count if size is None else parse_count(size, "size")
    if weights is not None and balance is not None:
        raise ConfigError("sample() takes weights= or balance=, not both")
    if balance is not None:
        return replace(view, draw=BalancedDraw(*classes_of(view, balance, "balance"), size))
    if weights is None:
        return replace(view, draw=EvenDraw(count, size))
    found = _stored_weights(view, weights) if isinstance(weights, str) else _weights(view, weights)
    return replace(view, draw=WeightedDraw(found, size))


def first_draw(view: View) -> View:
    """The view's draw for seed 0 and epoch 0, as a plain subset. Without a draw, the view."""
    return view if view.draw is None else _without_draw(view)


@once_for_a_view
def _without_draw(view: View) -> View:
    assert view.draw is not None
    return replace(view, samples=_FirstDraw(view.samples, view.draw), draw=None)


class _FirstDraw(DerivedSamples):
    """A sample for each ticket of one draw."""

    def __init__(self, parent: Samples, draw: Draw) -> None:
        super().__init__(parent)
        self._draw, self._drawn = draw, draw.of_epoch(0, 0)

    def __len__(self) -> int:
        return len(self._draw)

    def parent_ids(self, ids: Array) -> Array:
        return self._drawn.ids(ids)

    def describe(self) -> str:
        return f"{self.parent.describe()}; first draw of {self._draw.describe()}"

    @property
    def is_subset(self) -> bool:
        return True


def _stored_weights(view: View, name: str) -> Array:
    weights = amounts_of(view, name, "weights")
    if not weights.any():
        raise DataError(f"{_files(view)}, field {name!r}: all the weights are 0")
    return weights


def _weights(view: View, given: Any) -> Array:
    count = len(view.samples)
    if np.ma.is_masked(given):
        raise ConfigError("some of the weights are masked; pass their .filled(0)")
    weights = parse_array(given, "weights", longest=count)
    if weights.dtype.kind not in "biuf" or weights.shape not in ((count,), (count, 1)):
        raise ConfigError(
            f"weights must be a field's name, or a number for each of the {count} samples of "
            f"{_files(view)}, not {weights.dtype} {weights.shape}"
        )
    weights = weights.reshape(-1)
    if (bad := first_bad_amount(weights)) is not None:
        raise ConfigError(
            f"weights must be finite and at least 0, but that of sample {bad} ({view.name(bad)}) "
            f"is {weights[bad]}"
        )
    if not weights.any():
        raise ConfigError(f"all the weights for {_files(view)} are 0")
    return weights


def _files(view: View) -> str:
    first, *others = view.table.labels
    return f"{first} and {len(others)} more" if others else first
