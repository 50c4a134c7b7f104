"""From a file, list, glob, folder or Caffe list file to HDF5 files."""

import glob
import os
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import TypeAlias

import h5py
from natsort import natsorted

from stoker.errors import ConfigError, DataError, warn
from stoker.io.failures import naming_errors
from stoker.io.file import status_of
from stoker.sources.formats.hdf5.look_alikes import other_format
from stoker.sources.text import lines_of

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# A file with one of these endings that is no HDF5 is reported, never skipped or read as a list.
_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".mat", ".nxs")
_MAX_LIST_BYTES = 64 * 10**6


def is_hdf5(path: Path) -> bool:
    return path.is_file() and bool(h5py.is_hdf5(path))


def find_files(paths: Paths) -> list[Path]:
    if isinstance(paths, str | bytes | os.PathLike | Mapping) or not isinstance(paths, Iterable):
        paths = [paths]  # type: ignore[list-item]
    elif isinstance(paths, Set):  # Its own order differs from one process to the next.
        paths = natsorted(paths, key=str)
    files = [file for path in paths for file in _expand(path)]
    if not files:
        raise ConfigError("the list of HDF5 files is empty")
    return files


def not_hdf5(path: Path) -> DataError:
    cause = other_format(path)
    return DataError(f"{path} is not an HDF5 file" + f": {cause}" * bool(cause))


def _expand(given: str | os.PathLike[str]) -> list[Path]:
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(f"paths must be a path, a glob or a list of them, not {given!r}")
    path = Path(os.path.expanduser(given))  # noqa: PTH111
    with naming_errors(path):
        if not path.exists() and glob.escape(str(path)) != str(path):
            matches = map(Path, natsorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
            if files := [match for match in matches if match.is_file()]:
                return files
            raise DataError(f"no file matches {path}")
        if path.is_dir():
            return _list_folder(path)
        size = status_of(path).st_size
        if path.suffix.lower() in _SUFFIXES or is_hdf5(path):
            return [path]
        if path.is_file() and other_format(path):
            raise not_hdf5(path)
        if size > _MAX_LIST_BYTES or not path.is_file():
            raise DataError(f"{path} is not an HDF5 file, nor a list of them of at most 64 MB")
        return _read_list(path)


def _list_folder(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    files = [x for x in visible if not x.is_dir() and (x.suffix.lower() in _SUFFIXES or is_hdf5(x))]
    if not files:
        first = min((x for x in folder.iterdir() if x.is_file()), default=None)
        cause = f"; {not_hdf5(first)}" if first and other_format(first) else ""
        raise DataError(f"the folder {folder} holds no HDF5 files, and no other data set{cause}")
    return natsorted(files, key=str)


def _read_list(listing: Path) -> list[Path]:
    content = listing.read_bytes()
    try:
        lines = [os.fsdecode(line.encode()) for line in lines_of(content, "it")]  # In any locale.
    except DataError as error:
        if b"\0\0" in content:  # No text has these, not even in UTF-16.
            raise DataError(
                f"{not_hdf5(listing)}, nor in another format that Stoker reads"
            ) from error
        raise DataError(f"{not_hdf5(listing)}; if it is a list of files, {error}") from error
    if not lines or b"\0" in content:
        raise DataError(f"{not_hdf5(listing)}, nor UTF-8 text that lists any")
    files: list[Path] = []
    moved: dict[str, str] = {}
    for line in lines:
        # Caffe splits at any space; a path with spaces is the likelier meaning today.
        for words in ([line], line.split()):
            if all(found := [_resolve(word, listing.parent) for word in words]):
                files += filter(None, found)
                break
        else:
            name = line.replace("\\", "/").rpartition("/")[2]
            # Lines that differ only in their folders must not all become the same file.
            if moved.setdefault(name, line) != line or not os.path.isfile(listing.parent / name):  # noqa: PTH113
                raise DataError(
                    f"{listing} is no HDF5 file, and as a list of them it names {line[:200]!r}, "
                    "which is neither under the working directory nor beside the list"
                )
            files.append(listing.parent / name)
    if moved:
        first = next(iter(moved.values()))
        warn(f"{listing} names {first}, which is missing; the file of that name beside it is read")
    return files


def _resolve(word: str, folder: Path) -> Path | None:
    # Unlike Path.is_file, this takes a line that is too long to be a path.
    return next(filter(os.path.isfile, (Path(word), folder / word)), None)
