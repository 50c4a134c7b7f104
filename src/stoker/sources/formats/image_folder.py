"""Image files in class folders, read where they lie."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import cast

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.file_list import FileList
from stoker.io.objects import EXTENT
from stoker.io.packed_names import PackedNames
from stoker.io.remote.objects import RemoteObjects
from stoker.io.remote.url import Url
from stoker.io.storage import (
    DEFAULT_CACHE_SIZE,
    Location,
    PathOrUrl,
    Storage,
    StorageOptions,
    shown,
)
from stoker.sources.formats.image_listing import Listing, list_images
from stoker.sources.formats.listed_files import ListedFiles, whole_files
from stoker.sources.formats.members.image_archives import InArchive, archived_images
from stoker.sources.formats.remote_image_listing import list_remote_images
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import ArrayPart, RowIndex
from stoker.sources.reading.images import as_images
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource


class ImageFolder(StoredSource):
    """JPEG, PNG, WebP, BMP and TIFF files in one folder for each class, or in one flat folder.

    The fields are `"image"`, with its channels first, and `"label"` if there are class folders.

    Args:
        root: The path or URL of a folder, a zip or tar file, or a folder inside such a file.
        classes: The folders' names in the order of their labels. By default, all in sorted order.
        mode: How images are decoded, as in `transforms.Decode`.
        apply_exif_orientation: Whether to turn each photo upright by its EXIF tag.
        storage_options: obstore's settings for URLs, such as keys, a region or an endpoint.
        cache: A local folder that keeps fetched bytes and indexes from one run to the next.
        cache_size: The most that `cache` holds, in bytes or as text such as `"20GB"`.
    """

    def __init__(
        self,
        root: PathOrUrl,
        classes: Sequence[str] | None = None,
        *,
        mode: str = "RGB",
        apply_exif_orientation: bool = True,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        if not isinstance(root, str | os.PathLike | Url):
            raise ConfigError(f"root must be the path or URL of one folder, not {shown(root)}")
        named, storage = _parse_classes(classes), Storage(storage_options, cache, cache_size)
        folder = storage.locate(root).absolute()
        with naming_errors(folder):
            archive = InArchive.at(folder)
        if archive:
            listing, images = archived_images(archive, storage, named or ())
        else:
            listing, images = _remote(folder) if isinstance(folder, Url) else _local(folder)
        members = {"image": images}
        if classes := named or listing.classes:
            labels = ArrayPart(_labels(folder, listing, classes))
            members["label"] = Member.whole(Column("label", (labels,)))
        view = stored_view([str(folder)], members)
        view = as_images(view, ["image"], mode, bool(apply_exif_orientation))
        super().__init__(view, classes or None)


def _parse_classes(classes: object) -> list[str] | None:
    if classes is None:
        return None
    is_ordered = isinstance(classes, Iterable) and not isinstance(classes, str | Set | Mapping)
    names = list(cast(Iterable[str], classes)) if is_ordered else []
    if not names or not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
        raise ConfigError(
            f"classes must list distinct folder names in the order of their labels, not {classes!r}"
        )
    return list(map(str, names))


def _labels(root: Location, listing: Listing, classes: list[str]) -> Array:
    if not listing.classes:
        raise DataError(f"{root} has no class folders, so its images cannot be given classes")
    numbers = {name: label for label, name in enumerate(classes)}
    counts = zip(listing.classes, listing.counts, strict=True)
    if unknown := [name for name, count in counts if count and name not in numbers]:
        raise DataError(f"{root} has the class folders {unknown}, which classes does not list")
    return np.array([numbers.get(x, 0) for x in listing.classes], np.int64).repeat(listing.counts)


def _local(root: Path) -> tuple[Listing, Member]:
    listing = list_images(root)
    return listing, _member(whole_files(FileList(root, listing.names)))


def _remote(root: Url) -> tuple[Listing, Member]:
    listing, sizes, versions = list_remote_images(root)
    extents = np.zeros(len(sizes), EXTENT)
    extents["object"], extents["size"] = np.arange(len(sizes)), sizes
    files = RemoteObjects(root.client, root.prefix, PackedNames(listing.names, "utf-8"), versions)
    return listing, _member(RowIndex(ArrayPart(extents), bytes, files, rows_are_files=True))


def _member(rows: RowIndex) -> Member:
    part = ListedFiles(rows.references.shape, np.dtype(object), None, rows)
    return Member.whole(Column("image", (part,)))
