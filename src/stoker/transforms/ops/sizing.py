"""Transforms that decode images and change their size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.codecs.images import Encoding
from stoker.errors import ConfigError
from stoker.fields import VARIES, VaryingArrays
from stoker.native.numbers import number_code
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.images import taps
from stoker.transforms.images.geometry import (
    GeometryKind,
    GeometryOp,
    box_quantiles,
    shorter_side_size,
    to_size,
)
from stoker.transforms.images.resample_pass import ResamplePass
from stoker.transforms.images.resize import ResizeStage
from stoker.transforms.ops.arguments import (
    check_sides,
    image_size,
    parse_bounds,
    parse_size,
    resizable_size,
)
from stoker.transforms.ops.by_field import Interpolation
from stoker.transforms.targets.motions import GeometryMotion, Motion
from stoker.units import parse_count, parse_flag

_NARROWEST_RATIO = 1 / 1000
# Without antialiasing, and with it.
_METHODS = {
    "nearest": (taps.NEAREST, taps.NEAREST),
    "bilinear": (taps.BILINEAR, taps.ANTIALIASED),
    "bicubic": (taps.BICUBIC, taps.BICUBIC_ANTIALIASED),
}


class Decode(Transform):
    """Turn the bytes of an image file into (channels, height, width).

    A stack or window of files keeps its axes, before those three.

    Args:
        mode: `"RGB"`, `"GRAY"`, or `"MASK"` for the stored values of one channel, such as a
            palette's indices: all uint8. `"STORED"` keeps the images' own type and channels, which
            must be those of the first. A `Mask` gets `"MASK"` in place of the first two.
        apply_exif_orientation: Whether to turn an image upright, as its EXIF tag says.
    """

    _accepts_ragged = _takes_objects = _moves_nothing = True

    def __init__(self, mode: str = "RGB", apply_exif_orientation: bool = True) -> None:
        self._encoding = Encoding(
            mode, parse_flag(apply_exif_orientation, "apply_exif_orientation")
        )

    def _extend(self, chain: Chain, salt: int) -> None:
        if chain.varying:
            raise ConfigError("it is decoded already; ImageFolder takes Decode's arguments")
        shape, dtype = chain.field.shape, chain.field.dtype
        if chain.boxes and not chain.ragged and len(chain.boxes.content.shape) > 1:
            shape, dtype = (*shape, *chain.boxes.content.shape), chain.boxes.content.dtype
        is_row = bool(shape) and dtype.kind in "iu" and dtype.itemsize == 1
        if not (is_row or dtype.kind in "OSV") or chain.is_loose:
            raise ConfigError("it needs the bytes of one image file in each row")
        outer = shape[:-1] if is_row else shape
        if VARIES in outer:
            raise ConfigError("each sample must have as many frames; take them with .windows()")
        arrays = chain.ragged and chain.ragged.stored.images
        rows = arrays.read if isinstance(arrays, VaryingArrays) else None
        is_mask = chain.is_target and self._encoding.mode != "STORED"
        mode = "MASK" if is_mask else self._encoding.mode
        chain.decode(replace(self._encoding, mode=mode, rows=rows), outer)


class Resizing(Transform):
    """The base of the transforms that resize, which picks each field's interpolation."""

    _sets_size = _can_be_conditional_before_sizing = True

    def __init__(self, interpolation: Any, antialias: bool) -> None:
        self._interpolation = Interpolation(interpolation)
        self._antialias = parse_flag(antialias, "antialias")

    def _resize(
        self, chain: Chain, size: tuple[int, int], *before: GeometryOp, **more: Any
    ) -> None:
        ops, method = (*before, *to_size(GeometryKind.RESIZE, size)), self._method(chain)
        check_sides(*size)
        if chain.varying:
            chain.add_geometry(ops, size, method=method, **more)
            return
        sides, field = resizable_size(chain), chain.field
        if before:
            chain.draw_ranges.append((sides[0], sides[1]))
        if before or size != sides:
            chain.append(
                ResizeStage(field, size, ResamplePass(field.dtype, ops, method=method, **more))
            )

    def _method(self, chain: Chain) -> int:
        dtype = chain.field.dtype
        if number_code(dtype) is None and not dtype.hasobject:
            raise ConfigError("it needs real numbers of at most 64 bits")
        return _METHODS[self._interpolation.of(chain)][self._antialias]


class Resize(Resizing):
    """Resize the last two axes, keeping the dtype.

    Args:
        size: (height, width), or the shorter side's length, which keeps the aspect ratio. With
            None, `max_size` is the longer side's length.
        interpolation: `"bilinear"`, `"bicubic"`, `"nearest"`, or a dict of those by field. By
            default it is bilinear, but nearest for masks and for integers of 32 or 64 bits.
        max_size: The most that the longer side may have, where `size` is one number or None.
        antialias: Whether shrinking averages over all the pixels that it covers.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = None,
        max_size: int | None = None,
        antialias: bool = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        if size is None and max_size is None:
            raise ConfigError("Resize needs a size, or a max_size")
        self._size = (0, 0) if size is None else parse_size(size)
        self._is_exact = size is not None and np.size(size) == 2
        self._given_size = self._size if self._is_exact else None
        self._max_size = 0
        if max_size is not None:
            if self._is_exact:
                raise ConfigError("max_size goes with a size of one number, or None")
            self._max_size = parse_count(max_size, "max_size", minimum=self._size[0] + 1)

    def _extend(self, chain: Chain, salt: int) -> None:
        shorter = self._size[0]
        check_sides(shorter, self._max_size)
        if self._is_exact:
            self._resize(chain, self._size)
        elif chain.varying:
            op = GeometryOp(GeometryKind.RESIZE_SHORTER, 0, shorter, high=self._max_size)
            chain.add_geometry([op], None, method=self._method(chain))
        else:
            height, width = (max(side, 1) for side in image_size(chain))
            self._resize(chain, shorter_side_size(height, width, shorter, self._max_size))

    def _size_after(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        return self._given_size or (
            size and shorter_side_size(*size, self._size[0], self._max_size)
        )

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion]:
        op = GeometryOp(GeometryKind.RESIZE_SHORTER, 0, self._size[0], high=self._max_size)
        ops = to_size(GeometryKind.RESIZE, self._size) if self._is_exact else [op]
        return [GeometryMotion(ops)]


class RandomResizedCrop(Resizing):
    """Crop a box of random area and shape, and resize it.

    Args:
        size: The result's (height, width), or one number for both.
        scale: The (min, max) of the box's share of the area.
        ratio: The (min, max) of its width over its height.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`, as for `Resize`.
        antialias: Whether shrinking averages over all the pixels that it covers.
    """

    _moves_at_random = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = None,
        antialias: bool = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self._size = self._given_size = parse_size(size)
        self._scale = parse_bounds(scale, "scale", 0)
        self._ratio = parse_bounds(ratio, "ratio", _NARROWEST_RATIO)

    def _extend(self, chain: Chain, salt: int) -> None:
        box = GeometryOp(GeometryKind.RANDOM_BOX, 0, 0, salt=salt)
        self._resize(chain, self._size, box, table=box_quantiles(self._scale, self._ratio))

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion]:
        box = GeometryOp(GeometryKind.RANDOM_BOX, 0, 0, salt=salt)
        ops = [box, *to_size(GeometryKind.RESIZE, self._size)]
        return [GeometryMotion(ops, box_quantiles(self._scale, self._ratio))]
