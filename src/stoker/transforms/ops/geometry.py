"""Transforms that move values without changing them."""

from collections.abc import Sequence

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES, Field, VaryingArrays
from stoker.native.hashing import make_key
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.images.geometry import GeometryKind, GeometryOp, to_size
from stoker.transforms.ops.arguments import (
    image_size,
    looks_channels_last,
    parse_axis,
    parse_fill,
    parse_padding,
    parse_padding_mode,
    parse_probability,
    parse_size,
)
from stoker.transforms.ops.by_field import Fill, fill_for
from stoker.transforms.targets.motions import GeometryMotion, Motion

_IMAGE_AXES = (-2, -1)


class RandomCrop(Transform):
    """Crop the last two axes at a random place, after padding them.

    Args:
        size: The result's (height, width), or one number for both.
        padding: Pixels to add: one number, (across, down), or (left, top, right, bottom).
        pad_if_needed: Whether an image that is still too small is padded further, on both sides.
            Otherwise it is an error.
        fill: The border's value: a number, one for each channel, or a dict of those by field.
        padding_mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
    """

    _sets_size = _moves_at_random = _can_be_conditional_before_sizing = True

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        self._size = self._given_size = parse_size(size)
        self._padding = parse_padding(0 if padding is None else padding)
        self._pad_if_needed = pad_if_needed
        self._fill = fill
        self._mode = parse_padding_mode(padding_mode)

    def _extend(self, chain: Chain, salt: int) -> None:
        if chain.varying:
            self._extend_varying(chain, salt)
            return
        lengths = image_size(chain)
        widths, crops = {}, []
        for axis in _IMAGE_AXES:
            (before, after), size = self._padding[axis], self._size[axis]
            lacking = max(size - lengths[axis] - before - after, 0)
            if lacking and not self._pad_if_needed:
                raise ConfigError(f"the crop {self._size} is larger than the padded image")
            before, after = before + lacking, after + lacking
            widths[axis] = max(before, after)
            crops.append((axis, size, -before, lengths[axis] + before + after - size + 1))
        if any(widths.values()):
            chain.pad(widths, self._mode, fill_for(self._fill, chain))
        for crop in crops:
            chain.crop(*crop, salt=make_key(salt, crop[0]))

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion]:
        return [GeometryMotion(self._ops(salt))]

    def _ops(self, salt: int) -> list[GeometryOp]:
        grows, size = self._pad_if_needed, self._size
        return [
            GeometryOp(
                GeometryKind.RANDOM_CROP,
                k + 2,
                size[k],
                *self._padding[k],
                grows,
                make_key(salt, k),
            )
            for k in _IMAGE_AXES
        ]

    def _extend_varying(self, chain: Chain, salt: int) -> None:
        border = {"padding": self._mode, "fill": fill_for(self._fill, chain)}
        pads = self._pad_if_needed or any(map(any, self._padding))
        chain.add_geometry(self._ops(salt), self._size, **border if pads else {})


