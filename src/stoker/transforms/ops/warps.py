"""Transforms that rotate, shear and bend images."""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Field
from stoker.native.hashing import make_key
from stoker.native.numbers import number_code
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.fusion import float_for
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.images.passes import WarpPass
from stoker.transforms.ops.arguments import image_size, parse_probability, vary
from stoker.transforms.ops.by_field import Fill, Interpolation, fill_for, has_fill
from stoker.transforms.ops.kernel_transform import parse_range
from stoker.transforms.targets.motions import Motion
from stoker.transforms.warps.bends import Bend, gaussian
from stoker.transforms.warps.maps import Factor, FactorKind
from stoker.transforms.warps.resample import NEAREST, ORDERS, limits_of
from stoker.transforms.warps.stage import Values, WarpStage
from stoker.transforms.warps.warp import Warp
from stoker.units import parse_array, parse_flag

_Y, _X = 1, 2
# The limit of angles, scales and distances, which kernels hold as float32.
LARGEST = 1e6
_WIDEST_SIGMA = 256


class _ImageWarp(Transform):
    """The base of the warps of the last two axes."""

    _can_be_conditional = _can_be_conditional_before_sizing = _moves_at_random = True
    _usual_interpolation = "nearest"

    def __init__(self, interpolation: Any, fill: Fill | None, p: float = 1.0) -> None:
        self._interpolation = Interpolation(interpolation)
        self._fill, self._p = fill, parse_probability(p)

    @abc.abstractmethod
    def _factors(self) -> list[Factor]:
        """Their salts only need to differ from each other."""

    def _bend(self, salt: int) -> Bend | None:
        return None

    def _warp(self, salt: int, conditions: tuple[Probability, ...] = ()) -> Warp:
        factors = salted(self._factors(), salt, self._p, conditions)
        return Warp(2, factors, self._bend(salt), expands=self._varies_size)

    def _motions(self, salt: int, shape: tuple[int, ...]) -> Sequence[Motion]:
        return [self._warp(salt)]

    def _extend(self, chain: Chain, salt: int) -> None:
        warp = self._warp(salt, chain.conditions)
        if warp.expands and any(x.conditions or x.bounds[0] != x.bounds[1] for x in warp.factors):
            if not chain.is_sized_later:
                raise ConfigError("expand=True gives random sizes, so Resize or a crop must follow")
            vary(chain)
        size = None if chain.is_before_sizing else image_size(chain)
        require_numbers(chain)
        order = ORDERS[self._interpolation.of(chain, self._usual_interpolation)]
        fill, fades = fill_for(self._fill, chain), has_fill(self._fill, chain)
        values = Values(fill, order, fades, limits_of(chain.field.dtype))
        if size is None:
            chain.add_warp(WarpPass(functools.partial(_stage_for, warp, values), warp.expands))
            return
        chain.draw_ranges.append((size[0], size[1]))
        chain.append_converting(_stage_for(warp, values, chain.field, 0))


class RandomRotation(_ImageWarp):
    """Rotate counter-clockwise by a random angle.

    Args:
        degrees: The range of angles, as (min, max), or the most either way.
        interpolation: `"nearest"` (the default), `"bilinear"`, `"bicubic"`, or a dict of those by
            field. Masks get nearest.
        expand: Whether the image grows to hold all of itself. With random angles, a crop or a
            resize to one size must then follow.
        center: The (x, y) that stays in place, in pixels. By default it is the middle.
        fill: The value of pixels from outside the image: a number, one for each channel, or a dict
            of those by field.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Any = None,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill | None = 0,
    ) -> None:
        super().__init__(interpolation, fill)
        self._degrees, self._center = parse_spread(degrees, "degrees"), _parse_center(center)
        self._varies_size = parse_flag(expand, "expand")

    def _factors(self) -> list[Factor]:
        return _about(self._center, [Factor(FactorKind.TURN, _Y, self._degrees, other=_X)])


class RandomAffine(_ImageWarp):
    """Shear, scale and rotate clockwise, and then shift by whole pixels, all at random.

    Args:
        degrees: The range of angles, as (min, max), or the most either way.
        translate: The largest shifts, as shares of (width, height).
        scale: The (min, max) of the factor.
        shear: Degrees along x, as (min, max) or the most either way. Four numbers are a range along
            x and one along y.
        interpolation: `"nearest"` (the default), `"bilinear"`, `"bicubic"`, or a dict of those by
            field. Masks get nearest.
        fill: The value of pixels from outside the image: a number, one for each channel, or a dict
            of those by field.
        center: The (x, y) that stays in place, in pixels. By default it is the middle.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = None,
        fill: Fill | None = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self._degrees, self._center = parse_spread(degrees, "degrees"), _parse_center(center)
        self._shares = parse_each(0 if translate is None else translate, "translate", 2, 0, 1)
        self._scale = parse_scale(scale)
        angles = parse_array(0 if shear is None else shear, "shear")
        along_x, along_y = angles.reshape(2, 2) if angles.size == 4 else (angles, 0)
        self._shears = parse_spread(along_x, "shear"), parse_spread(along_y, "shear")

    def _factors(self) -> list[Factor]:
        linear = [
            Factor(FactorKind.SHEAR, _X, self._shears[0], 1, other=_Y),
            Factor(FactorKind.SHEAR, _Y, self._shears[1], 2, other=_X),
            *(Factor(FactorKind.SCALE, axis, self._scale, 3) for axis in (_X, _Y)),
            Factor(FactorKind.TURN, _X, self._degrees, 4, other=_Y),
        ]
        shares = zip((_X, _Y), self._shares, strict=True)
        shifts = [Factor(FactorKind.SHIFT_BY_WHOLE_SHARE, k, (-x, x), 4 + k) for k, x in shares]
        return _about(self._center, linear) + shifts


