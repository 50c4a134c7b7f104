"""The arguments `fill` and `interpolation`, which may differ among the fields of one key."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from stoker.errors import ConfigError, warn
from stoker.fields import Array, Field
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.ops.arguments import parse_fill
from stoker.transforms.targets.kinds import Mask

Fill: TypeAlias = float | Sequence[float] | Mapping[Any, float | Sequence[float]]

# torchvision's key for the fields that a dict does not name.
_OTHERS = "others"
_COLOUR = (3,)
_PILLOW_INTERPOLATIONS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
# "masked" and "unlabelled" describe images.
_MASK_NAME = re.compile("(mask|label)(?!l?ed)|seg", re.IGNORECASE)
# These are often masks too, but are blended like any image.
_LIKELY_MASK_NAME = re.compile(
    "target|truth|annot|class|trimap|semantic|instance|(?<![a-z])(gt|y|ann|lbl|msk)s?(?![a-z])",
    re.IGNORECASE,
)


def fill_for(fill: Fill | None, chain: Chain, rank: int = 2) -> Array:
    """One value, or one for each channel before `rank` axes, in the dtype of the chain's field."""
    shape = chain.field.shape
    as_image = Field((*shape[:-rank], *shape[-2:]), chain.field.dtype)
    return parse_fill(_entry(fill, chain, "fill", 0) if has_fill(fill, chain) else 0, as_image)


def has_fill(fill: Fill | None, chain: Chain) -> bool:
    return _entry(fill, chain, "fill", None) is not None


class Interpolation:
    """An `interpolation` argument: None, one of the `allowed`, or a dict of those by field."""

    def __init__(
        self, interpolation: Any, allowed: Sequence[str] = ("nearest", "bilinear", "bicubic")
    ) -> None:
        given = interpolation if isinstance(interpolation, Mapping) else {_OTHERS: interpolation}
        self._by_field = {
            key: _parse_interpolation(value, allowed)
            for key, value in _by_name(given).items()
            if value is not None
        }

    def of(self, chain: Chain, default: str = "bilinear") -> str:
        """The one for the chain's field. Masks get "nearest"."""
        dtype = chain.field.dtype
        chosen: str | None = _entry(self._by_field, chain, "interpolation", None)
        if chosen and chain.name in self._by_field:
            return chosen
        if is_mask(chain):
            return self._by_field.get(Mask, "nearest")
        chosen = chosen or ("nearest" if dtype.kind in "iu" and dtype.itemsize >= 4 else default)
        if chosen != "nearest" and _looks_like_mask(chain):
            warn(
                f"field {chain.name!r} looks like a mask, but its values will be blended. If it is "
                f"one, write Mask({chain.name!r}) in the transform's key; if not, give "
                f"interpolation={{{chain.name!r}: {chosen!r}}}"
            )
        return chosen


def _entry(argument: Any, chain: Chain, name: str, default: Any) -> Any:
    """That of the field, else that of the class `Mask` if it is one, else that of the others."""
    if not isinstance(argument, Mapping):
        return argument
    entries = _by_name(argument)
    if unknown := [key for key in entries if key not in (*chain.field_names, Mask, _OTHERS)]:
        raise ConfigError(f"{name} names {unknown[0]!r}; the fields are {chain.field_names}")
    keys = (chain.name, Mask, _OTHERS) if is_mask(chain) else (chain.name, _OTHERS)
    return next((entries[key] for key in keys if key in entries), default)


def _by_name(argument: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key.field if isinstance(key, Mask) else key: x for key, x in argument.items()}


def is_mask(chain: Chain) -> bool:
    kind = chain.field.dtype.kind
    return chain.is_mask or kind == "b" or bool(kind in "iu" and _MASK_NAME.search(chain.name))


def warn_if_mask_changes(chain: Chain, label: str) -> None:
    """For a transform of values, which skips only the fields that their key calls masks."""
    is_shared = len(chain.shared_shapes) > 1
    if is_shared and (is_mask(chain) or _has_fewer_channels(chain)):
        warn(
            f"field {chain.name!r} looks like a mask, but {label} will change its values. If it is "
            f"one, write Mask({chain.name!r}) in the transform's key"
        )


def _looks_like_mask(chain: Chain) -> bool:
    """By its name or its shape."""
    if chain.field.dtype.kind not in "iu":
        return bool(_MASK_NAME.search(chain.name))
    if chain.field.shape[-3:-2] == _COLOUR:
        return False
    return _has_fewer_channels(chain) or bool(_LIKELY_MASK_NAME.search(chain.name))


def _has_fewer_channels(chain: Chain) -> bool:
    """Whether it has integers of one channel, and shares its key with an image of more."""
    leading, shared = chain.field.shape[:-2], [x[:-2] for x in chain.shared_shapes]
    if chain.field.dtype.kind not in "iu" or leading[-1:] == _COLOUR:
        return False
    images = [*shared[:1], *(x for x in shared if x[-1:] == _COLOUR)]
    lacks_axis = any(len(x) > len(leading) for x in images)
    return lacks_axis or (1 in leading and any(math.prod(x) > math.prod(leading) for x in images))


def _parse_interpolation(interpolation: Any, allowed: Sequence[str]) -> str:
    name = getattr(interpolation, "value", interpolation)  # torchvision's InterpolationMode.
    name = _PILLOW_INTERPOLATIONS.get(name) if isinstance(name, int) else name
    if not isinstance(name, str) or name not in (*allowed, "nearest-exact"):
        raise ConfigError(f"interpolation must be one of {tuple(allowed)}, not {interpolation!r}")
    return name.removesuffix("-exact")
