"""Layers in NumPy's floats, to see which values each tensor takes."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stoker.fields import Array
from stoker.textures.network.graph import (
    Activation,
    Convolution,
    Elementwise,
    Layer,
    Pooling,
    Selection,
    Sliding,
)


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))  # Unlike exp, it cannot overflow.


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "sigmoid": _sigmoid,
    "swish": lambda x: x * _sigmoid(x),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


def activate(activation: Activation, values: Array) -> Array:
    return np.clip(_FUNCTIONS[activation.function](values), activation.low, activation.high)


def evaluate(layer: Layer, inputs: Sequence[Array]) -> Array:
    """The layer's result, before any activation."""
    match layer:
        case Convolution():
            windows = _windows(inputs[0], layer.sliding, 0)
            height, width = windows.shape[1:3]
            columns = windows.transpose(0, 3, 4, 1, 2).reshape(layer.groups, -1, height * width)
            sums = layer.weights.reshape(layer.groups, -1, columns.shape[1]) @ columns
            return np.asarray(
                sum(inputs[1:], sums.reshape(-1, height, width) + _upright(layer.bias))
            )
        case Elementwise():
            terms = [x * _upright(gains) for x, gains in zip(inputs, layer.gains, strict=True)]
            return np.asarray(
                (math.prod if layer.is_product else sum)(terms) + _upright(layer.bias)
            )
        case Pooling(is_mean=True):
            counts = _windows(np.ones_like(inputs[0][:1]), layer.sliding, 0).sum((3, 4))
            return np.asarray(_windows(inputs[0], layer.sliding, 0).sum((3, 4)) / counts)
        case Pooling():
            windows = _windows(inputs[0], layer.sliding, -np.inf)
            # With the taps in front, NumPy compares whole planes.
            return np.asarray(windows.transpose(3, 4, 0, 1, 2).copy().max((0, 1)))
        case Selection():
            return np.concatenate(inputs)[list(layer.channels)]
    return softmax(inputs[0], axis=0)


def softmax(logits: Array, axis: int) -> Array:
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _upright(vector: Array) -> Array:
    return vector[:, np.newaxis, np.newaxis]


def _windows(tensor: Array, sliding: Sliding, fill: float) -> Array:
    """Channels, rows, columns, and the window's rows and columns."""
    if sliding.is_padded:
        margins = [(0, 0), *zip(sliding.before, sliding.after, strict=True)]
        tensor = np.pad(tensor, margins, constant_values=fill)
    steps = (slice(None, None, step) for step in (1, *sliding.stride, *sliding.dilation))
    return sliding_window_view(tensor, sliding.reach, (1, 2))[*steps]
