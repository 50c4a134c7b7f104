"""Tells which source an archive is meant for."""

from collections.abc import Callable, Collection

from stoker.errors import DataError
from stoker.io.failures import MissingError
from stoker.io.remote.client import RefusedError
from stoker.io.storage import Location, file_at, is_pattern
from stoker.sources.formats.cifar import Cifar, is_cifar_member
from stoker.sources.formats.image_folder import ImageFolder
from stoker.sources.formats.members.contents import Content
from stoker.sources.formats.members.image_archives import InArchive, zip_holds_images
from stoker.sources.formats.members.tar import (
    Tar,
    first_names,
    is_range,
    looks_like_tar_name,
    shards_in,
)
from stoker.sources.formats.members.tar_fields import split_name
from stoker.sources.formats.zip_directory import ZIP_START
from stoker.sources.source import Source

_CIFAR_DOWNLOADS = ("cifar-10-binary", "cifar-100-binary", "cifar-10-python", "cifar-100-python")


def kind_of_tars(location: Location, options: Collection[str]) -> Callable[..., Source]:
    """For a name that ends like a tar file's. An option that only one source takes decides."""
    if "fields" in options or is_range(location) or is_pattern(location):
        return Tar
    if "classes" in options:
        return ImageFolder
    return Cifar if "split" in options else _kind_of_tar(location)


def _kind_of_tar(location: Location) -> Callable[..., Source]:
    """By its first members. Images in folders, with nothing beside each, are an `ImageFolder`."""
    if location.name.lower().startswith(_CIFAR_DOWNLOADS):
        return Cifar
    try:
        names = first_names(location)
    except (RefusedError, MissingError):
        raise
    except DataError:  # The source will say what is wrong.
        return Cifar if "cifar" in location.name.lower() else Tar
    if any(map(is_cifar_member, names)):
        return Cifar
    members = [x for x in map(split_name, names) if x[1]]
    images = [key for key, extension in members if Content.of(extension) is Content.IMAGE]
    are_alone = sum(key in images for key, _ in members) == len(set(images))
    return ImageFolder if images and are_alone and all("/" in x for x in images) else Tar


def holds_shards(folder: Location) -> bool:
    shards = shards_in(folder) if folder.is_dir() else []
    return bool(shards) and _kind_of_tar(shards[0]) is not Cifar


def is_zip_of_images(location: Location) -> bool:
    """One that is cut off or encrypted is refused here, since no source could read it."""
    try:
        return location.suffix.lower() == ".zip" and zip_holds_images(file_at(location))
    except RefusedError:
        raise
    except DataError:
        if location.is_file() and file_at(location).read(0, 0, len(ZIP_START)) == ZIP_START:
            raise
        return False


def is_inside_archive(location: Location) -> bool:
    """As "photos.zip/train" is."""
    return not looks_like_tar_name(location) and InArchive.at(location.parent) is not None
