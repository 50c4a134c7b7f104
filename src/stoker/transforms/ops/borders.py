"""Transforms that put a border around an image."""

from collections.abc import Sequence

from stoker.native.hashing import make_key
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.images.geometry import GeometryKind, GeometryOp, X, Y, fixed_point, only_if
from stoker.transforms.ops.arguments import (
    check_sides,
    image_size,
    parse_bounds,
    parse_padding,
    parse_padding_mode,
    parse_probability,
    vary,
)
from stoker.transforms.ops.by_field import Fill, fill_for
from stoker.transforms.targets.motions import GeometryMotion, Motion


class Pad(Transform):
    """Put a border around the last two axes.

    Args:
        padding: Pixels to add: one number, (across, down), or (left, top, right, bottom). They
            cannot be negative.
        fill: The border's value: a number, one for each channel, or a dict of those by field.
        padding_mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
    """

    _varies_size = _can_be_conditional_before_sizing = True

    def __init__(
        self, padding: int | Sequence[int], fill: Fill = 0, padding_mode: str = "constant"
    ) -> None:
        self._padding, self._mode = parse_padding(padding), parse_padding_mode(padding_mode)
        check_sides(*map(sum, self._padding))
        self._fill = fill
        self._ops = [GeometryOp(GeometryKind.PAD, k, 0, *self._padding[k]) for k in (Y, X)]

    def _extend(self, chain: Chain, salt: int) -> None:
        fill = fill_for(self._fill, chain)
        if chain.varying:
            chain.add_geometry(self._ops, None, padding=self._mode, fill=fill)
            return
        lengths, widths = image_size(chain), {k: max(self._padding[k]) for k in (-2, -1)}
        if any(widths.values()):
            chain.draw_ranges.append((lengths[0], lengths[1]))
            chain.pad(widths, self._mode, fill)
            for axis in widths:
                before, after = self._padding[axis]
                chain.crop(axis, before + lengths[axis] + after, -before)

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion]:
        return [GeometryMotion(self._ops)]


class RandomZoomOut(Transform):
    """Put the image at a random place on a larger canvas.

    Sizes then vary, so a crop, `PadTo` or a resize to one size must follow.

    Args:
        fill: The canvas's value: a number, one for each channel, or a dict of those by field.
        side_range: The (min, max) of the factor by which both sides grow, from 1 up.
        p: The probability that a sample is changed.
    """

    _varies_size = _moves_at_random = _can_be_conditional_before_sizing = True

    def __init__(
        self, fill: Fill = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5
    ) -> None:
        self._fill, self._p = fill, parse_probability(p)
        self._factors = parse_bounds(side_range, "side_range", 1)

    def _extend(self, chain: Chain, salt: int) -> None:
        fill = fill_for(self._fill, chain)
        if self._p:
            vary(chain)
            chain.add_geometry(self._ops(salt), None, padding="constant", fill=fill)

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion]:
        return [GeometryMotion(self._ops(salt))]

    def _ops(self, salt: int) -> list[GeometryOp]:
        low, high = map(fixed_point, self._factors)
        ops = [GeometryOp(GeometryKind.ZOOM_OUT, k, 0, low, high, salt=salt) for k in (Y, X)]
        return only_if([Probability.of(self._p, make_key(salt, "p"))] if self._p < 1 else [], ops)
