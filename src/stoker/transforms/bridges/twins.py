"""Translates torchvision's transforms into Stoker's, without importing torchvision.

A transform's twin is the class of `stoker.transforms` with its name, given the arguments that the
transform has kept as attributes. The tables here hold the exceptions.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import stoker.transforms as T  # It imports this file, so its names are looked up in each call.
from stoker.errors import ConfigError
from stoker.transforms.batch.stage import BatchTransform
from stoker.transforms.bridges.stand_ins import PadIfSmaller, ToDtype
from stoker.transforms.compiler.described import brief
from stoker.transforms.compiler.foreign import REFERENCE_PRESETS, held_by
from stoker.transforms.compiler.transform import Transform

# timm's pipelines are torchvision's, but for these.
_FROM_TIMM = {"MaybeToTensor": "ToTensor", "MaybePILToTensor": "PILToTensor"}
_FROM_PILLOW = ("ToTensor", "PILToTensor", "ToImage")
# The names of the types that a dict by type may give for an image.
_IMAGE_TYPES = ("Image", "Tensor", "Video", "others")
# The label that the reference segmentation pipeline gives to padding.
_IGNORED_CLASS = 255


def from_torchvision(transform: Any) -> list[Any]:
    """The list of Stoker's transforms that does what one of torchvision's does, of v1 or v2.

    It may be a `Compose`, a list, or a pretrained model's `weights.transforms()`. One without a
    twin is a `ConfigError`. Stoker's own transforms, such as a `PerSample`, pass as they are.
    """
    return _twins(transform, on_pillow=False)


def _twins(transform: Any, *, on_pillow: bool) -> list[Any]:
    if isinstance(transform, Transform | BatchTransform):
        return [transform]
    if isinstance(transform, functools.partial) and _name(transform.func) in _OTHERWISE:
        transform = transform()  # It is `weights.transforms`, not yet called.
    if isinstance(transform, list | tuple):
        return _in_order(list(transform), on_pillow=on_pillow)
    name = _name(type(transform))
    if name in ("Compose", "Sequential", *REFERENCE_PRESETS):
        held = held_by(transform)
        if name.startswith("Segmentation") and not _name(type(held[0])):
            return [x for own in held[0].transforms for x in _of_segmentation_script(own)]
        return _in_order(held, on_pillow=on_pillow)
    if name in ("RandomApply", "RandomChoice"):
        inner = [_twins(x, on_pillow=on_pillow) for x in held_by(transform)]
        if name == "RandomApply":
            return [T.RandomApply([x for twins in inner for x in twins], transform.p)]
        return [T.RandomChoice([x[0] if len(x) == 1 else x for x in inner], transform.p)]
    if name not in (*_OTHERWISE, *T.__all__):
        raise _refusal(transform, "has no twin in Stoker")
    try:
        if name in _OTHERWISE:
            return _OTHERWISE[name](transform)
        return [_namesake(transform, getattr(T, name), on_pillow=on_pillow)]
    except ConfigError as error:
        raise _refusal(transform, f"has no twin with these arguments: {error}") from None


def _name(kind: Any) -> str:
    """That of a class that is known, or else "". A subclass may do anything, so it is not."""
    name, package = getattr(kind, "__name__", ""), str(kind.__module__).partition(".")[0]
    if package == "timm":
        return _FROM_TIMM.get(name, "")
    is_known = package == "torchvision" or (package, name) == ("torch", "Sequential")
    return name if is_known or name in (*REFERENCE_PRESETS, "PadIfSmaller") else ""


def _refusal(transform: Any, cause: str) -> ConfigError:
    if inspect.isclass(transform):
        return ConfigError(f"{transform.__name__} is a class; write {transform.__name__}(...)")
    if not callable(transform):
        return ConfigError(f"from_torchvision needs a transform, not {brief(transform)}")
    name = getattr(transform, "__name__", type(transform).__name__)
    return ConfigError(
        f'{name} {cause}. Run it in PerSample(..., as_type="torch") or "pil", as in '
        "from_torchvision([first, PerSample(...), last])"
    )


def _in_order(transforms: list[Any], *, on_pillow: bool) -> list[Any]:
    """What comes before a conversion to tensors was written for Pillow's images."""
    twins: list[Any] = []
    for transform in reversed(transforms):
        name = _name(type(transform))
        on_pillow = name in _FROM_PILLOW or (on_pillow and name != "ToPILImage")
        twins[:0] = _twins(transform, on_pillow=on_pillow)
    return twins


