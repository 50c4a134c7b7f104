"""The description of one resampling pass, and its compiled form."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.native.numbers import is_float, number_code
from stoker.native.records import Record, struct
from stoker.transforms.compiler.constants import as_records
from stoker.transforms.compiler.fusion import Fusion, MoveKind, float_for
from stoker.transforms.images.across_first import across_first_resampler
from stoker.transforms.images.blending import Finish
from stoker.transforms.images.geometry import (
    GEOMETRY_OP,
    PADS,
    RESIZES,
    GeometryKind,
    GeometryOp,
    find_geometry,
)
from stoker.transforms.images.resampler import RESAMPLE_OPTIONS, resampler
from stoker.transforms.images.taps import (
    BICUBIC_ANTIALIASED,
    NEAREST,
    PADDING_MODES,
    find_taps,
    is_cubic,
)

# A compiled pass, as other kernels call it: `find_geometry` first, then `resample`.
RESAMPLE_PASS = struct(
    "find_geometry",
    "ops",  # GEOMETRY_OP records.
    "op_count",
    "table",  # The int32s that one of them draws from, or 0.
    "resample",
    "options",  # A RESAMPLE_OPTIONS record.
)


@dataclass(frozen=True, eq=False)
class ResamplePass:
    """The description of one pass over an image: its geometry, then the arithmetic of `values`.

    At most one of `ops` resizes.
    """

    dtype: np.dtype[Any]
    ops: tuple[GeometryOp, ...] = ()
    table: Array | None = None
    method: int = NEAREST
    padding: str = "constant"
    fill: Array = field(default_factory=lambda: np.zeros(1))  # As it appears in the output.
    values: Fusion | None = None
    # Whether blended integers are rounded before their arithmetic.
    rounds: bool = True

    @property
    def resizes(self) -> bool:
        return any(op.kind in RESIZES for op in self.ops)

    @property
    def pads(self) -> bool:
        """Whether it has a border that later crops may or may not show."""
        return any(op.kind in PADS for op in self.ops)

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return self.values.output.dtype if self.values else self.dtype

    @property
    def working_dtype(self) -> np.dtype[Any]:
        """What values are blended in: it holds each of them exactly, or as well as can be."""
        if self.dtype.itemsize == 8 and self.dtype.kind in "iuc" and self.method == NEAREST:
            return _as_real(self.dtype)
        return np.dtype(float_for(self.dtype))

    @property
    def limits(self) -> tuple[float, float] | None:
        """A cubic filter overshoots, which integers have no room for."""
        if not (is_cubic(self.method) and self.rounds and self.dtype.kind in "iu"):
            return None
        return float(np.iinfo(self.dtype).min), float(np.iinfo(self.dtype).max)

    @property
    def is_across_first(self) -> bool:
        """Whether it rounds between the axes, as Pillow does.

        That is slower, and gains a random box nothing. Bilinear results must stay as released.
        """
        if any(op.kind == GeometryKind.RANDOM_BOX for op in self.ops):
            return False
        return self.method == BICUBIC_ANTIALIASED and self.dtype == np.uint8 and bool(self.limits)

    def converted(self, values: Array) -> Array:
        """What this pass makes of pixels that have these values, by channel."""
        return _converted(values, self.values) if self.values else values

    def with_arithmetic(self, values: Fusion) -> "ResamplePass":
        """This pass with `values`, which go on from its own arithmetic, in place of that."""
        changed = replace(self, values=values if values.changes_values else None)
        if values is self.values or not self.pads:
            return changed
        fill = self.values.undone(self.fill) if self.values else self.fill
        return replace(changed, fill=changed.converted(fill))

    def followed_by(self, fusion: Fusion) -> "ResamplePass | None":
        """This pass with a fused one in it, if that is possible."""
        rank = len(fusion.axes)
        if (
            fusion.padding
            or fusion.axes != tuple(range(rank))
            or any(move.axis < rank - 2 for move in fusion.moves)
            or fusion.scaled_axes - {rank - 3}
            or (fusion.changes_values and (self.values or not is_float(fusion.output.dtype)))
        ):
            return None
        ops = list(self.ops)
        for kind, source_axis, amount, odds, salt in fusion.moves:
            axis, length = source_axis - rank + 2, fusion.output.shape[source_axis]
            if kind == MoveKind.FLIP:
                ops.append(GeometryOp(GeometryKind.FLIP, axis, amount, high=odds, salt=salt))
            else:
                ops.append(GeometryOp(GeometryKind.SHIFT, axis, length, amount, odds, salt=salt))
        if not fusion.changes_values:
            return replace(self, ops=tuple(ops))
        return replace(self, ops=tuple(ops), values=fusion, fill=_converted(self.fill, fusion))

    @functools.cached_property
    def op_records(self) -> Record:
        return as_records(GEOMETRY_OP, self.ops)

    @functools.cached_property
    def compiled(self) -> "CompiledPass":
        return CompiledPass(self)


class CompiledPass:
    """The kernel of a `ResamplePass`, and the RESAMPLE_PASS `record` by which others call it."""

    def __init__(self, resampling: ResamplePass) -> None:
        working, values = resampling.working_dtype, resampling.values
        scaling = values.scaling if values else None
        arithmetic = values.arithmetic_dtype if values else working
        target = resampling.output_dtype
        finish = Finish(
            str(number_code(working)),
            resampling.rounds and is_float(working) and not is_float(resampling.dtype),
            str(number_code(arithmetic)),
            values.divisor if values else 1,
            scaling is not None,
            str(number_code(_as_real(target))),
            resampling.limits,
        )
        if resampling.is_across_first:
            self.resample = across_first_resampler(finish)
        else:
            self.resample = resampler(str(number_code(_as_real(resampling.dtype))), finish)
        shifts, scales, fills = np.broadcast_arrays(
            scaling.shift.ravel() if scaling else 0,
            scaling.scale.ravel() if scaling else 1,
            resampling.fill,
        )
        self.options = Record(
            RESAMPLE_OPTIONS,
            find_taps=find_taps,
            method=resampling.method,
            padding=PADDING_MODES.index(resampling.padding),
            cycle=len(fills),
            shifts=np.array(shifts, arithmetic),
            scales=np.array(scales, arithmetic),
            fills=np.array(fills, target),
        )
        self.record = Record(
            RESAMPLE_PASS,
            find_geometry=find_geometry,
            ops=resampling.op_records,
            op_count=len(resampling.ops),
            table=0 if resampling.table is None else resampling.table,
            resample=self.resample,
            options=self.options,
        )


def can_resample(dtype: np.dtype[Any]) -> bool:
    return number_code(_as_real(dtype)) is not None


def _as_real(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """complex64 is only ever moved, which its bits can be as an integer."""
    return np.dtype(np.uint64) if dtype == np.complex64 else dtype


def _converted(fill: Array, fusion: Fusion) -> Array:
    """`fill` after the very arithmetic that a pixel of its value goes through."""
    dtype = fusion.arithmetic_dtype
    values: Array = fill.astype(dtype) / dtype.type(fusion.divisor)
    if scaling := fusion.scaling:
        values = (values - scaling.shift.ravel().astype(dtype)) * scaling.scale.ravel().astype(
            dtype
        )
    return values
