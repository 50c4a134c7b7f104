"""Transforms that rotate, scale and bend volumes. Those that follow each other resample once."""

import abc
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.native.hashing import make_key
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.arguments import parse_axis, parse_probability
from stoker.transforms.ops.by_field import Fill, Interpolation, fill_for
from stoker.transforms.ops.warps import (
    LARGEST,
    parse_each,
    parse_scale,
    parse_spread,
    require_numbers,
    salted,
    warp_stage,
)
from stoker.transforms.warps.bends import Bend, spline
from stoker.transforms.warps.maps import Factor, FactorKind
from stoker.transforms.warps.resample import NEAREST, ORDERS
from stoker.transforms.warps.stage import Values
from stoker.transforms.warps.warp import Warp
from stoker.units import parse_count, parse_list

_AXES = range(3)
# A turn about each axis goes from the first of these towards the second, as in `np.rot90`.
_PLANES = ((1, 2), (2, 0), (0, 1))
_INTERPOLATIONS = ("nearest", "trilinear", "bilinear")
_MOST_CONTROL_POINTS = 64


class _Resampling(NamedTuple):
    """The arguments that the warps of one resampling share. None leaves one to the others."""

    interpolation: Interpolation | None
    fill: Fill | None

    @classmethod
    def parse(cls, interpolation: Any, fill: Fill | None) -> "_Resampling":
        is_given = interpolation is not None
        return cls(Interpolation(interpolation, _INTERPOLATIONS) if is_given else None, fill)


class _VolumeWarp(Transform):
    """The base of the warps of the last three axes."""

    _can_be_conditional = _moves_at_random = True
    _p: float
    # None if it only moves whole voxels.
    _resampling: _Resampling | None = None
    # The lengths of the middle part that it keeps, if not all.
    _size: tuple[int, ...] | None = None

    @abc.abstractmethod
    def _factors(self, size: tuple[int, ...]) -> list[Factor]:
        """Those about the middle of a volume of `size`, whose salts differ from each other."""

    def _bend(self, salt: int) -> Bend | None:
        return None

    def _joined(self, following: Transform) -> Transform | None:
        return _Together([self])._joined(following)

    def _extend(self, chain: Chain, salt: int) -> None:
        _Together([self])._extend(chain, salt)


class RandomAffine3D(_VolumeWarp):
    """Shear, scale and rotate a volume about its middle, and then shift it.

    It works on the last three axes: z, y and x. Such warps that follow each other in a list are one
    resampling, and share one `interpolation` and `fill`.

    Args:
        degrees: The most to rotate either way, (min, max), or three of those: about z, y and x.
        translate: The largest shift as a share of the axis: one number, or three.
        scale: The (min, max) of one factor for all axes.
        shear: Angles in degrees, given as for `degrees`.
        interpolation: `"trilinear"` (the default), `"nearest"`, or a dict of those by field. Masks
            get nearest.
        fill: The value of voxels from outside the volume: a number, one for each channel, or a dict
            of those by field. None gives 0.
        size: One length or three. Only that middle part is made, also of samples that `p` skips.
        p: The probability that a sample is changed.
    """

    def __init__(
        self,
        degrees: Any,
        translate: float | Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: Any = None,
        fill: Fill | None = None,
        *,
        size: int | Sequence[int] | None = None,
        p: float = 1.0,
    ) -> None:
        self._degrees = _parse_spreads(degrees, "degrees")
        self._shears = _parse_spreads(0 if shear is None else shear, "shear")
        self._shares = parse_each(0 if translate is None else translate, "translate", 3, 0, 1)
        self._scale, self._p = parse_scale(scale), parse_probability(p)
        self._resampling = _Resampling.parse(interpolation, fill)
        if size is not None:
            self._size, self._can_be_conditional = _parse_counts(size, "size", 1), False

    def _factors(self, size: tuple[int, ...]) -> list[Factor]:
        planes = list(enumerate(_PLANES))
        distances = enumerate(np.multiply(self._shares, size))
        return [
            *(Factor(FactorKind.SHEAR, a, self._shears[k], k, other=b) for k, (a, b) in planes),
            *(Factor(FactorKind.SCALE, k, self._scale, 3) for k in _AXES),
            *(Factor(FactorKind.TURN, a, self._degrees[k], 4 + k, other=b) for k, (a, b) in planes),
            *(Factor(FactorKind.SHIFT, k, (-x, x), 7 + k) for k, x in distances),
        ]


class RandomElastic3D(_VolumeWarp):
    """Bend a volume along a cubic B-spline with random control points.

    It works on the last three axes: z, y and x. Such warps that follow each other in a list are one
    resampling, and share one `interpolation` and `fill`.

    Args:
        num_control_points: How many lie along an axis, from 4 to 64: one number, or three.
        max_displacement: The most voxels that one moves along an axis: one number, or three.
        interpolation: `"trilinear"` (the default), `"nearest"`, or a dict of those by field. Masks
            get nearest.
        fill: The value of voxels from outside the volume: a number, one for each channel, or a dict
            of those by field. None gives 0.
        p: The probability that a sample is changed.
    """

    def __init__(
        self,
        num_control_points: int | Sequence[int] = 7,
        max_displacement: float | Sequence[float] = 7.5,
        interpolation: Any = None,
        fill: Fill | None = None,
        *,
        p: float = 1.0,
    ) -> None:
        counts = _parse_counts(num_control_points, "num_control_points", 4)
        if max(counts) > _MOST_CONTROL_POINTS:
            raise ConfigError(f"num_control_points may be at most {_MOST_CONTROL_POINTS}")
        self._smoothers = [functools.partial(spline, count) for count in counts]
        self._reaches = parse_each(max_displacement, "max_displacement", 3, 0, LARGEST)
        self._resampling, self._p = _Resampling.parse(interpolation, fill), parse_probability(p)

    def _factors(self, size: tuple[int, ...]) -> list[Factor]:
        return [Factor(FactorKind.BEND)]

    def _bend(self, salt: int) -> Bend:
        return Bend(self._reaches, self._smoothers, salt)


