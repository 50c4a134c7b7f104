"""Image files in class folders, read where they lie."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.io.file_list import FileList, locate_whole_files
from stoker.io.objects import EXTENT
from stoker.io.packed_names import PackedNames
from stoker.io.remote.client import RefusedError
from stoker.io.remote.objects import RemoteObjects
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import DEFAULT_CACHE_SIZE, PathOrUrl, Storage, StorageOptions, shown
from stoker.sources.formats.image_listing import Listing, list_images
from stoker.sources.formats.remote_image_listing import list_remote_images
from stoker.sources.model import excerpts
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import ArrayPart, Part, RowIndex
from stoker.sources.reading.images import as_images
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource


class ImageFolder(StoredSource):
    """JPEG, PNG, WebP, BMP and TIFF files in one folder for each class, or in one flat folder.

    `mode` and `apply_exif_orientation` are those of `transforms.Decode`. `root` may be a prefix in
    an object store: `storage_options` go to obstore, and the folder `cache` keeps up to
    `cache_size` of fetched bytes.
    """

    def __init__(
        self,
        root: PathOrUrl,
        *,
        mode: str = "RGB",
        apply_exif_orientation: bool = True,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        if not isinstance(root, str | os.PathLike | Url):
            raise ConfigError(f"root must be the path or URL of one folder, not {shown(root)}")
        folder = Storage(storage_options, cache, cache_size).locate(root).absolute()
        (_, classes, counts), part = _remote(folder) if isinstance(folder, Url) else _local(folder)
        members = {"image": Member.whole(Column("image", (part,)))}
        if classes:
            labels = np.repeat(np.arange(len(classes), dtype=np.int64), counts)
            members["label"] = Member.whole(Column("label", (ArrayPart(labels),)))
        view = stored_view([str(folder)], members)
        view = as_images(view, ["image"], mode, bool(apply_exif_orientation))
        super().__init__(view, classes or None)


class ImageFiles(Part):
    """A folder's images as a part. Their names, and how a few of them start, tell it apart."""

    @property
    def names(self) -> PackedNames:
        files = cast(FileList | RemoteObjects, self.objects[0])
        return files.names if isinstance(files, FileList) else cast(PackedNames, files.keys)

    def excerpts(self) -> Iterator[bytes]:
        yield self.names.packed.tobytes()
        numbers = range(0, self.shape[0], self.shape[0] // excerpts.FILE_EXCERPTS + 1)
        yield from (map if self.is_local else in_parallel)(self._start_of, numbers)

    def _start_of(self, number: int) -> bytes:
        try:
            return self.objects[0].read(number, 0, excerpts.EXCERPT_BYTES)
        except RefusedError:  # The file may be sound, and the digest would then be wrong.
            raise
        except DataError:  # Reading the sample reports it, or masks it.
            return b""


def _local(root: Path) -> tuple[Listing, Part]:
    listing = list_images(root)
    numbers = ArrayPart(np.arange(len(listing.names), dtype=np.int64))
    files = FileList(root, listing.names)
    return listing, _part(RowIndex(numbers, bytes, files, locate_whole_files, rows_are_files=True))


def _remote(root: Url) -> tuple[Listing, Part]:
    listing, sizes, versions = list_remote_images(root)
    extents = np.zeros(len(sizes), EXTENT)
    extents["object"], extents["size"] = np.arange(len(sizes)), sizes
    files = RemoteObjects(root.client, root.prefix, PackedNames(listing.names, "utf-8"), versions)
    return listing, _part(RowIndex(ArrayPart(extents), bytes, files, rows_are_files=True))


def _part(rows: RowIndex) -> Part:
    return ImageFiles(rows.references.shape, np.dtype(object), None, rows)