def _namesake(transform: Any, twin: Any, *, on_pillow: bool) -> Any:
    ours, arguments = inspect.signature(twin).parameters, _arguments(transform, on_pillow=on_pillow)
    if unknown := [name for name in arguments if name not in ours]:
        raise ConfigError(f"Stoker's takes no {unknown[0]}")
    # Defaults are left out, so that the repr is short.
    return twin(**{x: y for x, y in arguments.items() if y != _plain(ours[x].default)})


def _arguments(transform: Any, *, on_pillow: bool) -> dict[str, Any]:
    """Those that it was made with, from the forms in which it has kept them."""
    kind = type(transform)
    arguments = {
        name: _plain(getattr(transform, "options" if name == "sampler_options" else name))
        for name in inspect.signature(kind).parameters
        if name != "labels_getter"
    }
    if (fill := arguments.pop("fill", None)) is not None:
        arguments["fill"] = _fill(fill)
    if "antialias" in arguments:
        arguments["antialias"] = on_pillow or bool(arguments["antialias"])  # Pillow always does.
    if kind.__name__ == "RandomErasing" and arguments["value"] is None:
        arguments["value"] = "random"
    if kind.__name__ == "RandomCrop" and ".v2." in kind.__module__ and arguments["padding"]:
        left, right, top, bottom = arguments["padding"]
        arguments["padding"] = left, top, right, bottom
    return arguments


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _for_image_and_mask(argument: Any) -> tuple[Any, Any]:
    """From one value for both, or from a dict by type."""
    if not isinstance(argument, Mapping):
        return argument, argument
    named = {getattr(key, "__name__", key): value for key, value in argument.items()}
    image = next((named[name] for name in _IMAGE_TYPES if name in named), None)
    return image, named.get("Mask", named.get("others"))


def _fill(fill: Any) -> Any:
    image, mask = (_plain(x) or 0 for x in _for_image_and_mask(fill))
    return image if image == mask else {T.Mask: mask, "others": image}


def _to_dtype(dtype: Any, scale: bool) -> list[Any]:
    by_kind = _for_image_and_mask(dtype) if isinstance(dtype, Mapping) else (dtype, None)
    image, mask = (x and str(x).removeprefix("torch.") for x in by_kind)
    if scale and image and "float" in image and not mask:
        return [T.ToFloat() if image == "float32" else T.ToFloat(image)]
    return [ToDtype(image, scale=scale, mask=mask)]


def _preset(preset: Any) -> list[Any]:
    """A classifier's, or a segmenter's, which does not crop and may not resize."""
    sizing: list[Any] = []
    if preset.resize_size:
        sizing.append(T.Resize(preset.resize_size[0], _plain(preset.interpolation)))
    if hasattr(preset, "crop_size"):
        sizing.append(T.CenterCrop(preset.crop_size[0]))
    return [*sizing, T.ToFloat(), T.Normalize(preset.mean, preset.std)]


def _sanitizing(transform: Any) -> list[Any]:
    if max(transform.min_size, getattr(transform, "min_area", 1)) > 1:
        raise ConfigError("Stoker drops a box only when nothing is left of it")
    return []


_OTHERWISE: dict[str, Callable[[Any], list[Any]]] = {
    "ClampBoundingBoxes": lambda _: [],
    "ConvertImageDtype": lambda x: _to_dtype(x.dtype, scale=True),
    "Identity": lambda _: [],
    "ImageClassification": _preset,
    "ObjectDetection": lambda _: [T.ToFloat()],
    "PadIfSmaller": lambda x: [PadIfSmaller(x.size, _fill(x.fill))],
    "PILToTensor": lambda _: [],
    "SanitizeBoundingBoxes": _sanitizing,
    "SemanticSegmentation": _preset,
    "ToDtype": lambda x: _to_dtype(x.dtype, x.scale),
    "ToImage": lambda _: [],
    "ToPILImage": lambda _: [ToDtype("uint8", scale=True)],
    "ToPureTensor": lambda _: [],
    "ToTensor": lambda _: [T.ToFloat()],
}


def _of_segmentation_script(own: Any) -> list[Any]:
    """Without v2, the reference script has classes of its own, which take an image and a mask."""
    match type(own).__name__:
        case "RandomResize":
            return [T.RandomResize(own.min_size, own.max_size + 1)]
        case "RandomHorizontalFlip":
            return [T.RandomHorizontalFlip(own.flip_prob)]
        case "RandomCrop":
            fill = {T.Mask: _IGNORED_CLASS, "others": 0}
            return [PadIfSmaller(own.size, fill), T.RandomCrop(own.size)]
        case "PILToTensor":
            return [ToDtype(None, mask="int64")]
        case "ToDtype" | "ConvertImageDtype":
            return _to_dtype(own.dtype, getattr(own, "scale", True))
        case "Normalize":
            return [T.Normalize(own.mean, own.std)]
    raise _refusal(own, "has no twin in Stoker")