class RandomQuarterTurn3D(_VolumeWarp):
    """Turn a volume by 0 to 3 right angles, as `np.rot90` does.

    Args:
        axes: The plane of the turn: two of -3, -2 and -1, which must be equally long.
        p: The probability that a sample draws a turn, which may still be of 0.
    """

    def __init__(self, axes: Sequence[int] = (-2, -1), *, p: float = 1.0) -> None:
        self._axes = [parse_axis(axis) + 3 for axis in parse_list(axes, "axes")]
        if not len(self._axes) == len({*self._axes} & {*_AXES}) == 2:
            raise ConfigError(f"axes must be two of -3, -2 and -1, not {axes!r}")
        self._p = parse_probability(p)

    def _factors(self, size: tuple[int, ...]) -> list[Factor]:
        first, second = self._axes
        if size[first] != size[second]:
            raise ConfigError(
                f"a quarter turn needs axes of one length, not {size[first]} and {size[second]}"
            )
        return [Factor(FactorKind.QUARTER_TURN, first, (0, 4), other=second)]


class _Together(Transform):
    """Warps of volumes that follow each other in one list."""

    _moves_at_random = True

    def __init__(self, warps: list[_VolumeWarp]) -> None:
        self._warps = warps
        self._can_be_conditional = all(x._can_be_conditional for x in warps)

    def __repr__(self) -> str:
        return " with ".join(map(repr, self._warps))

    def _joined(self, following: Transform) -> Transform | None:
        if not isinstance(following, _VolumeWarp):
            return None
        warps = [*self._warps, following]
        return _Together(warps) if sum(isinstance(x, RandomElastic3D) for x in warps) < 2 else None

    def _extend(self, chain: Chain, salt: int) -> None:
        size = _volume_size(chain)
        chain.draw_ranges += [(length, length) for length in size]
        factors, bend = _shifts([-length / 2 for length in size]), None
        for place, warp in enumerate(self._warps):
            own_salt = make_key(salt, place)
            own = salted(warp._factors(size), own_salt, warp._p, chain.conditions)
            # A crop keeps whole voxels, so it may be half of one off the middle.
            odd = [(old - new) % 2 / 2 for old, new in zip(size, warp._size or size, strict=True)]
            factors += [*own, *_shifts(odd)]
            size, bend = warp._size or size, bend or warp._bend(own_salt)
        factors += _shifts([length / 2 for length in size])
        joined = Warp(3, tuple(factors), bend)
        chain.append_converting(warp_stage(joined, self._values(chain), chain.field, size))

    def _values(self, chain: Chain) -> Values:
        given = [x._resampling for x in self._warps if x._resampling]
        chosen = [x.interpolation for x in given if x.interpolation]
        usual = [Interpolation(None)] if given else []
        orders = {ORDERS[x.of(chain, "trilinear")] for x in chosen or usual}
        fills = [fill_for(x.fill, chain, rank=3) for x in given if x.fill is not None]
        if len(orders) > 1 or len({x.tobytes() for x in fills}) > 1:
            raise ConfigError(
                "they are one resampling, so they need one interpolation and one fill"
            )
        return Values(fills[0] if fills else np.zeros(1), max(orders, default=NEAREST))


def _volume_size(chain: Chain) -> tuple[int, ...]:
    chain.require_axes(3)
    require_numbers(chain)
    shape = chain.field.shape
    if len(shape) > 3 and shape[-1] <= 4 < min(shape[-4:-1]):
        warn(
            f"field {chain.name!r} of shape {shape} looks channels-last, but a volume is the last "
            "three axes; move the channels before them with Map"
        )
    return shape[-3:]


def _shifts(distances: Sequence[float]) -> list[Factor]:
    return [Factor(FactorKind.SHIFT, k, (x, x)) for k, x in enumerate(distances) if x]


def _parse_spreads(spreads: Any, name: str) -> list[tuple[float, float]]:
    is_by_axis = isinstance(spreads, list | tuple) or getattr(spreads, "ndim", 0) > 0
    each = spreads if is_by_axis and len(spreads) == 3 else [spreads] * 3
    return [parse_spread(spread, name) for spread in each]


def _parse_counts(counts: Any, name: str, minimum: int) -> tuple[int, ...]:
    given = [parse_count(count, name, minimum) for count in parse_list(counts, name)]
    if len(given) not in (1, 3):
        raise ConfigError(f"{name} must be one number or three, not {counts!r}")
    return tuple(given * (3 // len(given)))
