"""Finds the image files in a folder, in torchvision's order."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.text import Text

from stoker.errors import DataError, warn

_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
_UNSUPPORTED = (".gif", ".ppm", ".pgm", ".avif", ".heic", ".heif", ".jp2", ".jxl", ".exr", ".dcm")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*")
# Hidden entries, and what archivers and file servers leave behind.
_CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir")
_QUIET_SECONDS = 1.0
_ENTRIES_PER_REPORT = 4096


class Listing(NamedTuple):
    """The images of a folder: their paths in it, class after class. A flat one has no classes."""

    names: list[str]
    classes: list[str]
    counts: list[int]


def list_images(root: Path) -> Listing:
    walk = _Walk(root)
    try:
        loose, folders = walk.scan("")
        by_class = {name: walk.tree(name) for name in sorted(folders)}
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}") from error
    finally:
        walk.close()
    names = [name for found in by_class.values() for name in found]
    if skipped := walk.unsupported:
        warn(f"{len(skipped)} files such as {root / skipped[0]} are left out for their format")
    if not names and not loose:
        raise DataError(f"{root} holds no JPEG, PNG, WebP, BMP or TIFF files")
    if not names:
        return Listing(loose, [], [])
    if loose:
        warn(f"{len(loose)} images such as {root / loose[0]} are in no class folder, and left out")
    if empty := [name for name, found in by_class.items() if not found]:
        warn(f"the class folders {empty} of {root} hold no images; they keep their labels")
    return Listing(names, list(by_class), [len(found) for found in by_class.values()])


def holds_images(root: Path) -> bool:
    """Whether there is an image anywhere below `root`. It stops at the first."""
    names = (name for _, _, names in os.walk(root, followlinks=True) for name in names)
    return any(name.lower().endswith(_SUFFIXES) for name in names)


class _Walk:
    """One walk through a folder, which shows its progress if it takes long."""

    def __init__(self, root: Path) -> None:
        self.unsupported: list[str] = []
        self._root = root
        self._entries = 0
        self._start = time.monotonic()
        self._progress = Live(console=Console(stderr=True), redirect_stdout=False)

    def tree(self, folder: str) -> list[str]:
        return [name for _, names in sorted(self._folders(folder, ())) for name in names]

    def scan(self, prefix: str) -> tuple[list[str], list[str]]:
        """The sorted images and the folders that lie directly in `prefix`."""
        images, folders = [], []
        with os.scandir(self._root / prefix) as entries:
            for entry in entries:
                self._entries += 1
                if not self._entries % _ENTRIES_PER_REPORT:
                    self._report()
                name = entry.name
                if name.startswith(_CLUTTER):
                    continue
                if entry.is_dir():
                    folders.append(prefix + name)
                elif name.lower().endswith(_SUFFIXES):
                    # A broken link is kept, so that reading it names it.
                    if entry.is_file() or not Path(entry).exists():
                        images.append(prefix + name)
                elif name.lower().endswith(_UNSUPPORTED):
                    self.unsupported.append(prefix + name)
                elif "." not in name and entry.is_file() and _starts_like_an_image(Path(entry)):
                    images.append(prefix + name)
        return sorted(images), folders

    def close(self) -> None:
        if self._progress.is_started:
            self._report()
            self._progress.stop()

    def _folders(self, folder: str, parents: tuple[Path, ...]) -> Iterator[tuple[str, list[str]]]:
        place = (self._root / folder).resolve()
        if place in parents or place == self._root.resolve():  # A link that leads in a circle.
            return
        images, children = self.scan(folder + os.sep)
        yield folder, images
        for child in children:
            yield from self._folders(child, (*parents, place))

    def _report(self) -> None:
        if time.monotonic() - self._start >= _QUIET_SECONDS:
            self._progress.update(Text(f"Listing {self._root}: {self._entries:,} files"))
            self._progress.start()


def _starts_like_an_image(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(12)
    is_bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    return start.startswith(_SIGNATURES) or start[8:] == b"WEBP" or is_bitmap
