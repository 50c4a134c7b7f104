"""Finds the images under a prefix of an object store, by the rules of a local folder."""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.remote.client import Status
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.threads import in_background, in_parallel
from stoker.io.remote.url import Url
from stoker.sources.formats.image_listing import (
    CLUTTER,
    SIGNATURE_BYTES,
    SUFFIXES,
    UNSUPPORTED,
    Listing,
    starts_like_an_image,
)
from stoker.sources.formats.progress import Progress


class _Found(NamedTuple):
    """The images among some objects, in order."""

    names: list[str]
    sizes: Array
    versions: Array
    unsupported: list[str]
    entries: int


def list_remote_images(root: Url) -> tuple[Listing, Array, Array]:
    """The listing, and the size and version of each image. All classes are listed at once."""
    if not root.client.can_list:
        raise DataError(
            f"{root} cannot be listed over plain HTTP, so its images cannot be found; use the "
            "s3://, gs:// or az:// URL of its bucket, or download it"
        )
    with Progress(f"Listing {root}") as progress, contextlib.ExitStack() as unfinished:
        inside = progress.wait_for(in_background(root.iterdir))
        loose = _images_among(root, [x.file().status for x in inside if x.is_file()])
        progress.entries += len(inside)
        folders = sorted(x.name for x in inside if not (x.is_file() or x.name.startswith(CLUTTER)))
        coming = [in_background(functools.partial(_list_class, root, x)) for x in folders]
        for future in coming:
            unfinished.callback(future.cancel)
        classes = []
        for future in coming:
            classes.append(progress.wait_for(future))
            progress.entries += classes[-1].entries
    skipped = [name for found in (loose, *classes) for name in found.unsupported]
    by_class = {name: found.names for name, found in zip(folders, classes, strict=True)}
    listing = Listing.of(root, loose.names, by_class, skipped)
    used = classes if listing.classes else [loose]
    sizes, versions = [x.sizes for x in used], [x.versions for x in used]
    return listing, np.concatenate(sizes), np.concatenate(versions)


def _list_class(root: Url, name: str) -> _Found:
    return _images_among(root, (root / name).list_all())


def _images_among(root: Url, objects: Sequence[Status]) -> _Found:
    images, unsupported, unsure, start = [], [], [], len(root.prefix)
    for status in objects:
        *folders, name = status.key[start:].split("/")
        if name.startswith(CLUTTER) or any(x.startswith(CLUTTER) for x in folders):
            continue
        if name.lower().endswith(SUFFIXES):
            images.append(status)
        elif name.lower().endswith(UNSUPPORTED):
            unsupported.append(status.key[start:])
        elif "." not in name and status.size:
            unsure.append(RemoteFile(root.client, status))
    starts = in_parallel(lambda file: file.read(0, 0, SIGNATURE_BYTES), unsure)
    images += [x.status for x, y in zip(unsure, starts, strict=True) if starts_like_an_image(y)]
    images.sort(key=lambda status: status.key.rpartition("/"))
    sizes = np.array([x.size for x in images], np.int64)
    versions = np.array([x.version for x in images], np.int64)
    return _Found([x.key[start:] for x in images], sizes, versions, unsupported, len(objects))
