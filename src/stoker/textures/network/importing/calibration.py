"""Each channel's range, from the values that it takes on sample images."""

import math
from collections.abc import Iterable

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.textures.network.graph import (
    LINEAR,
    Activation,
    Convolution,
    Elementwise,
    Graph,
    Layer,
    Levels,
    Pooling,
    Selection,
    Softmax,
)
from stoker.textures.network.importing import floats

# Room for images that go further than the samples did, on each side, as a share of the seen range.
# Two bytes can afford much. For one, it shrinks with the fourth root of the number of values seen.
_BYTE_MARGIN = 5.0
_WIDE_MARGIN = 8.0
_IMAGE_MARGIN = 2.0
_LEAST_SPAN = 0.15
# With fewer, MobileNetV2 clips so much that its answers change, which no call can notice.
_FEWEST_IMAGES = 16
# The mean of so many values varies far less than they do, and yet it keeps their range.
_LARGE_MEAN = 16
# Where swish and hard swish are lowest.
_TURNING_POINTS = (-1.2784645, -1.5)


class _Seen:
    """The extremes of each channel of one tensor, before its activation."""

    def __init__(self, channels: int) -> None:
        self.least, self.most = np.full(channels, np.inf), np.full(channels, -np.inf)
        self.count = 0

    def add(self, tensor: Array) -> None:
        self.least = np.minimum(self.least, tensor.min((1, 2)))
        self.most = np.maximum(self.most, tensor.max((1, 2)))
        self.count += tensor[0].size

    def levels(
        self, activation: Activation, nbytes: int, wide_margin: float = _WIDE_MARGIN
    ) -> Levels:
        seen = self.most - self.least
        if nbytes == 1:
            margin = min(_BYTE_MARGIN / self.count**0.25, 1) * seen
        else:
            # A few samples say little of a class's logit. What other classes reach says more.
            margin = wide_margin * seen + 2 * (self.most.max() - self.least.min()) / self.count
        ends = self.least - margin, self.most + margin
        points = np.stack([*ends, *(np.clip(x, *ends) for x in _TURNING_POINTS)])
        values = floats.activate(activation, points)
        low, high = values.min(0), values.max(0)
        # A channel that never passed its activation may yet do so, and none may be without width.
        least_span = np.maximum(1e-4 * abs(high), 1e-12)
        if activation.function == "identity":
            least_span = np.maximum(least_span, _LEAST_SPAN * seen)
        high = np.minimum(np.maximum(high, low + least_span), activation.high)
        low = np.maximum(np.minimum(low, high - least_span), activation.low)
        return Levels(low.astype("f4"), np.maximum(high - low, 1e-12).astype("f4"), nbytes)


def calibrate(
    graph: Graph, samples: Iterable[Array], extremes: Array | None = None
) -> list[Levels]:
    """The levels of each tensor. The input's also hold `extremes`, whatever the samples reach."""
    seen, sizes = _observe(graph, samples), _bytes_per_value(graph)
    images = seen[0].count // math.prod(graph.shapes[0][1:])
    if images < _FEWEST_IMAGES and 1 in sizes:
        warn(
            f"too few calibration images: with {images}, other images may be clipped inside the "
            f"network and get wrong results; give at least {_FEWEST_IMAGES} varied ones"
        )
    if extremes is not None:
        seen[0].add(extremes)
    is_image = len(graph.input_shape) == 3
    levels = [seen[0].levels(LINEAR, sizes[0], _IMAGE_MARGIN if is_image else _WIDE_MARGIN)]
    for tensor, layer in enumerate(graph.layers, 1):
        channels, nbytes = graph.shapes[tensor][0], sizes[tensor]
        if isinstance(layer, Convolution | Elementwise):
            levels.append(seen[tensor].levels(layer.activation, nbytes))
        elif isinstance(layer, Softmax):
            levels.append(Levels.between(0, 1, channels, nbytes))
        else:  # These keep their inputs' levels, and so need not round again.
            kept = list(layer.channels) if isinstance(layer, Selection) else slice(None)
            low = np.concatenate([levels[x].low for x in layer.inputs])[kept]
            span = np.concatenate([levels[x].span for x in layer.inputs])[kept]
            levels.append(Levels(low, span, nbytes))
    return levels


def _observe(graph: Graph, samples: Iterable[Array]) -> list[_Seen]:
    seen, lifetimes = [_Seen(shape[0]) for shape in graph.shapes], graph.lifetimes()
    for sample in samples:
        alive = {0: sample.reshape(graph.shapes[0])}
        seen[0].add(alive[0])
        for tensor, layer in enumerate(graph.layers, 1):
            with np.errstate(all="ignore"):
                values = floats.evaluate(layer, [alive[x] for x in layer.inputs])
            seen[tensor].add(values)
            if not np.isfinite([seen[tensor].least, seen[tensor].most]).all():
                raise DataError(f"{layer.name!r} gives NaN or infinity for a calibration image")
            if isinstance(layer, Convolution | Elementwise):
                values = floats.activate(layer.activation, values)
            alive = {x: kept for x, kept in alive.items() if tensor + 1 in lifetimes[x]}
            alive[tensor] = values
    return seen


def _is_large_mean(layer: Layer) -> bool:
    return (
        isinstance(layer, Pooling)
        and layer.is_mean
        and math.prod(layer.sliding.kernel) >= _LARGE_MEAN
    )


def _bytes_per_value(graph: Graph) -> list[int]:
    """Two for the input, the output, logits, vectors and large means. One for the rest."""
    numbered = list(enumerate(graph.layers, 1))
    precise = {len(numbered)}
    for tensor, layer in reversed(numbered):
        if isinstance(layer, Softmax):
            precise |= {tensor, *layer.inputs}
        elif isinstance(layer, Pooling | Selection) and tensor in precise:
            precise |= set(layer.inputs)
    precise |= {0} | {x for x, shape in enumerate(graph.shapes) if shape[1:] == (1, 1)}
    for tensor, layer in numbered:
        if _is_large_mean(layer):
            precise.add(tensor)
        # The wide margins that these would inherit leave too little of one byte.
        if isinstance(layer, Pooling | Selection) and precise.intersection(layer.inputs):
            precise.add(tensor)
    return [2 if tensor in precise else 1 for tensor in range(len(graph.shapes))]
