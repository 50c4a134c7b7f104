"""The crop of SSD's training recipe, which keeps some of the sample's boxes in view."""

import numbers
from collections.abc import Sequence

import numpy as np

from stoker.errors import ConfigError
from stoker.native.records import Record
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.images.geometry import GeometryKind, GeometryOp
from stoker.transforms.ops.arguments import vary
from stoker.transforms.ops.kernel_transform import parse_range
from stoker.transforms.targets.motions import Motion
from stoker.transforms.targets.overlap import SEARCH, OverlapMotion
from stoker.units import parse_array, parse_count

_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
_MOST_TRIALS = 10_000


class RandomIoUCrop(Transform):
    """Crop at random, so that some box overlaps the crop enough, as SSD does.

    Its key needs one field of `BoundingBoxes`. Boxes whose centres are outside the crop are
    dropped. Sizes then vary, so a crop, `PadTo` or a resize to one size must follow.

    Args:
        min_scale: The least share of each side that the crop takes.
        max_scale: The largest share of each side.
        min_aspect_ratio: The crop's least width over height.
        max_aspect_ratio: Its largest width over height.
        sampler_options: The least overlaps (intersection over union), of which a sample draws one.
            With 1, the image stays whole. The default is 0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: How many crops are tried before another option is drawn. After 100 options, the
            image stays whole.
    """

    _varies_size = _moves_at_random = _can_be_conditional_before_sizing = True

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        limits = (min_scale, max_scale, min_aspect_ratio, max_aspect_ratio)
        if not all(isinstance(limit, numbers.Real) for limit in limits):
            raise ConfigError(f"the scales and aspect ratios must be numbers, not {limits!r}")
        scales = parse_range(limits[:2], "the scales", 0, 1)
        ratios = parse_range(limits[2:], "the aspect ratios", 0, np.inf)
        self._limits = np.array([*scales, *ratios])
        options = _OVERLAPS if sampler_options is None else sampler_options
        self._overlaps = parse_array(options, "sampler_options", float).flatten()
        if not len(self._overlaps) or np.isnan(self._overlaps).any():
            raise ConfigError(f"sampler_options must be a list of overlaps, not {options!r}")
        self._trials = parse_count(trials, "trials")
        if self._trials > _MOST_TRIALS:
            raise ConfigError(f"trials may be at most {_MOST_TRIALS:,}, not {trials}")

    def _extend(self, chain: Chain, salt: int) -> None:
        if not chain.has_boxes:
            raise ConfigError(
                'it needs one field of boxes in its key, as in ("image", BoundingBoxes("boxes")). '
                "Inside RandomApply or RandomChoice, the Resize or crop must come after that"
            )
        vary(chain)
        chain.add_geometry([GeometryOp(GeometryKind.GIVEN_CROP, 0, 0, salt=salt)], None)

    def _motions(self, salt: int, shape: tuple[int, ...]) -> list[Motion]:
        search = Record(
            SEARCH,
            limits=self._limits,
            overlaps=self._overlaps,
            overlap_count=len(self._overlaps),
            trials=self._trials,
            salt=salt,
        )
        return [OverlapMotion(search, salt)]
