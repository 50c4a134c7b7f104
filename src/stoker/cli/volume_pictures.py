"""The picture files of `stoker volume`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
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
    try:
        if path.suffix.lower() not in _FLOAT_SUFFIXES:
            _write_shades(path, frames, *(_positive_range(frames) if stretch else (0.0, 1.0)))
        else:
            kind = "rgb" if frames[0].ndim == 3 else "minisblack"
            tifffile.imwrite(
                path, frames[0] if len(frames) == 1 else np.array(frames), photometric=kind
            )
    except OSError as cause:
        raise DataError(f"cannot write {path}: {cause}") from cause


def _write_shades(path: Path, frames: Sequence[Array], low: float, high: float) -> None:
    shades = (((frame - low) / (high - low)).clip(0, 1) for frame in frames)
    first, *others = (Image.fromarray(np.rint(255 * shade).astype(np.uint8)) for shade in shades)
    options = {"duration": _MILLISECONDS_PER_FRAME, "loop": 0} if others else {}
    first.save(path, None, save_all=bool(others), append_images=others, **options)


def _positive_range(frames: Sequence[Array]) -> tuple[float, float]:
    high = max(float(frame.max()) for frame in frames)
    low = min(float(frame.min(where=frame > 0, initial=high)) for frame in frames)
    return (low, high) if low < high else (0.0, high or 1.0)
