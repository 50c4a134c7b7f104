"""Finds the files that the lines of a Caffe list file name."""

import os
import posixpath
from pathlib import Path

from stoker.errors import DataError, warn
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import Location, Storage, shown

# Text that is no list is refused after few requests. The lines of a list then go many at a time.
_FIRST_LINES, _LINES_AT_ONCE = 64, 4096


def files_listed(lines: list[str], listing: Location, storage: Storage) -> list[Location]:
    """A list at a URL leads neither to local files, nor out of its own bucket or host."""
    files: list[Location] = []
    moved: dict[str, str] = {}
    ends = [*range(_FIRST_LINES, len(lines), _LINES_AT_ONCE), len(lines)]
    for start, end in zip([0, *ends], ends, strict=False):
        some = lines[start:end]
        is_remote = isinstance(listing, Url) or any("://" in line for line in some)
        found = (in_parallel if is_remote else map)(lambda x: _look_up(x, listing, storage), some)
        for line, (named, is_moved) in zip(some, found, strict=True):
            # Lines that differ only in their folders must not all become the same file.
            if not named or (is_moved and moved.setdefault(named[0].name, line) != line):
                places = "neither under the working directory nor beside the list"
                if isinstance(listing, Url):
                    places = "neither beside the list nor elsewhere in its bucket or on its host"
                is_a_list = bool(files) or listing.suffix.lower() in (".txt", ".list")
                start = str(listing) if is_a_list else f"{listing} is of an unknown format: it"
                if not files and listing.suffix.lower() in (".csv", ".tsv"):
                    places += "; read a table with pandas for Arrays, or with stoker.streams.read"
                raise DataError(
                    f"{start} is no HDF5 file, and as a list of them it names "
                    f"{shown(line[:200])}, which is {places}"
                )
            files += named
    if moved:
        first = next(iter(moved.values()))
        warn(f"{listing} names {first}, which is missing; the file of that name beside it is read")
    return files


def _look_up(line: str, listing: Location, storage: Storage) -> tuple[list[Location], bool]:
    """The line's files, and whether only its last name was found, beside the list."""
    # Caffe splits at any space; a path with spaces is the likelier meaning today.
    for words in dict.fromkeys([(line,), tuple(line.split())]):
        found = [next(filter(_is_file, _places(x, listing, storage)), None) for x in words]
        if all(found):
            return list(filter(None, found)), False
    if "://" in line:
        return [], False
    name = line.replace("\\", "/").rpartition("/")[2]
    return list(filter(_is_file, _beside(listing, name))), True


def _places(word: str, listing: Location, storage: Storage) -> list[Location]:
    if "://" in word and isinstance(url := storage.locate(word), Url):
        is_outside = isinstance(listing, Url) and url.client.name != listing.client.name
        return [] if is_outside or word.count("://") > 1 else [url]
    if isinstance(listing, Path):
        return [Path(word), listing.parent / word]
    return [] if word.startswith("/") else _beside(listing, word)


def _beside(listing: Location, name: str) -> list[Location]:
    if isinstance(listing, Path):
        return [listing.parent / name]
    key = posixpath.normpath(listing.parent.prefix + name)
    return [] if key.partition("/")[0] in (".", "..") else [Url(listing.client, key)]


def _is_file(place: Location) -> bool:
    # Unlike Path.is_file, os.path's takes a line that is too long to be a path.
    return place.is_file() if isinstance(place, Url) else os.path.isfile(place)  # noqa: PTH113
