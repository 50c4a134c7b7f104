"""MNIST and the data sets that share its idx format."""

import gzip
import math
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.remote.threads import in_background
from stoker.io.remote.url import Url
from stoker.io.remote.whole import PIECE_BYTES, read_whole
from stoker.io.storage import (
    DEFAULT_CACHE_SIZE,
    Location,
    PathOrUrl,
    Storage,
    StorageOptions,
    file_at,
)
from stoker.sources.formats.downloads import (
    MAX_UNPACKED_BYTES,
    find_folder,
    label_column,
    locate_root,
    open_stream,
    parse_split,
    size_of,
)
from stoker.sources.formats.mnist_names import (
    FOLDERS,
    OTHER_FOLDERS,
    IdxName,
    classes_of,
    usual_names,
)
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import ArrayPart, Part
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource


class Mnist(StoredSource):
    """MNIST, Fashion-MNIST, KMNIST or EMNIST, from idx files, gzipped or not.

    The fields are `"image"`, uint8 of shape (1, 28, 28), and `"label"`. EMNIST's images are stored
    transposed, and stay so.

    Args:
        path: The path or URL of their folder, of torchvision's download folder, or of one of the
            files.
        split: `"train"` or `"test"`. If `path` is a file, its name says the split instead.
        storage_options: obstore's settings for URLs, such as keys, a region or an endpoint.
        cache: A local folder that keeps fetched bytes from one run to the next.
        cache_size: The most that `cache` holds, in bytes or as text such as `"20GB"`.
    """

    def __init__(
        self,
        path: PathOrUrl,
        split: str = "train",
        *,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        split = parse_split(split)
        root = locate_root(path, Storage(storage_options, cache, cache_size))
        with naming_errors(root):
            if named := IdxName.of(root.name):
                split, root = named.split, root.parent
            files = _find(root, named.variant if named else "")
            variant = named.variant if named else _only_variant(root, files)
            images_file, labels_file = (
                _pick(root, files, IdxName(variant, split, kind)) for kind in ("images", "labels")
            )
            images, labels = _read_both(images_file, labels_file)
        if (count := images.shape[0]) != len(labels):
            raise DataError(
                f"{images_file} has {count} images, but {labels_file} {len(labels)} labels"
            )
        classes = classes_of(images_file, variant)
        columns = (
            Column("image", (images,)),
            label_column("label", [labels], [str(labels_file)], len(classes)),
        )
        members = {column.name: Member.whole(column) for column in columns}
        super().__init__(stored_view([str(images_file)], members), classes)


def looks_like_mnist_name(path: Location) -> bool:
    return bool(IdxName.of(path.name))


def looks_like_mnist(path: Location) -> bool:
    return looks_like_mnist_name(path) or bool(_find(path, "", lists_first=True))


def _find(root: Location, variant: str, *, lists_first: bool = False) -> dict[str, Location]:
    """With `lists_first`, a bucket's own listing says which nested folders are worth a request."""

    def among(folders: Sequence[str], *, listed: bool) -> dict[str, Location]:
        if isinstance(root, Url) and root.client.can_list and listed:
            names = {x.name for x in root.iterdir()}
            folders = [x for x in folders if x.partition("/")[0] in names]
        return find_folder(root, folders, IdxName.of, usual_names(variant))

    files = among(FOLDERS, listed=lists_first)
    if files or (isinstance(root, Url) and not root.client.can_list):
        return files
    return among(OTHER_FOLDERS, listed=True)


def _only_variant(root: Location, files: dict[str, Location]) -> str:
    """MNIST's own names go before those of EMNIST."""
    names = {found.variant: name for name in sorted(files) if (found := IdxName.of(name))}
    if len(names) > 1 and "" not in names:
        raise DataError(
            f"{root} holds several kinds of EMNIST ({', '.join(names)}); name a file of the one "
            f"that you want, such as {files[names[min(names)]]}"
        )
    return min(names, default="")


def _pick(root: Location, files: dict[str, Location], wanted: IdxName) -> Location:
    for name in sorted(files, key=len):  # An unpacked file before its .gz.
        if IdxName.of(name) == wanted:
            return files[name]
    found = ", ".join(sorted(filter(IdxName.of, files))) or "no idx files"
    has_test = wanted._replace(split="test").prefix in found
    hint = '; pass split="test"' if wanted.split == "train" and has_test else ""
    raise DataError(f"{root} has no {wanted.prefix}-{wanted.kind} idx file; it has {found}{hint}")


def _read_both(images: Location, labels: Location) -> tuple[Part, Array]:
    if isinstance(images, Path):
        return _read_images(images), _read_labels(labels)
    coming = in_background(lambda: _read_labels(labels))
    return _read_images(images), coming.result()


def _read_images(path: Location) -> Part:
    shape, values = _read_idx(path, 3)
    if values is not None:
        return ArrayPart(values[:, np.newaxis])
    with_channel = (shape[0], 1, *shape[1:])
    return Part.contiguous(file_at(path), _header(3).size, with_channel, np.dtype(np.uint8))


def _read_labels(path: Location) -> Array:
    (count,), values = _read_idx(path, 1)
    if values is not None:
        return values
    if isinstance(path, Url):
        return read_whole(path.file(), _header(1).size)
    return np.memmap(path, np.uint8, "r", _header(1).size, (count,))


def _header(rank: int) -> struct.Struct:
    """A magic number, and one big-endian length for each axis. Unsigned bytes follow."""
    return struct.Struct(f">{1 + rank}I")


def _read_idx(path: Location, rank: int) -> tuple[tuple[int, ...], Array | None]:
    """The shape, and the values if they had to be unpacked."""
    zipped, header = path.suffix.lower() == ".gz", _header(rank)
    try:
        with (
            open_stream(path, PIECE_BYTES if zipped else header.size) as stored,
            gzip.open(stored) if zipped else stored as stream,
        ):
            magic, *shape = header.unpack(stream.read(header.size))
            size = math.prod(shape)
            if magic != 0x800 + rank or not size or (zipped and size > MAX_UNPACKED_BYTES):
                raise DataError(f"{path} is not an idx file of bytes in {rank} axes, up to 4 GB")
            content = stream.read(size + 1) if zipped else b""
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged or cut off: {error}") from error
    found = len(content) if zipped else size_of(path) - header.size
    if found != size:
        cause = "is cut off" if found < size else "is too long"
        raise DataError(f"{path} {cause}: its header promises {size} bytes in shape {tuple(shape)}")
    return tuple(shape), np.frombuffer(content, np.uint8).reshape(shape) if zipped else None
