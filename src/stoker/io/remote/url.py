"""The remote counterpart of a `Path`."""

import fnmatch
import glob
import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath

from stoker.errors import DataError
from stoker.io.failures import MissingError
from stoker.io.remote.client import Client, RefusedError, Status
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.objects import RemoteObjects
from stoker.io.remote.threads import in_parallel


class Url:
    """An object or a folder in a bucket or on a host. As text, it has no login and no query.

    It has those methods of `Path` that formats need, and remembers what the store has said of it.
    """

    def __init__(self, client: Client, key: str, status: Status | None = None) -> None:
        self.client, self.key = client, key.strip("/")
        self._file = status and RemoteFile(client, status)
        self._is_asked = status is not None
        self._children: list[Url] | None = None

    def __str__(self) -> str:
        return f"{self.client.name}/{self.key}".rstrip("/")

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        # Two queries at one path may choose different files.
        return isinstance(other, Url) and (
            self.client.origin.identity(self.key) == other.client.origin.identity(other.key)
        )

    def __hash__(self) -> int:
        return hash(str(self))

    def __truediv__(self, name: str) -> "Url":
        if {".", ".."} & set(name.split("/")):
            raise DataError(f"{self} names {name!r}, which is not inside it")
        return Url(self.client, self.prefix + name.strip("/"))

    @property
    def prefix(self) -> str:
        """What the keys of the objects in this folder start with."""
        return self.key and f"{self.key}/"

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> "Url":
        return Url(self.client, posixpath.dirname(self.key))

    @property
    def is_known(self) -> bool:
        """Whether `is_file` costs no request."""
        return self._is_asked

    def absolute(self) -> "Url":
        return self

    def uncached(self) -> "Url":
        """For reading what may be a list of signed links, which must not reach the cache."""
        if not self.client.cache:
            return self
        return Url(self.client.without_cache(), self.key, self.file().status)

    def is_file(self) -> bool:
        """It costs one request at most. Any answer but "absent" is raised."""
        if not self._is_asked and self.key:
            try:
                self._file = RemoteFile(self.client, self.client.head(self.key))
            except RefusedError as error:
                if not error.refusal.is_absent:
                    raise
            self._is_asked = True
        return self._file is not None

    def is_dir(self) -> bool:
        """Whether a listing finds objects in it. Plain HTTP has no listings."""
        return self._file is None and self.client.can_list and bool(self.iterdir())

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def file(self) -> RemoteFile:
        if not self.is_file():
            if self.client.can_list and self.key:  # Only a GET tells if the bucket is missing too.
                RemoteObjects(self.client, "", [self.key]).read(0, 0, 1)
            raise MissingError(f"{self} does not exist")
        assert self._file
        return self._file

    def read_bytes(self) -> bytes:
        return self.file().read(0, 0, self.file().size)

    def read_start(self, size: int) -> bytes:
        """Up to `size` bytes, in one request, after which `file` costs none."""
        if self._is_asked or not self.key:
            return self.file().read(0, 0, size)
        reply = RemoteObjects(self.client, "", [self.key]).reply(0, 0, size)
        self._file, self._is_asked = RemoteFile(self.client, reply.status), True
        return bytes(reply.data)

    def iterdir(self) -> list["Url"]:
        """Its objects and folders. `is_file` costs no request for any of them."""
        if self._children is None:
            objects, folders = self._listing_client().list_level(self.key)
            self._children = self._listed(objects)
            for key in folders:
                self._children.append(folder := Url(self.client, key))
                folder._is_asked = True
        return self._children

    def list_all(self) -> list[Status]:
        """The objects under it, at any depth."""
        return [x for x in self._listing_client().list_all(self.key) if x.key != self.key]

    def glob(self) -> list["Url"]:
        """The objects and folders that its key matches as a pattern, with `**` for any depth."""
        return list(Url(self.client, "")._matches(self.key.split("/")))

    def _matches(self, segments: list[str]) -> Iterator["Url"]:
        folder = self
        while len(segments) > 1 and glob.escape(segments[0]) == segments[0]:
            folder, segments = folder / segments[0], segments[1:]
        first, *rest = segments
        visible = [x for x in folder.iterdir() if first[0] == "." or not x.name.startswith(".")]
        found = [x for x in visible if fnmatch.fnmatchcase(x.name, first)]
        deeper = segments if first == "**" else rest
        if first == "**" and rest:
            yield from folder._matches(rest)
        elif not rest:
            yield from found
        folders = [x for x in found if deeper and not x.is_file()]
        for matches in in_parallel(lambda x: list(x._matches(deeper)), folders):
            yield from matches

    def _listed(self, objects: list[Status]) -> list["Url"]:
        # Some tools mark a folder with an empty object of its name.
        return [Url(self.client, x.key, x) for x in objects if x.key != self.key]

    def _listing_client(self) -> Client:
        if not self.client.can_list:
            raise DataError(f"{self} cannot be listed over plain HTTP; name each file's own URL")
        return self.client
