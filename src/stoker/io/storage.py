"""From the paths and URLs that users give to places that formats can open."""

import glob
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import astuple
from pathlib import Path
from typing import Any, TypeAlias

from natsort import natsorted

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.io.cache.file_set import FileSet
from stoker.io.cache.folder import FolderCache
from stoker.io.failures import naming_errors
from stoker.io.file import File, status_of
from stoker.io.remote.client import Client, tells_content
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.refusals import without_secrets
from stoker.io.remote.roots import Root, is_url, split_url
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.units import parse_bytes

Location: TypeAlias = Path | Url
PathOrUrl: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathOrUrl | Url | Iterable[PathOrUrl | Url]
StorageOptions: TypeAlias = Mapping[str, Any] | None

DEFAULT_CACHE_SIZE = "100GB"


class Storage:
    """How a source reaches its data: the arguments `storage_options`, `cache` and `cache_size`."""

    def __init__(
        self,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        if not isinstance(storage_options, Mapping | None):
            kind = type(storage_options).__name__
            raise ConfigError(f"storage_options must be a dict for obstore, not a {kind}")
        size = parse_bytes(cache_size, "cache_size")
        self._cache = None if cache is None else FolderCache(_cache_folder(cache), size)
        self._options = dict(storage_options or {})
        self._clients: dict[Root, Client] = {}

    def locate(self, given: PathOrUrl | Url) -> Location:
        """Nothing is looked at yet. A `Url` stays what it is."""
        if isinstance(given, Url):
            return given
        if not isinstance(given, str | os.PathLike):
            raise ConfigError(f"a path or URL is needed, not {shown(given)}")
        text = os.fsdecode(given)
        if not is_url(text) or os.path.lexists(text):
            return Path(os.path.expanduser(text))  # noqa: PTH111
        root, key = split_url(text)
        if root not in self._clients:
            self._clients[root] = Client(root, self._options, self._cache)
        if self._cache:
            self._cache.introduce(self._clients[root].origin.identity(key))
        return Url(self._clients[root], key)

    def expand(self, paths: Paths) -> list[Location]:
        """One path or many, in order, with each glob replaced by the files and folders it finds."""
        return [found for given in listed(paths) for found in matches(self.locate(given))]

    def index(self, file: File | RemoteFile, name: str, build: Callable[[], Array]) -> Array:
        """`build()`, or what it gave for this version of the file when it had this `name`.

        The array must hold no Python objects. Change the name whenever its meaning changes.
        """
        if self._cache and isinstance(file, RemoteFile) and tells_content(file.status.version):
            identity = (file.client.origin.identity(file.status.key), file.status.version, name)
            return self._cache.index(identity, build, lambda: True)
        if self._cache and isinstance(file, File) and file.version.changed > 0:
            return self._cache.index(
                (file.path, astuple(file.version), name),
                build,
                lambda: status_of(file.path).st_ctime_ns == file.version.changed,
            )
        return build()

    def file_set(self, names: Sequence[str], purpose: object) -> FileSet | None:
        """For what is made of many local files together. None without a cache."""
        return FileSet(self._cache, names, purpose) if self._cache else None


def _cache_folder(cache: object) -> Path:
    if not isinstance(cache, str | os.PathLike) or not cache or is_url(os.fsdecode(cache)):
        raise ConfigError(f"cache must be a local folder, not {shown(cache)}")
    folder = Path(os.path.expanduser(os.fsdecode(cache))).absolute()  # noqa: PTH111
    if os.path.isfile(folder):  # noqa: PTH113
        raise ConfigError(f"cache must be a folder, but {folder} is a file")
    return folder


def listed(paths: Paths) -> list[PathOrUrl | Url]:
    if isinstance(paths, str | bytes | os.PathLike | Mapping) or not isinstance(paths, Iterable):
        return [paths]  # type: ignore[list-item]
    # A set's own order differs from one process to the next.
    return natsorted(paths, key=str) if isinstance(paths, Set) else list(paths)


def is_pattern(location: Location) -> bool:
    """Whether it has a glob's characters, and is not the name of something that exists."""
    text = location.key if isinstance(location, Url) else str(location)
    with naming_errors(str(location)):
        return glob.escape(text) != text and not location.exists()


def matches(location: Location) -> list[Location]:
    found: Iterable[Location]
    if isinstance(location, Url):
        found = _remote_matches(location)
    elif is_pattern(location):
        found = map(Path, glob.glob(str(location), recursive=True))  # noqa: PTH207
    else:
        return [location]
    if not (ordered := natsorted(found, key=str)):
        raise DataError(f"no file matches {location}")
    return ordered


def _remote_matches(url: Url) -> list[Url]:
    """Whether the pattern is itself a name is asked beside the listing, in the same round trip."""
    if glob.escape(url.key) == url.key:
        return [url]
    found: list[Url] = []
    try:
        in_parallel(operator.call, (url.is_file, url.is_dir, lambda: found.extend(url.glob())))
    except DataError:  # An object with such a name can be read without any listing.
        if not url.is_file():
            raise
    return [url] if url.exists() else found


def file_at(location: Location) -> File | RemoteFile:
    return location.file() if isinstance(location, Url) else File.at(location)


def shown(given: object) -> str:
    """An argument as a message may quote it: without the logins and queries of URLs."""
    text = repr(given)
    return without_secrets(text, ()) if ":/" in text else text
