"""Hands a sample to a function as the type that it wants, and takes its result back."""

import sys
from typing import Any

import numpy as np
from PIL import Image

from stoker.errors import ConfigError
from stoker.fields import Field

SAMPLE_TYPES = ("numpy", "torch", "pil")


def require_convertible(sample: Any, as_type: str) -> None:
    if as_type == "numpy":
        return
    if not isinstance(sample, np.ndarray) or sample.dtype.kind not in "biufc":
        raise ConfigError(
            f"as_type={as_type!r} needs numbers; for the bytes of images, put Decode() before it"
        )
    is_picture = sample.ndim == 2 or (sample.ndim == 3 and len(sample) in (1, 3, 4))
    if as_type == "pil" and not (is_picture and sample.dtype == np.uint8):
        raise ConfigError(
            'as_type="pil" needs uint8 of (height, width), or with 1, 3 or 4 channels before '
            f"those, not {Field(sample.shape, sample.dtype)}"
        )


def converted(sample: Any, as_type: str, *, is_mask: bool) -> Any:
    """A mask gets a type that torchvision's v2 or Pillow knows not to blend."""
    if as_type == "pil":
        planes = sample.reshape(-1, *sample.shape[-2:])
        image = Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
        return image.convert("P") if is_mask and image.mode == "L" else image
    if as_type == "torch":
        tensor = sys.modules["torch"].from_numpy(np.require(sample, requirements=["C", "W"]))
        kinds = sys.modules.get("torchvision.tv_tensors")
        return kinds.Mask(tensor) if is_mask and kinds else tensor
    return sample


def as_array(result: Any, sample: Any) -> Any:
    """Numbers as an array, with a Pillow image's channels first. Anything else stays as it is."""
    if isinstance(result, Image.Image):
        values = np.asarray(result)
        if values.ndim == 3:
            return values.transpose(2, 0, 1)
        return values if isinstance(sample, np.ndarray) and sample.ndim == 2 else values[None]
    values = np.asarray(result)
    return result if values.dtype.kind in "OSU" else values
