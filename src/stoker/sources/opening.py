"""Picks the source that fits a path."""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from stoker.errors import ConfigError, DataError, warn
from stoker.io.failures import MissingError, naming_errors
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import (
    DEFAULT_CACHE_SIZE,
    Location,
    PathOrUrl,
    Paths,
    Storage,
    StorageOptions,
    listed,
    matches,
)
from stoker.sources.formats.arrays import Arrays
from stoker.sources.formats.cifar import Cifar, looks_like_cifar, looks_like_cifar_name
from stoker.sources.formats.conventions.catalog import Catalog
from stoker.sources.formats.hdf5 import HDF5
from stoker.sources.formats.hdf5 import catalog as hdf5_catalog
from stoker.sources.formats.hdf5.look_alikes import SIGNATURE
from stoker.sources.formats.hdf5.paths import find_files, is_hdf5, looks_like_hdf5_name
from stoker.sources.formats.image_folder import ImageFolder
from stoker.sources.formats.image_listing import SUFFIXES, holds_images
from stoker.sources.formats.members.recognition import (
    holds_shards,
    is_inside_archive,
    is_zip_of_images,
    kind_of_tars,
)
from stoker.sources.formats.members.tar import Tar, looks_like_tar_name
from stoker.sources.formats.mnist import Mnist, looks_like_mnist, looks_like_mnist_name
from stoker.sources.formats.parquet import Parquet
from stoker.sources.formats.parquet.paths import MAGIC, looks_like_parquet, looks_like_parquet_name
from stoker.sources.formats.parquet.paths import find_files as find_tables
from stoker.sources.formats.zarr import Zarr
from stoker.sources.formats.zarr import catalog as zarr_catalog
from stoker.sources.formats.zarr.opening import (
    find_stores,
    has_root_document,
    looks_like_zarr,
    looks_like_zarr_name,
)
from stoker.sources.formats.zip_directory import ZIP_START
from stoker.sources.source import Source

Kind: TypeAlias = Callable[..., Source]
# Takes one file or store, and the paths that will be looked at in it, if those are known.
OpenCatalog: TypeAlias = Callable[[Location, Sequence[str] | None], AbstractContextManager[Catalog]]

# A folder of HDF5 files may hold a few plots too.
_ENTRIES_TRIED, _OBJECTS_TRIED = 200, 8
_START_BYTES = 64
_TRAINING_SPLITS = {"train", "training"}
_OTHER_SPLITS = {"val", "valid", "validation", "test", "testing", "eval", "dev"}
_is_chunk_name = re.compile(r"c?[\d.]+").fullmatch


class Recognised(NamedTuple):
    """What opens some paths."""

    kind: Kind
    paths: Paths  # To be given to it. A `Url` remembers what has been asked of it.
    label: str  # What messages call them, without logins or tokens.

    def require(self, options: Mapping[str, Any]) -> None:
        """Refuse options that this kind does not take."""
        if unknown := _unknown_options(self.kind, options):
            raise ConfigError(
                f"{self.label} opens as {self.kind.__name__.strip('_')}, which takes "
                f"{', '.join(_options_of(self.kind))}; not {unknown[0]}"
            )


class ArrayFormat(NamedTuple):
    """A format whose files, or stores, each hold arrays under any names."""

    noun: str  # For several of them.
    find: Callable[[Paths, Storage], list[Location]]
    open_catalog: OpenCatalog | None = None  # None if a file's arrays always open together.


def open(path: Paths, **options: Any) -> Source:
    """The source that fits `path`, found by its name and content.

    Args:
        path: A file, folder or URL. For HDF5, Zarr, Parquet and tar shards it may be a glob, or a
            list, which goes by its first entry.
        **options: Arguments of that source's class, such as `fields` or `cache`.

    Raises:
        ConfigError: If the source that fits does not take one of the options.
        DataError: If `path` is missing, or is in no format that Stoker reads.
    """
    kind, path, label = found = recognise(path, options)
    found.require(options)
    source = kind(path, **options)
    if kind is ImageFolder:
        _warn_of_splits(label, source.classes or ())
        if isinstance(path, Path) and looks_like_zarr(path):
            warn(f"{label} opens as its images; for its arrays, name fields or use stoker.Zarr")
    return source


