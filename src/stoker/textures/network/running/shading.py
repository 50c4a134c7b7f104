"""Each kind of layer as a shader, its uniforms and its table of numbers.

Shaders see every tensor as values from 0 to 1, so the inputs' and the output's levels are folded
into the numbers. Sizes are uniforms, so layers of any width share a few shaders.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.errors import DeviceError
from stoker.fields import Array
from stoker.textures.network.graph import (
    Convolution,
    Elementwise,
    Layer,
    Levels,
    Pooling,
    Selection,
    Sliding,
)
from stoker.textures.network.running.tables import by_quad, digits, number_blocks, round_weights
from stoker.textures.rendering import glsl

Uniforms: TypeAlias = dict[str, tuple[float, ...]]

# llvmpipe silently ends a shader's loops after 65,535 rounds in all.
MOST_ROUNDS = 65000
_FUNCTIONS = {
    "identity": "x",
    "sigmoid": "sigmoid(x)",
    "swish": "x * sigmoid(x)",
    "hard_swish": "x * clamp(x / 6.0 + 0.5, 0.0, 1.0)",
}


class Shading(NamedTuple):
    """What a layer adds to the GLSL and the uniforms that all layers have."""

    main: str
    uniforms: Uniforms
    blocks: Sequence[Array] = ()  # With a single record, all quads share it.


def shade(layer: Layer, inputs: Sequence[Levels], output: Levels, weight_bytes: int) -> Shading:
    match layer:
        case Convolution():
            return _convolution(layer, inputs, output, weight_bytes)
        case Elementwise():
            return _elementwise(layer, inputs, output)
        case Pooling():
            _require_rounds(layer, math.prod(layer.sliding.kernel))
            return Shading(_main("pooling", mean=layer.is_mean), _window(layer.sliding))
        case Selection():
            # The second input's channels start at a whole quad.
            channels, first = np.array(layer.channels), len(inputs[0].low)
            blocks = number_blocks(channels + (channels >= first) * (-first % 4))
            return Shading(_main("selection", second=len(inputs) > 1), {}, [blocks])
    _require_rounds(layer, len(output.low) // 4 + 1)
    # What fills up the last quad must have no share.
    spans, lows = number_blocks(inputs[0].span), number_blocks(inputs[0].low, fill=-1e17)
    return Shading(_main("softmax"), {}, [np.hstack([spans, lows]).reshape(1, -1, 4, 4)])


def _main(name: str, **switches: int) -> str:
    defines = (f"#define {switch.upper()} {int(value)}\n" for switch, value in switches.items())
    return "".join(defines) + glsl.template(f"layers/{name}.glsl", rounds=MOST_ROUNDS)


def _require_rounds(layer: Layer, rounds: int) -> None:
    if rounds > MOST_ROUNDS:
        raise DeviceError(
            f"each value of {layer.name!r} takes {rounds:,} rounds of a shader's loops, "
            f"but the limit is {MOST_ROUNDS:,}"
        )


def _window(sliding: Sliding) -> Uniforms:
    return {
        "kernel": sliding.kernel[::-1] + sliding.dilation[::-1],
        "slide": sliding.stride[::-1] + sliding.before[::-1],
    }


class _Finish:
    """The way from a layer's sum to its stored value: times `gain`, plus `shift`, then `main`.

    A clip needs no code, because the output's levels lie within it.
    """

    def __init__(self, function: str, output: Levels) -> None:
        gain = 1 / output.span.astype(np.float64)
        shift = -output.low * gain
        is_linear = function == "identity"
        self.gain: Array = gain if is_linear else np.ones_like(gain)
        self.shift: Array = shift if is_linear else np.zeros_like(gain)
        self.blocks = [] if is_linear else [number_blocks(gain, shift)]
        self.main = glsl.template(
            "layers/finish.glsl", linear=int(is_linear), function=_FUNCTIONS[function]
        )


def _elementwise(layer: Elementwise, inputs: Sequence[Levels], output: Levels) -> Shading:
    finish, gains = _Finish(layer.activation.function, output), layer.gains.astype(np.float64)
    gains[: 1 if layer.is_product else None] *= finish.gain
    terms = [gain * part for gain, x in zip(gains, inputs, strict=True) for part in (x.span, x.low)]
    blocks = number_blocks(layer.bias * finish.gain + finish.shift, *terms)
    main = _main("elementwise", second=len(inputs) > 1, product=layer.is_product)
    return Shading(finish.main + main, {}, [blocks, *finish.blocks])


def _convolution(
    layer: Convolution, inputs: Sequence[Levels], output: Levels, nbytes: int
) -> Shading:
    (x, *residuals), finish = inputs, _Finish(layer.activation.function, output)
    (outputs, width), taps = layer.weights.shape[:2], math.prod(layer.sliding.kernel)
    depthwise = width == 1 and outputs == layer.groups
    grouped = layer.groups > 1 and not depthwise
    starts = np.arange(outputs) // (outputs // layer.groups) * width  # Each output's first input.
    firsts, quads = _quads_read(starts, width, len(x.low))
    _require_rounds(layer, taps * (1 if depthwise else quads + 2))

    integers, scale, floors = _fold_levels(layer, x, starts, nbytes)
    if depthwise:
        body = np.stack((2 * digits(by_quad(integers), nbytes))[:4], axis=3).swapaxes(1, 2)
    else:
        body = _matrices(integers, starts - 4 * firsts, quads, nbytes)
    bias = layer.bias + sum(residual.low for residual in residuals)
    # A tap in the padding adds nothing, so there each tap must bring its own floor.
    by_tap = layer.sliding.is_padded and bool(floors.any())
    if by_tap:
        body = np.concatenate([number_blocks(*floors.T / scale)[:, :, np.newaxis], body], axis=2)
    else:
        bias = bias + floors.sum(axis=1)

    gains = [finish.gain * residual.span for residual in residuals]
    blocks = [
        *([number_blocks(firsts)] if grouped else []),
        body.reshape(len(body), -1, 4, 4),
        number_blocks(finish.gain * scale, finish.gain * bias + finish.shift, *gains),
        *finish.blocks,
    ]
    switches = {"depthwise": depthwise, "grouped": grouped, "by_tap": by_tap}
    main = _main("convolution", **switches, weight_bytes=nbytes, second=len(residuals))
    return Shading(finish.main + main, _window(layer.sliding) | {"quads_read": (quads,)}, blocks)


def _fold_levels(
    layer: Convolution, x: Levels, starts: Array, nbytes: int
) -> tuple[Array, Array, Array]:
    """Whole weights for inputs from 0 to 1, each output's scale, and each tap's floor.

    A floor is what the tap adds when all of its inputs are at their lowest level.
    """
    weights = layer.weights.reshape(*layer.weights.shape[:2], -1)
    group = starts[:, np.newaxis] + np.arange(weights.shape[1])
    integers, steps = round_weights(weights * x.span[group, np.newaxis], nbytes)
    # Rounding the weights shall change nothing where an input is nearest to zero.
    pivot = np.clip(0, x.low, x.low + x.span.astype(np.float64))
    floors = np.einsum("oit,oi->ot", weights, pivot[group])
    rounded = np.einsum("oit,oi->ot", integers, ((pivot - x.low) / x.span)[group])
    unit = 255 << 8 * (nbytes - 1)  # The whole number that a shader reads as 1.
    return integers, unit * steps.astype(np.float64), floors - steps[:, np.newaxis] * rounded


def _quads_read(starts: Array, width: int, channels: int) -> tuple[Array, int]:
    """For each output, the first input quad that its quad reads; and how many they all read."""
    firsts = starts[::4] // 4
    ends = -(-(by_quad(starts).max(axis=1) + width) // 4)
    quads = int((ends - firsts).max())
    return np.minimum(firsts, -(-channels // 4) - quads).repeat(4)[: len(starts)], quads


def _matrices(integers: Array, places: Array, quads: int, nbytes: int) -> Array:
    """Blocks by output quad and tap, each a mat4. An output's weights start at its place."""
    outputs, width, taps = integers.shape
    spread = np.zeros((outputs, taps, 4 * quads), np.int32)
    for output, place in enumerate(places):
        spread[output, :, place : place + width] = integers[output].T
    planes = digits(by_quad(spread.reshape(outputs, taps, quads, 4)), nbytes)
    return np.stack(planes, axis=3).reshape(-1, taps, quads * nbytes, 4, 4)
