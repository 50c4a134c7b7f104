"""What CIFAR and MNIST share: finding a downloaded data set's files, and checking its labels."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.io.file import File
from stoker.io.remote.probing import files_among
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import Location, PathOrUrl, Storage
from stoker.sources.model.columns import Column
from stoker.sources.model.parts import ArrayPart

# Compressed downloads cannot be read in place, so they are unpacked into memory.
MAX_UNPACKED_BYTES = 4 * 10**9


def parse_split(split: str) -> str:
    if not isinstance(split, str) or split.lower() not in ("train", "test"):
        raise ConfigError(f'split must be "train" or "test", not {split!r}')
    return split.lower()


def locate_root(path: PathOrUrl, storage: Storage) -> Location:
    """A local path must exist, and is made absolute."""
    root = storage.locate(path)
    return root if isinstance(root, Url) else Path(File.at(root).path)


def find_folder(
    root: Location,
    nested: Sequence[str],
    is_wanted: Callable[[str], object],
    usual_names: Sequence[str],
) -> dict[str, Location]:
    """By lower-case name, the files of `root`, or of the `nested` folder that has wanted ones.

    Plain HTTP has no listings, so only the `usual_names` are found there.
    """
    folders = [root, *(root / name for name in nested)]
    listings = dict(zip(folders, _list(folders, usual_names), strict=True))
    found = [folder for folder, files in listings.items() if any(map(is_wanted, files))]
    if len(found) > 1 and root not in found:
        one, other = (nested[folders.index(x) - 1] for x in found[:2])
        raise DataError(f"{root} holds both {one} and {other}; name one of them")
    return listings[found[0]] if found else {}


def size_of(file: Location) -> int:
    return file.file().size if isinstance(file, Url) else file.stat().st_size


def open_stream(file: Location, request_bytes: int) -> IO[bytes]:
    return file.file().open(request_bytes) if isinstance(file, Url) else file.open("rb")


def label_column(name: str, labels: Sequence[Array], files: Sequence[str], count: int) -> Column:
    for values, file in zip(labels, files, strict=True):
        if (wrong := np.flatnonzero(values >= count)).size:
            raise DataError(
                f"{file}, row {wrong[0]}: {name} {values[wrong[0]]} is not in 0 to {count - 1}"
            )
    return Column(name, tuple(ArrayPart(np.array(values, np.int64)) for values in labels))


def _list(folders: list[Location], usual_names: Sequence[str]) -> list[dict[str, Location]]:
    urls = [x for x in folders if isinstance(x, Url)]
    if not urls:
        return [_list_local(x) for x in folders if isinstance(x, Path)]
    if urls[0].client.can_list:
        listings = in_parallel(Url.iterdir, urls)
    else:
        found = files_among([url / name for url in urls for name in usual_names])
        listings = [[x for x in found if x.parent == url] for url in urls]
    return [{x.name.lower(): x for x in listing if x.is_file()} for listing in listings]


def _list_local(folder: Path) -> dict[str, Location]:
    if not folder.is_dir():
        return {}
    return {entry.name.lower(): Path(entry) for entry in os.scandir(folder) if not entry.is_dir()}