def recognise(paths: Paths, options: Mapping[str, Any]) -> Recognised:
    """HDF5 explains whatever fits no format. A server's refusal is raised as it is."""
    # No cache is used, since the file may prove to be a list of signed links.
    storage, given = Storage(options.get("storage_options")), listed(paths)
    if not given or not isinstance(given[0], str | os.PathLike | Url):
        return Recognised(HDF5, given, "the first argument")
    first = storage.locate(given[0])
    with naming_errors(first):
        if not isinstance(paths, str | os.PathLike | Url):
            label = f"the list that starts with {first}"
            if looks_like_tar_name(first):
                return Recognised(Tar, given, label)
            return Recognised(_kind_of_several(first), given, label)
        kind = _kind_of_archive(first, options) or (
            _kind_of_url(first) if isinstance(first, Url) else _kind_of_path(first)
        )
        if kind is ImageFolder and _unknown_options(kind, options) and looks_like_zarr(first):
            kind = Zarr
    # `first` has no cache, so a source that wants one must locate the path again.
    # Only `Tar` knows what a range of shards in a URL's text stands for.
    keeps_own = isinstance(first, Url) and (options.get("cache") is not None or kind is Tar)
    return Recognised(kind, paths if keeps_own else first, str(first))


def storage_of(options: Mapping[str, Any]) -> Storage:
    return Storage(**{name: options[name] for name in _options_of(_npy) if name in options})


def _options_of(kind: Kind) -> list[str]:
    return list(inspect.signature(kind).parameters)[1:]


def _unknown_options(kind: Kind, options: Mapping[str, Any]) -> list[str]:
    return [name for name in options if name not in _options_of(kind)]


def _warn_of_splits(root: str, classes: Sequence[str]) -> None:
    names = {name.lower().rstrip("0123456789_-"): name for name in classes}
    training = names.keys() & _TRAINING_SPLITS
    # "train" alone may well be a class, beside "bus" and "car".
    if training and (names.keys() & _OTHER_SPLITS or len(names) == 1):
        warn(
            f"the folders {list(classes)} of {root} look like splits, but are taken as classes; "
            f"open one of them, such as {names[min(training)]!r}"
        )


def _kind_of_archive(location: Location, options: Mapping[str, Any]) -> Kind | None:
    if looks_like_tar_name(location):
        is_other = isinstance(location, Path) and (location.is_dir() or is_hdf5(location))
        return None if is_other else kind_of_tars(location, options)
    may_be_images = not looks_like_zarr_name(location) and not _unknown_options(
        ImageFolder, options
    )
    if may_be_images and (is_inside_archive(location) or is_zip_of_images(location)):
        return ImageFolder
    return None


def _kind_of_path(path: Path) -> Kind:
    if not path.exists():
        return _kind_of_several(path)
    if path.suffix.lower() == ".npz" and not is_hdf5(path):
        raise _npz_refusal(path)
    return next((kind for recognises, kind in _FORMATS if recognises(path)), HDF5)


def _kind_of_url(url: Url) -> Kind:
    kind = next((kind for recognises, kind in _NAMES if recognises(url)), None)
    if kind not in ARRAY_FORMATS and (first := _first_match(url)) != url:
        return _kind_of_several(first)
    if url.suffix.lower() == ".npz":
        raise _npz_refusal(url)
    return kind or _kind_by_asking(url)


def _kind_of_several(location: Location) -> Kind:
    """What a glob, or the first entry of a list, is of."""
    if isinstance(location, Url):
        return kind if (kind := _kind_of_url(location)) in ARRAY_FORMATS else HDF5
    if looks_like_hdf5_name(location):
        return HDF5
    first = Path(str(_first_match(location)))
    return next((kind for recognises, kind in _FIRST_OF_SEVERAL if recognises(first)), HDF5)


def _first_match(location: Location) -> Location:
    """Files come before folders, since a glob of HDF5 files may match folders too."""
    if len(found := matches(location)) == 1:
        return found[0]
    found.sort(key=lambda x: x.name == "_SUCCESS")  # Spark's mark says nothing of the format.
    return next((x for x in found if x.is_file()), found[0])


def _kind_by_asking(url: Url) -> Kind:
    """One round trip tells whether it is a file, a store or a folder."""
    can_list = url.client.can_list
    questions = (
        lambda: url.read_start(_START_BYTES),
        lambda: can_list and bool(url.iterdir()),
        lambda: has_root_document(url),
        url.is_file,  # The source will ask this.
    )
    start, is_folder, is_store, _ = answers = in_parallel(_answer, questions)
    if isinstance(start, bytes):
        for signature, kind in _SIGNATURES.items():
            if start.startswith(signature):
                return kind
    if is_store is True:
        return Zarr
    # A web server may answer for a folder with a page.
    if isinstance(start, bytes) and start and not start.lstrip().startswith(b"<"):
        return HDF5
    if is_folder is True:
        return next((kind for recognises, kind in _PREFIXES if recognises(url)), HDF5)
    if not can_list and is_store is False:
        found = in_parallel(_answer, (lambda: looks_like_mnist(url), lambda: looks_like_cifar(url)))
        if True in found:
            return Mnist if found[0] is True else Cifar
        answers += found
    if isinstance(start, bytes):
        return HDF5
    refusals = (x for x in answers if isinstance(x, DataError) and not isinstance(x, MissingError))
    hint = ", or is a folder, which plain HTTP cannot list; name its files or stores"
    raise next(refusals, MissingError(f"{url} does not exist{hint * (not can_list)}"))


