"""The description of one fused pass: padding, crops, flips, an axis order and a scaling."""

import enum
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array, Field
from stoker.native.numbers import number_code


class MoveKind(enum.IntEnum):
    """Whether a `Move` shifts the start of a crop or flips the axis."""

    SHIFT = 0  # By `amount`, plus a uniform draw from range(`odds`).
    FLIP = 1  # An axis of length `amount`, with probability `odds` / 2**32.


class Move(NamedTuple):
    """A crop's shift or a flip along one axis, drawn anew for each sample.

    Kernels read both kinds from one table, so they share members. `MoveKind` says what those mean.
    """

    kind: MoveKind
    axis: int
    amount: int
    odds: int
    salt: int


@dataclass(frozen=True)
class Padding:
    """The padding of a fused pass: `widths` elements on both ends of each axis, as in `np.pad`."""

    widths: tuple[int, ...]
    mode: str
    fill: Array  # In the source's units: a vector along source axis `fill_axis`, or of length 1.
    fill_axis: int | None


@dataclass(frozen=True)
class Scaling:
    """The arithmetic of a fused pass: `(value - shift) * scale`.

    Both are float64, of one shape. They have the source's axes, each as long as it is in the
    output, or of length 1.
    """

    shift: Array
    scale: Array

    @property
    def axes(self) -> set[int]:
        """The source axes along which it varies."""
        return {axis for axis, length in enumerate(self.shift.shape) if length > 1}


@dataclass(frozen=True)
class Fusion:
    """The description of one pass that pads, crops, flips, transposes and scales a sample.

    Output axis `k` runs along source axis `axes[k]`, from the start that `moves` give it. Values
    are divided by `divisor`, or else go through `scaling`. Floats that become integers are clipped
    and rounded.
    """

    input: Field
    output: Field
    axes: tuple[int, ...]
    moves: tuple[Move, ...] = ()
    padding: Padding | None = None
    divisor: int = 1
    scaling: Scaling | None = None

    @classmethod
    def identity(cls, field: Field) -> "Fusion":
        return cls(field, field, tuple(range(len(field.shape))))

    @property
    def changes_values(self) -> bool:
        scales = self.divisor != 1 or self.scaling is not None
        return scales or self.input.dtype != self.output.dtype

    @property
    def scaled_axes(self) -> set[int]:
        return self.scaling.axes if self.scaling else set()

    @property
    def is_identity(self) -> bool:
        return not (self.moves or self.changes_values) and self.axes == tuple(sorted(self.axes))

    @property
    def arithmetic_dtype(self) -> np.dtype[Any]:
        """float32, unless that would lose more than the output's own rounding does."""
        wide = np.float64 in (float_for(self.input.dtype), float_for(self.output.dtype))
        if self.scaling is not None:
            sizes = np.abs(self.scaling.scale)
            wide |= bool(sizes.max() > 1e30 or sizes.min() < 1e-30)
        return np.dtype(np.float64 if wide else np.float32)

    def undone(self, values: Array) -> Array:
        """What its arithmetic turns into `values`: one, or one for each channel."""
        if self.changes_values:
            values = values.astype(np.float64) * self.divisor
        if self.scaling:
            values = values / self.scaling.scale.ravel() + self.scaling.shift.ravel()
        return values

    def scaled(self, shift: Array, scale: Array) -> "Fusion":
        """This pass, and then `(value - shift) * scale`. Both have the output's axes."""
        shift, scale = (x.transpose(np.argsort(self.axes)) for x in (shift, scale))
        earlier = self.scaling or Scaling(np.zeros(()), np.array(1 / self.divisor))
        both = np.broadcast_arrays(earlier.shift + shift / earlier.scale, earlier.scale * scale)
        return replace(self, scaling=Scaling(*both), divisor=1)


def float_for(dtype: np.dtype[Any]) -> type:
    """float32 if it holds every value of `dtype`, or else float64."""
    return np.float64 if number_code(dtype) in ("f8", "i4", "u4", "i8", "u8") else np.float32
