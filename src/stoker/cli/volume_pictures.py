"""The picture files of `stoker volume`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from stoker.errors import ConfigError, DataError
from stoker.fields import Array

_FLOAT_SUFFIXES = (".tif", ".tiff")
_SUFFIXES = (".png", ".gif", ".webp", *_FLOAT_SUFFIXES)
_MILLISECONDS_PER_FRAME = 80


def require_picture_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise ConfigError(f"the name of {path} must end in one of {', '.join(_SUFFIXES)}")


def write_picture(path: Path, frames: Sequence[Array], *, stretch: bool = False) -> None:
    """A TIFF gets the values. Other files show 0 to 1, or with `stretch` the positive range."""
    options = {}
    if path.suffix.lower() not in _FLOAT_SUFFIXES:
        low, high = _positive_range(frames) if stretch else (0.0, 1.0)
        shades = (((frame - low) / (high - low)).clip(0, 1) for frame in frames)
        frames = [np.rint(255 * shade).astype(np.uint8) for shade in shades]
        if len(frames) > 1:
            options = {"duration": _MILLISECONDS_PER_FRAME, "loop": 0}
    first, *others = map(Image.fromarray, frames)
    try:
        first.save(path, None, save_all=bool(others), append_images=others, **options)
    except OSError as cause:
        raise DataError(f"cannot write {path}: {cause}") from cause


def _positive_range(frames: Sequence[Array]) -> tuple[float, float]:
    high = max(float(frame.max()) for frame in frames)
    low = min(float(frame.min(where=frame > 0, initial=high)) for frame in frames)
    return (low, high) if low < high else (0.0, high or 1.0)
