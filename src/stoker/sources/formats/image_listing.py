"""Finds the image files in a folder, in torchvision's order."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from stoker.errors import DataError, warn
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import Location
from stoker.sources.formats.progress import Progress

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
UNSUPPORTED = (".gif", ".ppm", ".pgm", ".avif", ".heic", ".heif", ".jp2", ".jxl", ".exr", ".dcm")
# Hidden entries, and what archivers and file servers leave behind.
CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir")
SIGNATURE_BYTES = 12

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*")
_ENTRIES_PER_REPORT = 4096
_FOLDERS_AT_ONCE, _MOST_ROUND_TRIPS = 8, 32


class Listing(NamedTuple):
    """The images of a folder: their paths in it, class after class. A flat one has no classes."""

    names: list[str]
    classes: list[str]
    counts: list[int]

    @classmethod
    def of(
        cls,
        root: Location,
        loose: list[str],
        by_class: Mapping[str, list[str]],
        skipped: Sequence[str],
    ) -> "Listing":
        """From the images beside and in the class folders. It warns of what is left out."""
        names = [name for found in by_class.values() for name in found]
        if skipped:
            warn(f"{len(skipped)} files such as {root / skipped[0]} are left out for their format")
        if not names and not loose:
            raise DataError(f"{root} holds no JPEG, PNG, WebP, BMP or TIFF files")
        if not names:
            return cls(loose, [], [])
        if loose:
            example = root / loose[0]
            warn(f"{len(loose)} images such as {example} are in no class folder, and left out")
        if empty := [name for name, found in by_class.items() if not found]:
            warn(f"the class folders {empty} of {root} hold no images; they keep their labels")
        return cls(names, list(by_class), [len(found) for found in by_class.values()])


def list_images(root: Path) -> Listing:
    try:
        with Progress(f"Listing {root}") as progress:
            walk = _Walk(root, progress)
            loose, folders = walk.scan("")
            by_class = {name: walk.tree(name) for name in sorted(folders)}
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}") from error
    return Listing.of(root, loose, by_class, walk.unsupported)


def holds_images(root: Location) -> bool:
    """Whether there is an image anywhere below `root`. It stops at the first."""
    names = _some_remote_names(root) if isinstance(root, Url) else _local_names(root)
    return any(name.lower().endswith(SUFFIXES) for name in names)


def _local_names(root: Path) -> Iterator[str]:
    for _, folders, names in os.walk(root, followlinks=True):
        yield from names
        # The chunks of a Zarr array may fill millions of folders.
        if ".zarray" in names:
            folders[:] = [x for x in folders if not x.isdecimal()]
        elif folders == ["c"] and "zarr.json" in names:
            folders.clear()


def _some_remote_names(root: Url) -> Iterator[str]:
    """Depth first, and not without end, since a prefix may hold a whole bucket."""
    waiting = [root]
    for _ in range(_MOST_ROUND_TRIPS):
        listings = in_parallel(Url.iterdir, waiting[:_FOLDERS_AT_ONCE])
        found = [x for listing in listings for x in listing if not x.name.startswith(CLUTTER)]
        yield from (x.name for x in found if x.is_file())
        waiting[:_FOLDERS_AT_ONCE] = [x for x in found if not x.is_file()]


def starts_like_an_image(start: bytes) -> bool:
    """By a file's first `SIGNATURE_BYTES`."""
    is_bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    return start.startswith(_SIGNATURES) or start[8:] == b"WEBP" or is_bitmap


class _Walk:
    """One walk through a local folder."""

    def __init__(self, root: Path, progress: Progress) -> None:
        self.unsupported: list[str] = []
        self._root, self._progress = root, progress

    def tree(self, folder: str) -> list[str]:
        return [name for _, names in sorted(self._folders(folder, ())) for name in names]

    def scan(self, prefix: str) -> tuple[list[str], list[str]]:
        """The sorted images and the folders that lie directly in `prefix`."""
        images, folders, progress = [], [], self._progress
        with os.scandir(self._root / prefix) as entries:
            for entry in entries:
                progress.entries += 1
                if not progress.entries % _ENTRIES_PER_REPORT:
                    progress.report()
                name = entry.name
                if name.startswith(CLUTTER):
                    continue
                if entry.is_dir():
                    folders.append(prefix + name)
                elif name.lower().endswith(SUFFIXES):
                    # A broken link is kept, so that reading it names it.
                    if entry.is_file() or not Path(entry).exists():
                        images.append(prefix + name)
                elif name.lower().endswith(UNSUPPORTED):
                    self.unsupported.append(prefix + name)
                elif "." not in name and entry.is_file() and _is_image(Path(entry)):
                    images.append(prefix + name)
        return sorted(images), folders

    def _folders(self, folder: str, parents: tuple[Path, ...]) -> Iterator[tuple[str, list[str]]]:
        place = (self._root / folder).resolve()
        if place in parents or place == self._root.resolve():  # A link that leads in a circle.
            return
        images, children = self.scan(folder + os.sep)
        yield folder, images
        for child in children:
            yield from self._folders(child, (*parents, place))


def _is_image(path: Path) -> bool:
    with path.open("rb") as stream:
        return starts_like_an_image(stream.read(SIGNATURE_BYTES))
