"""From the lists and globs that `Files` takes to sets of objects."""

import collections
import contextlib
import itertools
import os
import string
import time
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeAlias

import numpy as np
from natsort import natsorted

from stoker.errors import ConfigError, DataError, warn
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.file_list import FileList
from stoker.io.packed_names import PackedNames
from stoker.io.remote.client import Client, RefusedError, Status
from stoker.io.remote.objects import RemoteObjects
from stoker.io.remote.roots import is_url
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import Location, Paths, Storage, is_pattern, listed, matches, shown
from stoker.io.watched_files import WatchedFiles, summary
from stoker.sources.formats.image_listing import CLUTTER

# A local path is absolute text, since a million `Path`s would take seconds.
Entry: TypeAlias = str | Url

MISSING = -1
AT_ONCE = 4096
# For so many files in one folder, listing it takes fewer requests than asking for each.
_WORTH_LISTING = 64
_CLUTTER = (*CLUTTER, "Thumbs.db", "desktop.ini")
# What GIS programs leave beside an image: statistics, overviews, and its place on the map.
_SIDECARS = (".aux.xml", ".ovr", ".prj", ".tfw", ".jgw", ".pgw", ".wld")


class SomeFiles(NamedTuple):
    """Some files of one field that are all local, or all reached through one client."""

    objects: FileList | RemoteObjects
    root: str  # With its last slash.
    names: PackedNames
    sizes: Array | None  # Of remote ones; MISSING for one that is not there.


def entries_of(name: str, paths: Paths, storage: Storage) -> list[Entry]:
    """A list is taken as it is. A glob or a folder gives its files in natural order."""
    given = paths
    if isinstance(paths, str | os.PathLike | Url):
        location = storage.locate(paths)
        with naming_errors(location):
            is_folder = not is_pattern(location) and location.is_dir()
            inside: Iterable[Location] = location.iterdir() if is_folder else ()
            found = natsorted(inside, key=str) if is_folder else matches(location)
            if found != [location]:
                found = [x for x in found if not x.name.startswith(_CLUTTER) and x.is_file()]
        given = [x for x in found if not (is_folder and x.name.lower().endswith(_SIDECARS))]
    entries = [_entry(name, x, storage) for x in listed(given)]
    if not entries:
        raise DataError(f"field {name!r} has no files: {shown(paths)}")
    return entries


def _entry(name: str, given: object, storage: Storage) -> Entry:
    if isinstance(given, Url):
        return given
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(
            f"field {name!r} needs paths or URLs, not {shown(given)}; add labels and other values "
            'with stoker.join([files, stoker.Arrays({"label": values})])'
        )
    text = os.fsdecode(given)
    if "\0" in text:
        raise ConfigError(f"field {name!r}: {text!r} is not a path")
    location = storage.locate(text) if is_url(text) else None
    return location if isinstance(location, Url) else os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111


def counted(entries: Sequence[Entry]) -> str:
    """How many they are, and of which extensions if of several."""
    kinds = collections.Counter(PurePosixPath(str(x)).suffix or "other" for x in entries)
    each = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(4))
    return f"{len(entries):,}" + f" ({each})" * (len(kinds) > 1)


def warn_if_out_of_step(found: dict[str, list[Entry]]) -> None:
    """For fields from globs, where one file too few shifts all later pairs."""
    stems = {name: [PurePosixPath(str(x)).stem for x in files] for name, files in found.items()}
    for (name, ours), (other, theirs) in itertools.pairwise(stems.items()):
        if set(ours).isdisjoint(theirs):
            ours, theirs = _without_affixes(ours), _without_affixes(theirs)
        known = set(theirs)
        shifted = (k for k, x in enumerate(ours) if x != theirs[k] and x in known)
        if (row := next(shifted, None)) is not None:
            warn(
                f"sample {row} pairs {found[name][row]} with {found[other][row]}, though {other!r} "
                f"has {found[other][theirs.index(ours[row])]}; if that is wrong, pass lists"
            )


def _without_affixes(stems: list[str]) -> list[str]:
    """Less the words that all of them start or end with, such as "_mask"."""
    start = os.path.commonprefix(stems).rstrip(string.digits)  # noqa: RUF071
    end = os.path.commonprefix([x[::-1] for x in stems]).rstrip(string.digits)[::-1]  # noqa: RUF071
    return [x.removeprefix(start).removesuffix(end) for x in stems]


def client_of(entry: Entry) -> Client | None:
    return entry.client if isinstance(entry, Url) else None


def listed_files(entries: Sequence[Entry]) -> SomeFiles:
    """They all have one `client_of`."""
    paths = [x.key if isinstance(x, Url) else x for x in entries]
    common = os.path.commonprefix(paths)  # noqa: RUF071
    root = common[: common.rfind("/") + 1]
    names = [path[len(root) :] for path in paths]
    if (client := client_of(entries[0])) is None:
        files = FileList(Path(root), names)
        return SomeFiles(files, root, files.names, None)
    statuses = _statuses([x for x in entries if isinstance(x, Url)])
    sizes = np.array([x.size if x else MISSING for x in statuses], np.int64)
    versions = np.array([x.version if x else 0 for x in statuses], np.int64)
    keys = PackedNames(names, "utf-8")
    return SomeFiles(
        RemoteObjects(client, root, keys, versions), f"{client.name}/{root}", keys, sizes
    )


def watched(files: SomeFiles) -> SomeFiles:
    """Local files that must stay as they are, because opening notes where their values lie."""
    if files.sizes is not None:
        return files
    since = time.time_ns()
    try:
        summaries = np.array([summary(os.stat(files.root + name)) for name in files.names])  # noqa: PTH116
    except OSError:  # Watching a file that is not there would fail every epoch as a whole.
        return files
    objects = WatchedFiles(Path(files.root), files.names, summaries, since, checksums=False)
    return files._replace(objects=objects)


def _statuses(urls: Sequence[Url]) -> list[Status | None]:
    unknown = [x for x in urls if not x.is_known]
    counts = collections.Counter(x.key.rpartition("/")[0] for x in unknown)
    client, seen = urls[0].client, dict[str, Url]()
    folders = [Url(client, x) for x, count in counts.items() if count >= _WORTH_LISTING]
    with contextlib.suppress(RefusedError):  # A bucket may allow reading and forbid listing.
        for listing in in_parallel(Url.iterdir, folders if client.can_list else ()):
            seen |= {x.key: x for x in listing if x.is_file()}
    unseen = [x for x in unknown if x.key not in seen]
    for first in range(0, len(unseen), AT_ONCE):
        in_parallel(Url.is_file, unseen[first : first + AT_ONCE])
    found = (seen.get(x.key, x) for x in urls)
    return [x.file().status if x.is_file() else None for x in found]
