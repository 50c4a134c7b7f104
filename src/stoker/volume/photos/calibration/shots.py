"""A photograph's entry in a camera file, and the files that it stands for."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stoker.errors import DataError
from stoker.volume.photos.cameras import Camera

_SUFFIXES = (".png", ".jpg", ".jpeg", ".PNG", ".JPG", ".JPEG", ".tif", ".tiff", ".bmp", ".webp")


@dataclass(frozen=True)
class Shot:
    """One photograph's entry. `camera` takes the `size`, or without one the photograph's."""

    name: str
    folders: Sequence[Path]
    camera: Callable[[int, int], Camera]
    size: tuple[int, int] | None = None
    lens: Mapping[str, float] = field(default_factory=dict)
    mask: Path | None = None

    def camera_for(self, photo: Path, width: int, height: int) -> Camera:
        """The photograph may differ from `size` by one factor, and by rounding to whole pixels."""
        columns, rows = self.size or (width, height)
        if abs(width * rows - height * columns) > max(width + height, columns + rows) / 2:
            raise DataError(
                f"{photo} has {width}x{height} pixels, but its camera was calibrated for "
                f"{columns}x{rows}"
            )
        return self.camera(columns, rows).resized(width, height)


def find_photo(shot: Shot, images: str | os.PathLike[str] | None) -> Path:
    folders = shot.folders if images is None else [Path(images)]
    # NeRF leaves the extension out.
    names = [name + suffix for name in _spellings(shot, images) for suffix in ("", *_SUFFIXES)]
    if path := _first_file(folders, names):
        return path
    raise DataError(
        f"the photograph {shot.name} is not in {' or '.join(map(str, folders))}; "
        "name its folder with the images option"
    )


def find_mask(shot: Shot, masks: str | os.PathLike[str] | None) -> Path | None:
    """For a.jpg, that is a.jpg.png as COLMAP has it, or else a.png or the like."""
    if masks is None:
        if shot.mask and not shot.mask.is_file():
            raise DataError(f"the mask {shot.mask} of the photograph {shot.name} does not exist")
        return shot.mask
    stems = [x for name in _spellings(shot, masks) for x in (name, str(Path(name).with_suffix("")))]
    if path := _first_file([Path(masks)], [stem + end for stem in stems for end in _SUFFIXES]):
        return path
    raise DataError(f"the photograph {shot.name} has no mask in {masks}, such as {stems[1]}.png")


def _spellings(shot: Shot, folder: str | os.PathLike[str] | None) -> list[str]:
    """In a folder that the user names, the entry's own first folder may be left out."""
    name = shot.name.replace("\\", "/")
    return [name] if folder is None or "/" not in name else [name, name.split("/", 1)[1]]


def _first_file(folders: Sequence[Path], names: Sequence[str]) -> Path | None:
    paths = (folder / name for name in names for folder in folders)
    return next(filter(os.path.isfile, paths), None)
