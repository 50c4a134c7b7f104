"""Reads the arguments of torchvision's transforms back from their attributes."""

import inspect
from collections.abc import Mapping
from enum import Enum
from typing import Any

from stoker.transforms.bridges.stand_ins import ConvertImageDtype, ToDtype
from stoker.transforms.targets.kinds import Mask

# The names of the types that a dict by type may give for an image.
_IMAGE_TYPES = ("Image", "Tensor", "Video", "others")


def arguments_of(transform: Any, *, on_pillow: bool) -> dict[str, Any]:
    """Those that a transform was made with, from the forms in which it has kept them."""
    kind = type(transform)
    arguments = {
        name: plain(getattr(transform, "options" if name == "sampler_options" else name))
        for name in inspect.signature(kind).parameters
        if name != "labels_getter"
    }
    if (fill := arguments.pop("fill", None)) is not None:
        arguments["fill"] = fill_of(fill)
    if "antialias" in arguments:
        arguments["antialias"] = on_pillow or bool(arguments["antialias"])  # Pillow always does.
    if kind.__name__ == "RandomErasing" and arguments["value"] is None:
        arguments["value"] = "random"
    if kind.__name__ == "RandomCrop" and ".v2." in kind.__module__ and arguments["padding"]:
        left, right, top, bottom = arguments["padding"]
        arguments["padding"] = left, top, right, bottom
    return arguments


def plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def _for_image_and_mask(argument: Any) -> tuple[Any, Any]:
    """From one value for both, or from a dict by type."""
    if not isinstance(argument, Mapping):
        return argument, argument
    named = {getattr(key, "__name__", key): value for key, value in argument.items()}
    image = next((named[name] for name in _IMAGE_TYPES if name in named), None)
    return image, named.get("Mask", named.get("others"))


def fill_of(fill: Any) -> Any:
    image, mask = (plain(x) or 0 for x in _for_image_and_mask(fill))
    return image if image == mask else {Mask: mask, "others": image}


def to_dtype(dtype: Any, scale: bool) -> list[Any]:
    by_kind = _for_image_and_mask(dtype) if isinstance(dtype, Mapping) else (dtype, None)
    image, mask = (x and str(x).removeprefix("torch.") for x in by_kind)
    if scale and image and "float" in image and not mask:
        return [ConvertImageDtype(image)]
    return [ToDtype(image, scale=scale, mask=mask)]
