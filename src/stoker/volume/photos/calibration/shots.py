"""A photograph's entry in a camera file, and the files that it stands for."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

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

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name.replace("\\", "/"))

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
    names = [shot.path] if images is None else [*_tails(shot.path), shot.path]
    # NeRF leaves the extension out.
    ends = [""] if shot.path.suffix.lower() in _SUFFIXES else ["", *_SUFFIXES]
    paths = (folder / f"{name}{end}" for name in names for end in ends for folder in folders)
    if found := next(filter(os.path.isfile, paths), None):
        return found
    raise DataError(
        f"the photograph {shot.name} is not in {' or '.join(map(str, folders))}; "
        "name its folder with the images option"
    )


def find_mask(shot: Shot, photo: Path, masks: str | os.PathLike[str] | None) -> Path | None:
    """For a.jpg, that is a.jpg.png as COLMAP has it, or else a.png or the like."""
    if masks is None:
        if shot.mask and not shot.mask.is_file():
            raise DataError(f"the mask {shot.mask} of the photograph {shot.name} does not exist")
        return shot.mask
    stems = [stem for name in _tails(shot.path) for stem in (name, name.with_suffix(""))]
    paths = (Path(masks, f"{stem}{end}") for stem in stems for end in _SUFFIXES)
    for path in filter(os.path.isfile, paths):
        if not path.samefile(photo):
            return path
    raise DataError(f"the photograph {shot.name} has no mask in {masks}, such as {photo.name}.png")


def require_one_each(shots: Sequence[Shot], files: Iterable[Path | None]) -> None:
    """Names that differ only in their folders or extensions must not lead to the same file."""
    owners: dict[Path, Shot] = {}
    for shot, file in zip(shots, files, strict=True):
        if file and (owner := owners.setdefault(file, shot)).path != shot.path:
            raise DataError(
                f"{file} could belong to {owner.name} or to {shot.name}; "
                "give each a file under its full name"
            )


def _tails(path: PurePosixPath) -> list[PurePosixPath]:
    """In a folder that the user names, an entry's own folders may be left out."""
    tails = (PurePosixPath(*path.parts[first:]) for first in range(len(path.parts)))
    return [tail for tail in tails if not tail.is_absolute() and ".." not in tail.parts]