class CenterCrop(Transform):
    """Crop the last two axes at the centre. A smaller image is padded with zeros.

    Args:
        size: The result's (height, width), or one number for both.
    """

    _sets_size = _can_be_conditional_before_sizing = True

    def __init__(self, size: int | Sequence[int]) -> None:
        self._size = self._given_size = parse_size(size)

    def _extend(self, chain: Chain, salt: int) -> None:
        if chain.varying:
            ops = to_size(GeometryKind.CENTER_CROP, self._size)
            chain.add_geometry(ops, self._size, fill=np.zeros(1))
            return
        lengths = image_size(chain)
        spare = {axis: lengths[axis] - self._size[axis] for axis in _IMAGE_AXES}
        if widths := {axis: (1 - extra) // 2 for axis, extra in spare.items() if extra < 0}:
            chain.pad(widths, "constant", parse_fill(0, chain.field))
        for axis, extra in spare.items():
            chain.crop(axis, self._size[axis], round(extra / 2) if extra >= 0 else -(-extra // 2))

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion]:
        return [GeometryMotion(to_size(GeometryKind.CENTER_CROP, self._size))]


class RandomFlip(Transform):
    """Reverse any one axis, in some samples.

    Args:
        axis: An axis of the sample, not of the batch. Count from the end if a mask in the same key
            lacks the channel axis.
        p: The probability that a sample is changed.
    """

    def __init__(self, axis: int, p: float = 0.5) -> None:
        self._axis = parse_axis(axis)
        self._p = parse_probability(p)
        self._moves_at_random = self._axis not in (0, -3)  # Those may be the channels.

    def _extend(self, chain: Chain, salt: int) -> None:
        axis, rank = self._axis, len(chain.field.shape)
        if chain.varying and axis in (*_IMAGE_AXES, rank - 2, rank - 1):
            axis = axis % rank - rank
        else:
            chain.require_axes(max(axis + 1, -axis))
        chain.flip(axis, self._p, salt)

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion] | None:
        if looks_channels_last(shape):
            return None
        axis = self._axis + (2 if self._axis < 0 else 2 - len(shape))
        odds = Probability.of(self._p, salt).odds
        flip = GeometryOp(GeometryKind.FLIP, axis, 0, high=odds, salt=salt)
        return [GeometryMotion([flip])] if axis in (0, 1) else []

    def _check_sharing(self, shapes: Sequence[tuple[int, ...]]) -> None:
        starts = {shape[: self._axis + 1] for shape in shapes}
        if self._axis >= 0 and len(starts) > 1 and len(set(map(len, shapes))) > 1:
            raise ConfigError(
                f"RandomFlip({self._axis}) means different axes in fields of shapes {shapes}; "
                "count from the end, with a negative axis"
            )


class RandomHorizontalFlip(RandomFlip):
    """Swap left and right in some samples, by reversing the last axis.

    Args:
        p: The probability that a sample is changed.
    """

    _can_be_conditional_before_sizing = True

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(-1, p)

    def _extend(self, chain: Chain, salt: int) -> None:
        if not chain.varying:
            image_size(chain)
        super()._extend(chain, salt)


class RandomVerticalFlip(RandomFlip):
    """Swap top and bottom in some samples, by reversing the last axis but one.

    Args:
        p: The probability that a sample is changed.
    """

    _can_be_conditional_before_sizing = True

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(-2, p)

    def _extend(self, chain: Chain, salt: int) -> None:
        if not chain.varying:
            image_size(chain)
        super()._extend(chain, salt)


class ChannelsFirst(Transform):
    """Turn (..., H, W, C) into (..., C, H, W)."""

    _accepts_ragged = _moves_nothing = True

    def _extend(self, chain: Chain, salt: int) -> None:
        if _is_plain_mask(chain):
            return
        builder = chain.ragged or (chain.varying if chain.boxes else None)
        if builder and builder.is_untouched and not chain.changes_values:
            arrays, outer = builder.stored.images, builder.stored.outer
            assert isinstance(arrays, VaryingArrays)
            shape = arrays.field.shape
            if len(shape) >= 3 and VARIES not in (*shape[:-3], shape[-1]):
                field = Field((*shape[:-3], shape[-1], *shape[-3:-1]), arrays.field.dtype)
                chain.decode(arrays._replace(field=field, is_channels_last=True), outer)
                return
        chain.refuse_ragged()
        chain.require_axes(3, may_be_loose=True)
        chain.move_axis(-1, -3)


class ChannelsLast(Transform):
    """Turn (..., C, H, W) into (..., H, W, C)."""

    _moves_nothing = True

    def _extend(self, chain: Chain, salt: int) -> None:
        if not _is_plain_mask(chain):
            chain.require_axes(3, may_be_loose=True)
            chain.move_axis(-3, -1)


def _is_plain_mask(chain: Chain) -> bool:
    """Whether it is a `Mask` with no channels to move."""
    return chain.is_target and len(chain.field.shape) == 2
