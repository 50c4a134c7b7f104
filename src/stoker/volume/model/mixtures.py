"""A cell's appearance: up to three Gaussians over grey values. `mixtures.cl` does the same.

A record is 8 uint16: mean, deviation and weight twice, then a mean and a deviation whose weight
is the rest. Its counts are 4 uint16: each component's matches, and 100 times the total weight.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper, inline_helper, jit

# Mean, deviation, weight and count.
Component: TypeAlias = tuple[float, float, float, float]

FULL = 65535
MATCH_DEVIATIONS = 2.5
NEW_DEVIATION = 0.1
LEAST_DEVIATION = 0.05
ROOT_TWO_PI = math.sqrt(2 * math.pi)


@inline_helper
def _third_weight(records: Any, at: int) -> int:
    first, second = _word(records, at + 2), _word(records, at + 5)
    return max(FULL - first - second, 0) * (first > 0) * (second > 0)


@inline_helper
def _word(records: Any, at: int) -> int:
    return int(np.int64(records[at]))


@inline_helper
def mean(records: Any, cell: int) -> float:
    at = 8 * cell
    total = _word(records, at) * _word(records, at + 2)
    total += _word(records, at + 3) * _word(records, at + 5)
    total += _word(records, at + 6) * _third_weight(records, at)
    return total * (1 / FULL / FULL)


@jit
def means(records: Array) -> Array:
    flat = records.ravel()
    return np.array([mean(flat, cell) for cell in range(len(records))], np.float32)


@inline_helper
def density(records: Any, cell: int, grey: Any, decay: Callable[[Any], Any]) -> Any:
    """The probability density of `grey`, a number or a vector, for which `decay` is exp(-x).

    It is 1 for a cell that has seen nothing.
    """
    total, weights = 0 * grey, 0.0
    for slot in range(3):
        at = 8 * cell + 3 * slot
        weight = records[at + 2] if slot < 2 else _third_weight(records, 8 * cell)
        if weight == 0 or records[at + 1] == 0:
            break
        sharpness = 1 / records[at + 1]
        distance = (grey * FULL - records[at]) * sharpness
        total = total + weight * sharpness * decay(0.5 * distance * distance)
        weights += weight
    return total * (FULL / ROOT_TWO_PI / weights) if weights else total + 1


@helper
def learn(records: Any, counts: Any, cell: int, grey: float, weight: float, steps: int) -> None:
    """Take in one observation. The record is rounded to `steps` steps: 255 or 65535."""
    at, count_at = 8 * cell, 4 * cell
    total = counts[count_at + 3] / 100 + weight
    share = weight / total
    first = _load(records, at, records[at + 2], counts[count_at])
    second = _load(records, at + 3, records[at + 5], counts[count_at + 1])
    third = _load(records, at + 6, _third_weight(records, at), counts[count_at + 2])

    first, matched = _adapt(first, grey, share, False)
    second, matched = _adapt(second, grey, share, matched)
    third, matched = _adapt(third, grey, share, matched)
    if not matched:
        if _is_live(second):
            rescale = (1 - share) / (first[2] + second[2])
            first = _weighted(first, first[2] * rescale)
            second = _weighted(second, second[2] * rescale)
            third = (grey, NEW_DEVIATION, share, 1.0)
        elif first[2] > 0:
            first = _weighted(first, 1 - share)
            second = (grey, NEW_DEVIATION, share, 1.0)
        else:
            first = (grey, NEW_DEVIATION, 1.0, 1.0)

    first, second = _ranked(first, second)
    second, third = _ranked(second, third)
    first, second = _ranked(first, second)
    _store(records, counts, cell, 0, first, steps)
    _store(records, counts, cell, 1, second, steps)
    _store(records, counts, cell, 2, third, steps)
    counts[count_at + 3] = min(np.rint(100 * total), FULL)


@inline_helper
def quantised(value: float, steps: int) -> float:
    return float(min(np.rint(value * steps), steps) * (FULL / steps))


@helper
def _load(records: Any, at: int, weight: int, count: int) -> Component:
    return records[at] / FULL, records[at + 1] / FULL, weight / FULL, float(count)


@helper
def _store(records: Any, counts: Any, cell: int, slot: int, values: Component, steps: int) -> None:
    for place in range(3 if slot < 2 else 2):
        records[8 * cell + 3 * slot + place] = quantised(values[place], steps)
    counts[4 * cell + slot] = min(values[3], FULL)


@helper
def _is_live(component: Component) -> bool:
    return component[1] > 0 and component[2] > 0


@helper
def _weighted(component: Component, weight: float) -> Component:
    return component[0], component[1], weight, component[3]


@helper
def _adapt(
    component: Component, grey: float, share: float, matched: bool
) -> tuple[Component, bool]:
    """Fade a live component, and move it to `grey` if it is the first to match."""
    if not _is_live(component):
        return component, matched
    centre, deviation, weight, count = component
    weight *= 1 - share
    if matched or abs(grey - centre) >= MATCH_DEVIATIONS * deviation:
        return _weighted(component, weight), matched
    centre += (share + (1 - share) / (count + 1)) * (grey - centre)
    return (centre, max(deviation, LEAST_DEVIATION), weight + share, count + 1), True


@helper
def _rank(component: Component) -> float:
    return component[2] / component[1] if component[1] > 0 else 0.0


@helper
def _ranked(one: Component, other: Component) -> tuple[Component, Component]:
    return (other, one) if _rank(other) > _rank(one) else (one, other)
