"""The twins of the classes that timm and torchvision's reference scripts put in their pipelines."""

import math
from collections.abc import Callable
from typing import Any

from stoker.errors import ConfigError
from stoker.transforms.bridges.arguments import fill_of, plain, to_dtype
from stoker.transforms.bridges.stand_ins import PadIfSmaller, ToDtype, ToTensor
from stoker.transforms.ops.erasing import RandomErasing
from stoker.transforms.ops.geometry import CenterCrop, RandomCrop, RandomHorizontalFlip
from stoker.transforms.ops.mixing import CutMix, MixUp
from stoker.transforms.ops.random_apply import RandomApply
from stoker.transforms.ops.random_choice import RandomChoice
from stoker.transforms.ops.random_sizes import RandomResize
from stoker.transforms.ops.sizing import RandomResizedCrop
from stoker.transforms.ops.values import Normalize
from stoker.transforms.targets.kinds import Mask

# The reference segmentation pipeline gives padding the label that its loss ignores.
_IGNORED = {Mask: 255, "others": 0}


def _timms_crop(crop: Any) -> list[Any]:
    """Its interpolation is a tuple if each sample draws one."""
    names = plain(crop.interpolation)
    if isinstance(names, str):
        return [RandomResizedCrop(crop.size, crop.scale, crop.ratio, names)]
    return [RandomChoice([RandomResizedCrop(crop.size, crop.scale, crop.ratio, x) for x in names])]


def _timms_erasing(erasing: Any) -> list[Any]:
    if erasing.rand_color or erasing.max_count != 1 or erasing.num_splits > 1:
        raise ConfigError('Stoker erases one box of each image, in the mode "const" or "pixel"')
    scale, ratio = (erasing.min_area, erasing.max_area), [*map(math.exp, erasing.log_aspect_ratio)]
    return [RandomErasing(erasing.probability, scale, ratio, "random" if erasing.per_pixel else 0)]


def _scripts_mixing(twin: type[MixUp | CutMix], own: Any) -> list[Any]:
    return [RandomApply([twin(alpha=own.alpha, num_classes=own.num_classes)], own.p)]


TIMM_TWINS: dict[str, Callable[[Any], list[Any]]] = {
    "timm.RandomErasing": _timms_erasing,
    "timm.RandomResizedCropAndInterpolation": _timms_crop,
}
# These are known by their names alone, since a script belongs to no package.
SCRIPT_TWINS: dict[str, Callable[[Any], list[Any]]] = {
    "PadIfSmaller": lambda x: [PadIfSmaller(x.size, fill_of(x.fill))],
    "RandomCutMix": lambda x: _scripts_mixing(CutMix, x),
    "RandomMixUp": lambda x: _scripts_mixing(MixUp, x),
}


def segmentation_twins(own: Any) -> list[Any] | None:
    """Without v2, the segmentation script has classes of its own, which take an image and a mask.

    Projects copy and change those, so one with other attributes than the script's gives None.
    """
    match type(own).__name__, *sorted(getattr(own, "__dict__", ())):
        case "RandomResize", "max_size", "min_size":
            return [RandomResize(own.min_size, own.max_size + 1)]
        case "RandomHorizontalFlip", "flip_prob":
            return [RandomHorizontalFlip(own.flip_prob)]
        case "RandomCrop", "size":
            return [PadIfSmaller(own.size, _IGNORED), RandomCrop(own.size)]
        case "CenterCrop", "size":
            return [CenterCrop(own.size)]
        case ("PILToTensor",):
            return [ToDtype(None, mask="int64")]
        case ("ToTensor",):
            return [ToDtype(None, mask="int64"), ToTensor()]
        case ("ToDtype", "dtype", "scale") | ("ConvertImageDtype", "dtype"):
            return to_dtype(own.dtype, getattr(own, "scale", True))
        case "Normalize", "mean", "std":
            return [Normalize(own.mean, own.std)]
    return None