class RandomPerspective(_ImageWarp):
    """Change the perspective of some images, by drawing each corner in at random.

    Args:
        distortion_scale: The most that a corner moves, as a share of half a side, from 0 to 1.
        p: The probability that a sample is changed.
        interpolation: `"bilinear"` (the default), `"bicubic"`, `"nearest"`, or a dict of those by
            field. Masks get nearest.
        fill: The value of pixels from outside the image: a number, one for each channel, or a dict
            of those by field.
    """

    _usual_interpolation = "bilinear"

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Any = None,
        fill: Fill | None = 0,
    ) -> None:
        super().__init__(interpolation, fill, p)
        (self._share,) = parse_each(distortion_scale, "distortion_scale", 1, 0, 1)

    def _factors(self) -> list[Factor]:
        return [Factor(FactorKind.PERSPECTIVE, bounds=(self._share, self._share))]


class ElasticTransform(_ImageWarp):
    """Displace each pixel by smooth noise.

    Args:
        alpha: The strength: before it is blurred, the noise reaches `alpha / 2` pixels either way.
            One number, or (x, y).
        sigma: The standard deviation of that blur, in pixels. One number, or (x, y).
        interpolation: `"bilinear"` (the default), `"bicubic"`, `"nearest"`, or a dict of those by
            field. Masks get nearest.
        fill: The value of pixels from outside the image: a number, one for each channel, or a dict
            of those by field.
    """

    _usual_interpolation = "bilinear"

    def __init__(
        self,
        alpha: float | Sequence[float] = 50.0,
        sigma: float | Sequence[float] = 5.0,
        interpolation: Any = None,
        fill: Fill | None = 0,
    ) -> None:
        super().__init__(interpolation, fill)
        across, down = parse_each(alpha, "alpha", 2, -LARGEST, LARGEST)
        self._reaches = 0, down / 2, across / 2
        self._sigmas = 0, *reversed(parse_each(sigma, "sigma", 2, 0, _WIDEST_SIGMA))

    def _factors(self) -> list[Factor]:
        return [Factor(FactorKind.BEND)]

    def _bend(self, salt: int) -> Bend:
        return Bend(self._reaches, [functools.partial(gaussian, x) for x in self._sigmas], salt)


def salted(
    factors: Sequence[Factor], salt: int, p: float, conditions: tuple[Probability, ...]
) -> tuple[Factor, ...]:
    """The factors of one transform, with its own draws, for a share `p` of the chosen samples."""
    if p < 1:
        conditions = (*conditions, Probability.of(p, make_key(salt, "p")))
    return tuple(x._replace(salt=make_key(salt, x.salt), conditions=conditions) for x in factors)


def warp_stage(warp: Warp, values: Values, field: Field, size: tuple[int, ...]) -> WarpStage:
    """The stage for `field`, which must first become floats if it is to be blended."""
    dtype = field.dtype if values.order == NEAREST else float_for(field.dtype)
    return WarpStage(warp, Field(field.shape, dtype), size, values)


def require_numbers(chain: Chain) -> None:
    if number_code(chain.field.dtype) is None:
        raise ConfigError("it needs real numbers of at most 64 bits")


def parse_each(numbers: Any, name: str, count: int, lowest: float, highest: float) -> list[float]:
    """`count` numbers, or one that stands for them all."""
    given = parse_array(numbers, name).ravel()
    is_real = given.dtype.kind in "iuf" and len(given) in (1, count)
    if not (is_real and ((lowest <= given) & (given <= highest)).all()):
        amount = "a number" if count == 1 else f"1 or {count} numbers"
        raise ConfigError(
            f"{name} must be {amount} from {lowest:g} to {highest:g}, not {numbers!r}"
        )
    each: list[float] = np.resize(given, count).astype(float).tolist()
    return each


def parse_spread(spread: Any, name: str) -> tuple[float, float]:
    """(min, max), or one number for as much either way."""
    if parse_array(spread, name).size != 1:
        return parse_range(spread, name, -LARGEST, LARGEST)
    (most,) = parse_each(spread, name, 1, 0, LARGEST)
    return -most, most


def parse_scale(scale: Sequence[float] | None) -> tuple[float, float]:
    return (1, 1) if scale is None else parse_range(scale, "scale", 1 / LARGEST, LARGEST)


def _parse_center(center: Sequence[float] | None) -> list[float] | None:
    return None if center is None else parse_each(center, "center", 2, -LARGEST, LARGEST)


def _about(center: list[float] | None, factors: list[Factor]) -> list[Factor]:
    """`factors` about that (x, y), or else about the middle."""
    kind = FactorKind.SHIFT if center else FactorKind.SHIFT_BY_SHARE
    places = list(zip((_X, _Y), center or (0.5, 0.5), strict=True))
    there, back = ([Factor(kind, k, (sign * x, sign * x)) for k, x in places] for sign in (-1, 1))
    return there + factors + back


def _stage_for(warp: Warp, values: Values, field: Field, key: int) -> WarpStage:
    fitted, size = warp.fitted(field.shape[-2:], key)
    return warp_stage(fitted, values, field, size)