def _answer(question: Callable[[], object]) -> object:
    """A refusal counts only if no other question finds the data."""
    try:
        return question()
    except DataError as error:
        return error


def _npz_refusal(path: Location) -> ConfigError:
    return ConfigError(
        f"{path} is an archive, which cannot be read in place; load it whole with "
        "stoker.Arrays(numpy.load(path)), or save each array as a .npy file"
    )


def _holds_hdf5(path: Path) -> bool:
    return path.is_dir() and any(map(is_hdf5, islice(path.iterdir(), _ENTRIES_TRIED)))


def _lists_hdf5(folder: Url) -> bool:
    return any(x.is_file() and looks_like_hdf5_name(x) for x in folder.iterdir())


def _lists_unnamed_hdf5(folder: Url) -> bool:
    files = (x for x in folder.iterdir() if x.is_file() and x.suffix.lower() not in SUFFIXES)
    return any(in_parallel(is_hdf5, islice(files, _OBJECTS_TRIED)))


def _is_zarr(path: Location) -> bool:
    """A local store, or a folder of them, unless it is or holds an HDF5 file."""
    if is_hdf5(path) or not looks_like_zarr(path):
        return False
    inside = path.iterdir() if path.is_dir() else ()
    return not any(is_hdf5(x) for x in inside if not _is_chunk_name(x.name))


def _is_npy(path: Location) -> bool:
    return path.suffix.lower() == ".npy"


def _npy(
    path: PathOrUrl | Url,
    *,
    storage_options: StorageOptions = None,
    cache: PathOrUrl | None = None,
    cache_size: int | str = DEFAULT_CACHE_SIZE,
) -> Source:
    arrays = {Storage(storage_options).locate(path).stem: path}
    return Arrays(arrays, storage_options=storage_options, cache=cache, cache_size=cache_size)


# `stoker check` takes these file by file, and `stoker inspect` lists what the first file holds.
ARRAY_FORMATS: dict[Kind, ArrayFormat] = {
    HDF5: ArrayFormat("files", find_files, hdf5_catalog.open_catalog),
    Zarr: ArrayFormat("stores", find_stores, zarr_catalog.open_catalog),
    Parquet: ArrayFormat("files", find_tables),
}
# Each format's test of a local path that exists, and what opens it. The first that fits wins, so a
# new format goes last, where it takes no path from another.
_FORMATS: list[tuple[Callable[[Path], bool], Kind]] = [
    (is_hdf5, HDF5),
    (_is_npy, _npy),
    (looks_like_mnist, Mnist),
    (looks_like_cifar, Cifar),
    (_holds_hdf5, HDF5),
    (holds_images, ImageFolder),
    (_is_zarr, Zarr),
    (holds_shards, Tar),
    (looks_like_parquet, Parquet),
]
# The same for the first of a glob's matches or of a list, among the formats that take several.
_FIRST_OF_SEVERAL: list[tuple[Callable[[Path], bool], Kind]] = [
    (_is_zarr, Zarr),
    (_holds_hdf5, HDF5),
    (looks_like_parquet, Parquet),
]
# At a URL: the tests of its name, which cost no request; of a file's start; and of a listing.
_NAMES: list[tuple[Callable[[Url], bool], Kind]] = [
    (looks_like_hdf5_name, HDF5),
    (lambda url: looks_like_zarr_name(url) or url.suffix.lower() == ".zip", Zarr),
    (_is_npy, _npy),
    (looks_like_mnist_name, Mnist),
    (looks_like_cifar_name, Cifar),
    (looks_like_parquet_name, Parquet),
]
_SIGNATURES: dict[bytes, Kind] = {
    SIGNATURE: HDF5,
    ZIP_START: Zarr,
    b"\x93NUMPY": _npy,
    MAGIC: Parquet,
}
_PREFIXES: list[tuple[Callable[[Url], bool], Kind]] = [
    (looks_like_mnist, Mnist),
    (looks_like_cifar, Cifar),
    (_lists_hdf5, HDF5),
    (lambda url: any(map(looks_like_zarr_name, url.iterdir())), Zarr),
    (_lists_unnamed_hdf5, HDF5),
    (holds_images, ImageFolder),
    (looks_like_zarr, Zarr),
    (holds_shards, Tar),
    (looks_like_parquet, Parquet),
]
