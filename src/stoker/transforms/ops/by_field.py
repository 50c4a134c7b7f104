"""The arguments `fill` and `interpolation`, which may differ among the fields of one key."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.ops.arguments import parse_fill

Fill: TypeAlias = float | Sequence[float] | Mapping[Any, float | Sequence[float]]

# torchvision's key for the fields that a dict does not name.
_OTHERS = "others"
_PILLOW_INTERPOLATIONS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
# "masked" and "unlabelled" describe images.
_MASK_NAME = re.compile("(mask|label)(?!l?ed)|seg", re.IGNORECASE)
# These are often masks too, but are blended like any image.
_LIKELY_MASK_NAME = re.compile(
    "target|truth|annot|class|trimap|semantic|instance|(?<![a-z])(gt|y|ann|lbl|msk)s?(?![a-z])",
    re.IGNORECASE,
)


def fill_for(fill: Fill, chain: Chain) -> Array:
    """One value, or one for each channel, in the dtype of the chain's field."""
    return parse_fill(_entry(fill, chain, "fill", 0), chain.field)


class Interpolation:
    """An `interpolation` argument: None, one of the `allowed`, or a dict of those by field."""

    def __init__(
        self, interpolation: Any, allowed: Sequence[str] = ("nearest", "bilinear", "bicubic")
    ) -> None:
        given = interpolation if isinstance(interpolation, Mapping) else {_OTHERS: interpolation}
        self._by_field = {
            key: _parse_interpolation(value, allowed)
            for key, value in given.items()
            if value is not None
        }

    def of(self, chain: Chain, default: str = "bilinear") -> str:
        """The one for the chain's field. Masks get "nearest"."""
        dtype = chain.field.dtype
        chosen: str | None = _entry(self._by_field, chain, "interpolation", None)
        if chosen and chain.name in self._by_field:
            return chosen
        is_integer = dtype.kind in "iu"
        if chain.is_mask or dtype.kind == "b" or (is_integer and _MASK_NAME.search(chain.name)):
            return "nearest"
        chosen = chosen or ("nearest" if is_integer and dtype.itemsize >= 4 else default)
        if chosen != "nearest" and _looks_like_mask(chain):
            warn(
                f"field {chain.name!r} looks like a mask, but its values will be blended. If it is "
                f"one, write Mask({chain.name!r}) in the transform's key; if not, give "
                f"interpolation={{{chain.name!r}: {chosen!r}}}"
            )
        return chosen


def _entry(argument: Any, chain: Chain, name: str, default: Any) -> Any:
    if not isinstance(argument, Mapping):
        return argument
    if unknown := [key for key in argument if key not in (*chain.field_names, _OTHERS)]:
        raise ConfigError(f"{name} names {unknown[0]!r}; the fields are {chain.field_names}")
    return next((argument[key] for key in (chain.name, _OTHERS) if key in argument), default)


def _looks_like_mask(chain: Chain) -> bool:
    """By its name, or as integers of one channel that share their geometry with an image."""
    if chain.field.dtype.kind not in "iu":
        return bool(_MASK_NAME.search(chain.name))
    leading, others = chain.field.shape[:-2], [x[:-2] for x in chain.shared_shapes]
    if any(len(x) > len(leading) and math.prod(x) >= math.prod(leading) for x in others):
        return True
    if 1 in leading and any(math.prod(x) > math.prod(leading) for x in others):
        return True
    is_colour = leading[-1:] == (3,)
    return not is_colour and bool(_LIKELY_MASK_NAME.search(chain.name))


def _parse_interpolation(interpolation: Any, allowed: Sequence[str]) -> str:
    name = getattr(interpolation, "value", interpolation)  # torchvision's InterpolationMode.
    name = _PILLOW_INTERPOLATIONS.get(name) if isinstance(name, int) else name
    if not isinstance(name, str) or name not in (*allowed, "nearest-exact"):
        raise ConfigError(f"interpolation must be one of {tuple(allowed)}, not {interpolation!r}")
    return name.removesuffix("-exact")
