"""The built-in stages on the host.

Both kernels read windows in place: field f of window w begins at element `starts[w]` of row f of
`source`, counting on through its rows. No result is carried from one column or window to the
next, so nothing drifts, and the bits of an output depend only on the values that it covers.
"""

import math
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper, inline_helper, jit
from stoker.native.memory import Float64s, address_of, pointer, stack_words
from stoker.streams.stages import operations as op
from stoker.streams.stages.reductions import LANES, lane_extremes, lane_sums

# Output columns made at a time, so that they stay in the first-level cache.
_TILE = 256


@jit
def slide(
    source: Array, starts: Array, routes: Array, weights: Array, target: Array, at: int, width: int
) -> None:
    """Fill `target[:, :, at : at + width]` by operations that look back along `weights`."""
    scratch = pointer(address_of(stack_words(_TILE)), np.float64)
    for window in range(len(starts)):
        for field in range(len(routes)):
            first_in = starts[window] + routes[field, 1] * source.shape[1]
            first_out = (window * target.shape[1] + field) * target.shape[2] + at
            for done in range(0, width, _TILE):
                x = _element(source, first_in + done)
                y = _element(target, first_out + done)
                _slide_tile(routes[field, 0], x, y, min(_TILE, width - done), weights, scratch)


@jit
def rescale(
    source: Array, starts: Array, routes: Array, target: Array, loc: Array, scale: Array
) -> None:
    """Fill `target`, (windows, fields, width), by operations over a whole window."""
    width = target.shape[2]
    for window in range(len(starts)):
        for field in range(len(routes)):
            x = _element(source, starts[window] + routes[field, 1] * source.shape[1])
            y = target[window, field]
            centre, spread = centre_and_spread(routes[field, 0], x, width)
            loc[window, field], scale[window, field] = centre, spread
            factor = 1 / spread
            for column in range(width):
                y[column] = (x[column] - centre) * factor


@inline_helper
def centre_and_spread(operation: int, x: Float64s, width: int) -> tuple[float, float]:
    centre, spread = 0.0, 1.0
    if operation == op.Z_SCORE:
        centre, spread = _mean_and_deviation(x, width)
    elif operation == op.MIN_MAX:
        centre, spread = _minimum_and_range(x, width)
    return centre, 1.0 if spread == 0 else spread


@helper
def _element(array: Array, index: int) -> Any:
    return pointer(np.int64(array.ctypes.data) + 8 * index, np.float64)


@inline_helper
def _mean_and_deviation(x: Float64s, count: int) -> tuple[float, float]:
    # Measured from one of the values, a single pass loses almost nothing to cancellation.
    shift = x[count - 1]
    total, squares = lane_sums(x, count // LANES, shift)
    for column in range(count - count % LANES, count):
        difference = x[column] - shift
        total += difference
        squares += difference * difference
    present = count
    if math.isnan(total):
        present, total, squares = 0, 0.0, 0.0
        for column in range(count):
            if not math.isnan(x[column]):
                shift = shift if present else x[column]
                difference = x[column] - shift
                total += difference
                squares += difference * difference
                present += 1
    mean = total / present
    return shift + mean, _deviation(mean, squares / present)


@helper
def _deviation(mean: float, mean_square: float) -> float:
    variance = mean_square - mean * mean
    return 0.0 if variance < 0 else math.sqrt(variance)


@helper
def _minimum_and_range(x: Float64s, count: int) -> tuple[float, float]:
    low, high = lane_extremes(x, count // LANES)
    for column in range(count - count % LANES, count):
        low = x[column] if x[column] < low else low
        high = x[column] if x[column] > high else high
    return (low, high - low) if low <= high else (math.nan, math.nan)


@helper
def _slide_tile(
    operation: int, x: Float64s, y: Float64s, count: int, weights: Array, scratch: Float64s
) -> None:
    history = len(weights) - 1
    if operation == op.WEIGHTED_MEAN:
        _weighted_mean(x, y, count, weights)
    elif operation == op.DEVIATION:
        _rolling_deviation(x, y, count, history, scratch)
    elif operation == op.DIFF:
        for column in range(count):
            y[column] = x[column + history] - x[column]
    elif operation == op.LOG_RETURN:
        for column in range(count):
            y[column] = _log_return(x[column], x[column + history])
    else:
        for column in range(count):
            y[column] = x[column + history]
        if operation != op.COPY:
            _rolling_extreme(x, y, count, history, 1.0 if operation == op.MAXIMUM else -1.0)


@helper
def _log_return(before: float, now: float) -> float:
    ratio = 1.0 if now == before else now / before
    return math.log(ratio) if 0 < ratio < math.inf else math.nan


@helper
def _weighted_mean(x: Float64s, y: Float64s, count: int, weights: Array) -> None:
    for column in range(count):
        y[column] = 0.0
    total = 0.0
    for age in range(len(weights)):
        weight = weights[age]
        total += weight
        for column in range(count):
            y[column] += weight * x[column + age]
    for column in range(count):
        y[column] /= total


@helper
def _rolling_deviation(
    x: Float64s, y: Float64s, count: int, history: int, squares: Float64s
) -> None:
    for column in range(count):
        y[column] = squares[column] = 0.0
    for age in range(history + 1):
        for column in range(count):
            difference = x[column + age] - x[column + history]
            y[column] += difference
            squares[column] += difference * difference
    for column in range(count):
        y[column] = _deviation(y[column] / (history + 1), squares[column] / (history + 1))


@helper
def _rolling_extreme(x: Float64s, y: Float64s, count: int, history: int, sign: float) -> None:
    for age in range(history):
        for column in range(count):
            value, best = x[column + age], y[column]
            y[column] = value if (sign * value > sign * best) | (value != value) else best
