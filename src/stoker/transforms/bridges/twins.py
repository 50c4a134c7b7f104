"""Translates torchvision's transforms into Stoker's, without importing torchvision.

A transform's twin is the class of `stoker.transforms` with its name, given the arguments that the
transform has kept as attributes. The tables here hold the exceptions.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import stoker.transforms as T  # It imports this file, so its names are looked up in each call.
from stoker.errors import ConfigError
from stoker.transforms.batch.stage import BatchTransform
from stoker.transforms.bridges.arguments import arguments_of, plain, to_dtype
from stoker.transforms.bridges.relatives import SCRIPT_TWINS, TIMM_TWINS, segmentation_twins
from stoker.transforms.bridges.stand_ins import RGB, ToDtype, ToTensor
from stoker.transforms.compiler.described import brief
from stoker.transforms.compiler.foreign import REFERENCE_PRESETS, held_by
from stoker.transforms.compiler.transform import Transform

# timm's other names for torchvision's.
_FROM_TIMM = {"MaybeToTensor": "ToTensor", "MaybePILToTensor": "PILToTensor"}
_FROM_PILLOW = ("ToTensor", "PILToTensor", "ToImage")
# What does the work of some that have no twin, and better than PerSample.
_INSTEAD = {
    "ConvertBoundingBoxFormat": "BoundingBoxes takes any format, and MapBatch can convert it",
    "timm.AutoAugment": "Stoker's is torchvision's, which differs a little",
    "timm.RandAugment": "Stoker's is torchvision's, which differs a little",
}


def from_torchvision(transform: Any) -> list[Any]:
    """The list of Stoker's transforms that does what torchvision's do, of v1 or v2.

    Args:
        transform: One transform, a `Compose`, a list, or a pretrained model's
            `weights.transforms()`. Stoker's own transforms, such as a `PerSample`, pass as they
            are.

    Raises:
        ConfigError: If a transform has no twin in Stoker.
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
        instead = f" ({_INSTEAD[name]})" if name in _INSTEAD else ""
        raise _refusal(transform, f"has no twin in Stoker{instead}")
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
        return _FROM_TIMM.get(name, f"timm.{name}")
    is_known = package == "torchvision" or (package, name) == ("torch", "Sequential")
    return name if is_known or name in (*REFERENCE_PRESETS, *SCRIPT_TWINS) else ""


def _refusal(transform: Any, cause: str) -> ConfigError:
    if inspect.isclass(transform):
        return ConfigError(f"{transform.__name__} is a class; write {transform.__name__}(...)")
    if not callable(transform):
        return ConfigError(f"from_torchvision needs a transform, not {brief(transform)}")
    name = _name(type(transform)) or getattr(transform, "__name__", type(transform).__name__)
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
    ours, arguments = (
        inspect.signature(twin).parameters,
        arguments_of(transform, on_pillow=on_pillow),
    )
    if unknown := [name for name in arguments if name not in ours]:
        raise ConfigError(f"Stoker's takes no {unknown[0]}")
    # Defaults are left out, so that the repr is short.
    return twin(**{x: y for x, y in arguments.items() if y != plain(ours[x].default)})


def _preset(preset: Any) -> list[Any]:
    """A classifier's, or a segmenter's, which does not crop and may not resize."""
    sizing: list[Any] = []
    if preset.resize_size:
        sizing.append(T.Resize(preset.resize_size[0], plain(preset.interpolation)))
    if hasattr(preset, "crop_size"):
        sizing.append(T.CenterCrop(preset.crop_size[0]))
    return [*sizing, T.ToFloat(), T.Normalize(preset.mean, preset.std)]


def _sanitizing(transform: Any) -> list[Any]:
    if max(transform.min_size, getattr(transform, "min_area", 1)) > 1:
        raise ConfigError("Stoker drops a box only when nothing is left of it")
    return []


_OTHERWISE: dict[str, Callable[[Any], list[Any]]] = {
    "ClampBoundingBoxes": lambda _: [],
    "ConvertImageDtype": lambda x: to_dtype(x.dtype, scale=True),
    "Identity": lambda _: [],
    "ImageClassification": _preset,
    "ObjectDetection": lambda _: [T.ToFloat()],
    "PILToTensor": lambda _: [],
    "RGB": lambda _: [RGB()],
    "SanitizeBoundingBoxes": _sanitizing,
    "SemanticSegmentation": _preset,
    "ToDtype": lambda x: to_dtype(x.dtype, x.scale),
    "ToImage": lambda _: [],
    "ToPILImage": lambda _: [ToDtype("uint8", scale=True)],
    "ToPureTensor": lambda _: [],
    "ToTensor": lambda _: [ToTensor()],
    **SCRIPT_TWINS,
    **TIMM_TWINS,
}


def _of_segmentation_script(own: Any) -> list[Any]:
    return segmentation_twins(own) or _twins(own, on_pillow=True)
