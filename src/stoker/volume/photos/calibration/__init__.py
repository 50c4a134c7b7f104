"""Camera files: finding one, and the reader for each format."""

from pathlib import Path

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.volume.photos.calibration import colmap, middlebury, nerf
from stoker.volume.photos.calibration.shots import Shot

__all__ = ["read_points", "read_shots"]


def read_shots(path: Path) -> list[Shot]:
    source = _find_source(path)
    if source.is_dir():
        shots = colmap.read_shots(source)
    else:
        shots = (nerf if source.suffix.lower() == ".json" else middlebury).read_shots(source)
    if not shots:
        raise DataError(f"{source} lists no photographs")
    return shots


def read_points(path: Path) -> Array:
    """The points of a COLMAP model, if `path` is one and has any."""
    source = _find_source(path)
    return colmap.read_points(source) if source.is_dir() else np.empty((0, 3))


def _find_source(path: Path) -> Path:
    """A Middlebury file, a transforms.json, or the folder of a COLMAP model."""
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if path.is_file():
        if path.stem not in colmap.FILES or not colmap.suffix_in(path.parent):
            return path
        path = path.parent
    models = [path, path / "sparse", path / "sparse" / "0", path / "0"]
    lists = sorted(path.glob("*_par.txt"))
    # Text comes first, since it may have been converted from the binary model and then edited.
    sources = [
        *(model for model in models if colmap.suffix_in(model) == ".txt"),
        *(lists if len(lists) == 1 else ()),
        *(model for model in models if colmap.suffix_in(model) == ".bin"),
        *filter(Path.is_file, (path / "transforms.json", path / "transforms_train.json")),
    ]
    if not sources:
        raise DataError(
            f"{path} must hold a COLMAP model with its images.bin or images.txt, a "
            f"transforms.json, or one *_par.txt file, of which it has {len(lists)}"
        )
    return sources[0]
