"""Transforms that resize each image to a size of its own, which a later crop or PadTo evens out."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.images.geometry import GeometryKind, GeometryOp, fixed_point
from stoker.transforms.ops.arguments import check_sides, parse_bounds, parse_size, vary
from stoker.transforms.ops.sizing import Resizing
from stoker.transforms.targets.motions import GeometryMotion, Motion
from stoker.units import parse_count, parse_list


class _RandomSizing(Resizing):
    """The base of these transforms, each of which is one op and its table."""

    _varies_size = True
    _table: Array

    @abc.abstractmethod
    def _op(self, salt: int) -> GeometryOp: ...

    def _extend(self, chain: Chain, salt: int) -> None:
        vary(chain)
        chain.add_geometry([self._op(salt)], None, method=self._method(chain), table=self._table)

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion]:
        return [GeometryMotion([self._op(salt)], self._table)]


class RandomShortestSize(_RandomSizing):
    """Resize the shorter side to a length drawn from a list. The aspect ratio stays.

    Sizes then vary, so a crop, `PadTo` or a resize to one size must follow.

    Args:
        min_size: The lengths to draw from, or one length.
        max_size: The most that the longer side may have. The image gets smaller to keep to it.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`, as for `Resize`.
        antialias: Whether shrinking averages over all the pixels that it covers.
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Any = None,
        antialias: bool = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        sizes = [parse_count(size, "min_size") for size in parse_list(min_size, "min_size")]
        if not sizes:
            raise ConfigError("min_size must have at least one size")
        self._max_size = 0 if max_size is None else parse_count(max_size, "max_size")
        check_sides(*sizes, self._max_size)
        self._table = np.array(sorted(sizes), np.int32)

    def _op(self, salt: int) -> GeometryOp:
        count = len(self._table)
        return GeometryOp(GeometryKind.CHOSEN_SHORTER, 0, count, high=self._max_size, salt=salt)


class RandomResize(_RandomSizing):
    """Resize the shorter side to a length drawn from a range. The aspect ratio stays.

    Sizes then vary, so a crop, `PadTo` or a resize to one size must follow.

    Args:
        min_size: The least length.
        max_size: The end of the range, which is not included.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`, as for `Resize`.
        antialias: Whether shrinking averages over all the pixels that it covers.
    """

    def __init__(
        self, min_size: int, max_size: int, interpolation: Any = None, antialias: bool = True
    ) -> None:
        super().__init__(interpolation, antialias)
        least = parse_count(min_size, "min_size")
        end = parse_count(max_size, "max_size", minimum=least)
        check_sides(end)
        self._table = np.arange(least, max(end, least + 1), dtype=np.int32)

    def _op(self, salt: int) -> GeometryOp:
        return GeometryOp(GeometryKind.CHOSEN_SHORTER, 0, len(self._table), salt=salt)


class ScaleJitter(_RandomSizing):
    """Resize to fit a target, times a random factor. The aspect ratio stays.

    Sizes then vary, so a crop, `PadTo` or a resize to one size must follow.

    Args:
        target_size: The size to fit. As in torchvision, the first number limits the width, and the
            second the height.
        scale_range: The (min, max) of the factor.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`, as for `Resize`.
        antialias: Whether shrinking averages over all the pixels that it covers.
    """

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Any = None,
        antialias: bool = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        width, height = parse_size(target_size)
        self._scales = parse_bounds(scale_range, "scale_range", 0)
        check_sides(height, width)
        check_sides(int(max(height, width) * self._scales[1]))
        self._table = np.array([height, width], np.int32)

    def _op(self, salt: int) -> GeometryOp:
        low, high = map(fixed_point, self._scales)
        return GeometryOp(GeometryKind.SCALE_JITTER, 0, 0, low, high, salt=salt)
