"""From a file, list, glob, folder or Caffe list file to HDF5 files."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

import h5py
from natsort import natsorted

from stoker.errors import ConfigError, DataError
from stoker.io.failures import naming_errors
from stoker.io.file import status_of
from stoker.io.natural_order import naturally_sorted
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import (
    Location,
    PathOrUrl,
    Paths,
    Storage,
    is_pattern,
    listed,
    matches,
    shown,
)
from stoker.sources.formats.hdf5.list_files import files_listed
from stoker.sources.formats.hdf5.look_alikes import SIGNATURE, other_format
from stoker.sources.formats.zarr.opening import looks_like_zarr
from stoker.sources.text import lines_of

Result = TypeVar("Result")
# Local files go by their text, since making a `Path` of each of 100,000 takes a second.
FileName: TypeAlias = str | Url

# A file with one of these endings that is no HDF5 is reported, never skipped or read as a list.
_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".mat", ".nxs")
_MAX_LIST_BYTES = 64 * 10**6
# The signature follows a user block, whose size is a power of two.
_LEAST_USER_BLOCK = 512


def looks_like_hdf5_name(path: Location) -> bool:
    return path.suffix.lower() in _SUFFIXES


def is_hdf5(path: Location) -> bool:
    if not path.is_file():
        return False
    if isinstance(path, Path):
        return bool(h5py.is_hdf5(path))
    file = path.uncached().file()

    def starts_at(offset: int) -> bool:
        return file.read(0, offset, len(SIGNATURE)) == SIGNATURE

    later = [_LEAST_USER_BLOCK << k for k in range((file.size // _LEAST_USER_BLOCK).bit_length())]
    return starts_at(0) or any(in_parallel(starts_at, later))


def find_files(paths: Paths, storage: Storage | None = None) -> list[Location]:
    return [*map(location_of, find_names(paths, storage))]


def find_names(paths: Paths, storage: Storage | None = None) -> list[FileName]:
    storage, given = storage or Storage(), listed(paths)
    for path in given:
        if not isinstance(path, (str, os.PathLike, Url)):
            raise ConfigError(f"paths must be a path, a glob or a list of them, not {shown(path)}")
    if not given:
        raise ConfigError("the list of HDF5 files is empty")
    plain = [*map(_plain_name, given)]
    others = [storage.locate(x) for x, name in zip(given, plain, strict=True) if not name]
    expanded = iter(_for_each(lambda x: _expand(x, storage), others))
    return [file for name in plain for file in ([name] if name else next(expanded))]


def location_of(name: FileName) -> Location:
    return name if isinstance(name, Url) else Path(name)


def not_hdf5(path: Location) -> DataError:
    cause = other_format(path)
    return DataError(f"{path} is not an HDF5 file" + f": {cause}" * bool(cause))


def _for_each(work: Callable[[Location], Result], paths: Sequence[Location]) -> list[Result]:
    """In order. The URLs are asked about all at once."""
    urls = [x for x in paths if isinstance(x, Url)]
    answers = iter(in_parallel(work, urls) if len(urls) > 1 else map(work, urls))
    return [next(answers) if isinstance(x, Url) else work(x) for x in paths]


def _plain_name(given: PathOrUrl | Url) -> str:
    """That of a local file that is named like HDF5 and in its simplest form, or else ""."""
    name = "" if isinstance(given, Url) else os.fspath(given)
    is_plain = isinstance(name, str) and _ends_like_hdf5(name) and os.path.normpath(name) == name
    return name if is_plain and name[0] != "~" and os.path.isfile(name) else ""  # noqa: PTH113


def _ends_like_hdf5(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and name[name.rfind("/") + 1] != "."


def _names(locations: Iterable[Location]) -> list[FileName]:
    return [x if isinstance(x, Url) else str(x) for x in locations]


def _expand(path: Location, storage: Storage) -> list[FileName]:
    with naming_errors(path):
        if isinstance(path, Path) and is_pattern(path) and (names := _matching_files(path)):
            return [*names]
        if (found := matches(path)) != [path]:
            if files := [match for match in found if match.is_file()]:
                return _names(files)
            _refuse_zarr(found[0])
            raise DataError(f"no file matches {path}")
        if isinstance(path, Url) and looks_like_hdf5_name(path):  # Asking would cost a round trip.
            return [path]
        if not path.is_file() and path.is_dir():
            return _list_folder(path)
        size = path.file().size if isinstance(path, Url) else status_of(path).st_size
        if looks_like_hdf5_name(path) or is_hdf5(path):
            return _names([path])
        if path.is_file() and other_format(path):
            raise not_hdf5(path)
        if size > _MAX_LIST_BYTES or not path.is_file():
            raise DataError(
                f"{path} is of an unknown format: it is not an HDF5 file, nor a list of them of at "
                "most 64 MB"
            )
        return _read_list(path, storage)


def _matching_files(pattern: Path) -> list[str]:
    found = filter(os.path.isfile, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return naturally_sorted([*found])


def _list_folder(folder: Location) -> list[FileName]:
    if not (files := _remote_files(folder) if isinstance(folder, Url) else _local_files(folder)):
        _refuse_zarr(folder)
        inside: list[Location] = list(folder.iterdir())
        first = min((x for x in inside if x.is_file()), key=str, default=None)
        cause = f"; {not_hdf5(first)}" if first and other_format(first) else ""
        raise DataError(f"the folder {folder} holds no HDF5 files, and no other data set{cause}")
    return [*files]


def _local_files(folder: Path) -> Sequence[FileName]:
    with os.scandir(folder) as entries:
        visible = [x.name for x in entries if not x.name.startswith(".") and not _is_folder(x)]
    others = (x for x in visible if not x.lower().endswith(_SUFFIXES))
    files = [x for x in visible if x.lower().endswith(_SUFFIXES)]
    files += (x for x in others if is_hdf5(folder / x))
    prefix = str(folder / "_")[:-1]
    return [prefix + name for name in naturally_sorted(files)]


def _remote_files(folder: Url) -> Sequence[FileName]:
    visible = [x for x in folder.iterdir() if not x.name.startswith(".") and x.is_file()]
    others = [x for x in visible if not looks_like_hdf5_name(x)]
    files = [
        *filter(looks_like_hdf5_name, visible),
        *itertools.compress(others, _for_each(is_hdf5, others)),
    ]
    return natsorted(files, key=str)


def _refuse_zarr(folder: Location) -> None:
    if looks_like_zarr(folder):
        raise DataError(f"{folder} holds Zarr, not HDF5; open it with stoker.Zarr")


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def _read_list(listing: Location, storage: Storage) -> list[FileName]:
    content = (listing.uncached() if isinstance(listing, Url) else listing).read_bytes()
    unknown = f"{listing} is of an unknown format: it is not an HDF5 file"
    try:
        lines = [os.fsdecode(line.encode()) for line in lines_of(content, "it")]  # In any locale.
    except DataError as error:
        if b"\0\0" in content:  # No text has these, not even in UTF-16.
            raise DataError(f"{unknown}, nor in another format that Stoker reads") from error
        raise DataError(f"{unknown}; if it is a list of files, {error}") from error
    if not lines or b"\0" in content:
        raise DataError(f"{unknown}, nor UTF-8 text that lists any")
    if isinstance(listing, Path):
        beside = str(listing.with_name("_"))[:-1]
        found = (_plain_name(x if os.path.lexists(x) else beside + x) for x in lines)
        if len(plain := [*itertools.takewhile(bool, found)]) == len(lines):
            return [*plain]
    return _names(files_listed(lines, listing, storage))
