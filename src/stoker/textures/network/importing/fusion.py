"""Merges layers, since each one that stays costs a pass and a rounding."""

import collections
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stoker.textures.network.graph import (
    LINEAR,
    Activation,
    Convolution,
    Elementwise,
    Layer,
    Selection,
    Shape,
)


def fuse(layers: Sequence[Layer], shapes: Sequence[Shape], output: int) -> list[Layer]:
    """The fewest layers that give tensor `output`, numbered anew."""
    makers = _needed(dict(enumerate(layers, 1)), output)
    for tensor in list(makers):
        while merged := _merge(tensor, makers, shapes):
            makers = _needed(makers | {tensor: merged}, output)
    numbers = {old: new for new, old in enumerate([0, *makers])}
    return [replace(x, inputs=tuple(numbers[old] for old in x.inputs)) for x in makers.values()]


def _needed(makers: dict[int, Layer], output: int) -> dict[int, Layer]:
    needed = {output}
    for tensor in reversed(makers):
        if tensor in needed:
            needed.update(makers[tensor].inputs)
    return {tensor: layer for tensor, layer in makers.items() if tensor in needed}


def _merge(tensor: int, makers: dict[int, Layer], shapes: Sequence[Shape]) -> Layer | None:
    """One layer that does the work of a tensor's maker and of a layer before that."""
    layer = makers[tensor]
    readers = collections.Counter(x for maker in makers.values() for x in maker.inputs)
    for source in sorted(set(layer.inputs) - {0}, reverse=True):
        earlier, merged = makers[source], None
        if isinstance(layer, Selection) and isinstance(earlier, Selection):
            merged = _select_once(earlier, layer)
        elif isinstance(layer, Convolution) and source == layer.inputs[0]:
            merged = _absorb_padding(earlier, layer)
        elif isinstance(layer, Elementwise) and readers[source] == 1:
            others = tuple(x for x in layer.inputs if x != source)
            if not others:
                merged = _absorb_scaling(earlier, layer)
            elif layer.is_product:
                merged = _gate(earlier, layer, others)
            elif shapes[source] == shapes[others[0]]:
                merged = _absorb_residual(earlier, layer, others)
        if merged:
            return merged
    return None


def _select_once(earlier: Selection, layer: Selection) -> Layer | None:
    if len(layer.inputs) > 1:
        return None
    return replace(earlier, channels=tuple(earlier.channels[x] for x in layer.channels))


def _absorb_padding(earlier: Layer, layer: Convolution) -> Layer | None:
    """A layer that only pads becomes the padding of the convolution after it."""
    if not (
        isinstance(earlier, Convolution)
        and (len(earlier.inputs), earlier.activation) == (1, LINEAR)
        and earlier.weights.shape == (earlier.groups, 1, 1, 1)
        and earlier.sliding.stride == (1, 1)
        and (earlier.weights == 1).all()
        and not earlier.bias.any()
    ):
        return None
    top, left = np.add(layer.sliding.before, earlier.sliding.before).tolist()
    bottom, right = np.add(layer.sliding.after, earlier.sliding.after).tolist()
    sliding = layer.sliding._replace(before=(top, left), after=(bottom, right))
    return replace(layer, inputs=earlier.inputs + layer.inputs[1:], sliding=sliding)


def _absorb_scaling(earlier: Layer, layer: Elementwise) -> Layer | None:
    """Batch normalisation, constants and activations go into the layer before them."""
    if not isinstance(earlier, Convolution | Elementwise) or earlier.activation != LINEAR:
        return None
    (gains,) = layer.gains
    earlier = replace(earlier, bias=earlier.bias * gains + layer.bias, activation=layer.activation)
    if isinstance(earlier, Elementwise):
        scaled = earlier.gains.copy()
        scaled[: 1 if earlier.is_product else None] *= gains
        return replace(earlier, gains=scaled)
    if len(earlier.inputs) > 1 and (gains != 1).any():
        return None  # A residual has no gain.
    return replace(earlier, weights=earlier.weights * gains.reshape(-1, 1, 1, 1))


def _absorb_residual(earlier: Layer, layer: Elementwise, others: tuple[int, ...]) -> Layer | None:
    if not (
        isinstance(earlier, Convolution)
        and (len(earlier.inputs), earlier.activation) == (1, LINEAR)
        and (layer.gains == 1).all()
    ):
        return None
    inputs, bias = earlier.inputs + others, earlier.bias + layer.bias
    return replace(earlier, inputs=inputs, bias=bias, activation=layer.activation)


def _gate(earlier: Layer, layer: Elementwise, others: tuple[int, ...]) -> Layer | None:
    """x times its own sigmoid or hard sigmoid, as exporters spell swish and hard swish."""
    if not isinstance(earlier, Elementwise) or earlier.inputs != others:
        return None
    for function, activation, gain, bias in [
        ("swish", Activation("sigmoid"), 1, 0),
        ("hard_swish", Activation("identity", 0, 1), 1 / 6, 0.5),
    ]:
        if (
            (earlier.activation, layer.activation) == (activation, LINEAR)
            and np.allclose(earlier.gains, gain)
            and np.allclose(earlier.bias, bias)
            and (layer.gains == 1).all()
            and not layer.bias.any()
        ):
            return Elementwise(
                layer.name, others, layer.gains[:1], layer.bias, activation=Activation(function)
            )
    return None
