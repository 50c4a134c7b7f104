"""Plain NumPy, in float64, sharing no code with the package."""

import math
from fractions import Fraction

import numpy as np

ACTIVATIONS = {
    "clamp": lambda x: x,
    "relu6": lambda x: 0.167 * x,
    "sigmoid": lambda x: (
        0.5 + 0.05 * x + np.clip(0.1 * x, -0.05, 0.05) + np.clip(0.05 * x, -0.125, 0.125)
    ),
}


def levels(values):
    return np.rint(255 * np.clip(values, 0, 1)).astype(np.uint8)


def same_padding(length, kernel, stride):
    """Before and after, as TensorFlow documents it."""
    total = max((math.ceil(length / stride) - 1) * stride + kernel - length, 0)
    return total // 2, total - total // 2


def windows(tensor, kernel, stride, padding, fill):
    """(rows, columns, channels, kernel rows, kernel columns)."""
    values = tensor / 255
    if padding == "same":
        padding = [same_padding(values.shape[axis], kernel[axis], stride) for axis in (0, 1)]
    if padding != "valid":
        values = np.pad(values, [*padding, (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(values, kernel, (0, 1))[::stride, ::stride]


def conv2d(tensor, weights, bias, stride, padding, groups=1, activation="clamp", residual=0):
    patches = windows(tensor, weights.shape[:2], stride, padding, 0)
    pairs = zip(np.split(patches, groups, 2), np.split(weights, groups, 3), strict=True)
    sums = np.concatenate([np.einsum("yxihw,hwio->yxo", *pair) for pair in pairs], axis=2)
    return levels(ACTIVATIONS[activation](sums + bias + residual / 255))


def pool(reduce, tensor, kernel, stride, padding):
    return levels(reduce(windows(tensor, (kernel, kernel), stride, padding, np.nan), axis=(3, 4)))


def resize(image, size, crop, interpolation, turns):
    values = np.rot90(image, -turns) / 255
    lengths = size[::-1]
    scales = [Fraction(values.shape[axis], lengths[axis]) for axis in (0, 1)]
    for axis, scale in enumerate([min(scales)] * 2 if crop else scales):
        old, new = values.shape[axis], lengths[axis]
        places = [Fraction(old, 2) + Fraction(2 * i + 1 - new, 2) * scale for i in range(new)]
        if interpolation == "nearest":
            values = values.take([math.floor(place) for place in places], axis)
        else:
            centres = np.arange(old) + 0.5
            weights = [np.interp(np.array(places, float), centres, unit) for unit in np.eye(old)]
            values = np.moveaxis(np.tensordot(values, weights, (axis, 0)), -1, axis)
    return levels(values)


def texture_stack(tensor, pad, reserved, units):
    """The textures of a packed storage, as (count, height, width, 4)."""
    height, width, depth = tensor.shape
    per_texture = math.ceil((depth + reserved) / (4 * units))
    divisors = [n for n in range(1, per_texture + 1) if per_texture % n == 0]
    across = max(n for n in divisors if n * n <= per_texture)
    down = per_texture // across
    count = math.ceil(depth / 4 / per_texture)
    stack = np.zeros((count, down * (height + pad) + pad, across * (width + pad) + pad, 4), "u1")
    for quad in range(depth // 4):
        tile = quad % per_texture
        x, y = pad + tile % across * (width + pad), pad + tile // across * (height + pad)
        stack[quad // per_texture, y : y + height, x : x + width] = tensor[..., 4 * quad :][..., :4]
    return stack


def shuffle(tensor, step):
    quads = np.split(tensor, tensor.shape[2] // 4, axis=2)
    count = len(quads)
    return np.concatenate([quads[step * i % count + step * i // count] for i in range(count)], 2)
