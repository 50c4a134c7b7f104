"""A layer's numbers as RGBA8 texels, which `table.glsl` reads.

Each output quad has a record, which is a run of blocks of four texels. Arrays of blocks are
(quads, blocks, 4 texels, 4 bytes), and the last axis is the quad's four channels.
"""

from collections.abc import Sequence

import numpy as np

from stoker.fields import Array

_EXPONENTS = (-60, 60)  # About the range that GLSL ES 1.00 promises.


def by_quad(values: Array, fill: float = 0) -> Array:
    """(channels, ...) as (quads, ..., 4)."""
    margins = [(0, -len(values) % 4)] + [(0, 0)] * (values.ndim - 1)
    filled = np.pad(values, margins, constant_values=fill)
    return np.moveaxis(filled.reshape(-1, 4, *values.shape[1:]), 1, -1)


def number_blocks(*vectors: Array, fill: float = 0) -> Array:
    """A block for each vector of channels: three bytes of mantissa, and one of exponent."""
    values = by_quad(np.stack(vectors, axis=1).astype(np.float64), fill)
    exponents = np.clip(np.frexp(values)[1], *_EXPONENTS)
    mantissas = np.clip(np.rint(np.ldexp(values, 23 - exponents)), 1 - 2**23, 2**23 - 1)
    return np.stack([*digits(mantissas, 3), (exponents + 128).astype(np.uint8)], axis=2)


def digits(integers: Array, nbytes: int) -> list[Array]:
    """The bytes of signed whole numbers, highest first, with 128 added to the highest."""
    raised = integers.astype(np.int32) + (128 << 8 * (nbytes - 1))
    return [(raised >> 8 * place).astype(np.uint8) for place in reversed(range(nbytes))]


def round_weights(weights: Array, nbytes: int) -> tuple[Array, Array]:
    """Whole numbers of `nbytes` bytes, and for each output the weight that a 1 stands for."""
    largest = 127 << 8 * (nbytes - 1)
    steps = np.maximum(abs(weights).reshape(len(weights), -1).max(axis=1) / largest, 1e-30)
    return np.rint(weights / steps.reshape(-1, *[1] * (weights.ndim - 1))), steps


def lay_out(parts: Sequence[Array], limit: int) -> Array:
    """The records, as (quads, rows, width, 4) with rows of at most `limit` texels."""
    quads, blocks = len(parts[0]), sum(part.shape[1] for part in parts)
    rows = -(-blocks // (limit // 4))
    unused = np.zeros((quads, -blocks % rows, 4, 4), np.uint8)
    return np.concatenate([*parts, unused], axis=1).reshape(quads, rows, -1, 4)
