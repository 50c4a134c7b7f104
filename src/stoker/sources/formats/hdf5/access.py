"""Opens files and finds what is in them, with errors that name the cause."""

import contextlib
import errno
import fnmatch
import functools
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import h5py

from stoker.errors import ConfigError, DataError, StokerError
from stoker.io.failures import naming_errors
from stoker.io.file import File, status_of
from stoker.io.natural_order import naturally_sorted
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.url import Url
from stoker.io.storage import Location
from stoker.sources.formats.hdf5.look_alikes import SIGNATURE, partial_file
from stoker.sources.formats.hdf5.paths import is_hdf5, not_hdf5
from stoker.sources.formats.hdf5.remote.sparse_copy import SparseCopy
from stoker.sources.formats.hdf5.remote.stream import Stream, stream_of

_LOCK_ERRORS = (errno.EAGAIN, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)
# What h5py raises when metadata makes no sense.
H5PY_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)
# The path of a dataset that `groups` names, and that so stands in for a group.
ITSELF = "."
_LISTED_NAMES = 30
_HEADERS_AT_ONCE = 128
_ACCESS = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
_OWN_OBJECTS = h5py.h5f.OBJ_ALL | h5py.h5f.OBJ_LOCAL

Name = TypeVar("Name", str, bytes)


@contextlib.contextmanager
def open_file(place: Location | Stream) -> Iterator[Any]:
    """The file, for reading. h5py's errors inside the block name it.

    If bytes of a remote file could not be fetched, that is raised, whatever the block made of it.
    """
    if isinstance(place, Path):
        with naming_errors(place):
            file = _open(place)
        with _closing(file, place):
            yield file
        return
    stream = place if isinstance(place, Stream) else Stream(SparseCopy.with_head(place))
    try:
        with _closing(_open_remote(stream), stream) as file, stream.serving(file):
            yield file
    finally:
        stream.finish()


def file_of(holder: Any) -> File | RemoteFile:
    """The file in which an h5py object lies."""
    if stream := stream_of(holder):
        return stream.copy.file
    return File.at(os.fsdecode(h5py.h5f.get_name(holder.id)))


@contextlib.contextmanager
def _closing(file: Any, path: object) -> Iterator[Any]:
    try:
        try:
            if file.mode != "r":
                raise DataError(f"{path} is open for writing in this process; close it first")
            yield file
        finally:  # h5py's own search for objects that are still open is slow.
            is_alone = h5py.h5f.get_obj_count(file.id, _OWN_OBJECTS) == 1
            (file.id if is_alone else file).close()
    except StokerError:
        raise
    except H5PY_ERRORS as error:
        raise DataError(f"{path} is damaged, or h5py cannot read it: {error}") from error


def names_in(group: Any) -> list[str]:
    """Bytes that are no UTF-8 survive as surrogate escapes, which `follow` takes."""
    if isinstance(group, h5py.Dataset):
        return []
    stream = stream_of(group)
    with stream.listing() if stream else contextlib.nullcontext():
        return [x.decode(errors="surrogateescape") for x in group.id]


def with_headers(group: Any, names: list[Name]) -> Iterator[Name]:
    """The same names. In a remote file, the headers of their objects are fetched many at a time."""
    stream = stream_of(group)
    for first in range(0, len(names), _HEADERS_AT_ONCE):
        some = names[first : first + _HEADERS_AT_ONCE]
        if stream:
            stream.fetch_for(functools.partial(group.get, name) for name in some)
        yield from some


def names_like(group: Any, pattern: str) -> list[str]:
    """In natural order."""
    names = names_in(group)
    return naturally_sorted([x for x in names if x == pattern or fnmatch.fnmatchcase(x, pattern)])


def find_groups(
    file: Any, pattern: str | list[str], kind: type = h5py.Group
) -> Iterator[tuple[str, Any]]:
    """By path: those that are listed, or that match a pattern such as "data/demo_*"."""
    noun = kind.__name__.lower()
    if isinstance(pattern, list):
        for path in pattern:
            if not isinstance(group := follow(file, path), kind):
                raise ConfigError(f"{file.filename} has no {noun} {path!r}; {contents(file)}")
            yield f"/{path.strip('/')}", group
        return
    matches = _matching_groups(file, "", [x for x in pattern.split("/") if x], kind)
    if (first := next(matches, None)) is None:
        raise ConfigError(f"{file.filename} has no {noun} like {pattern!r}; {contents(file)}")
    yield first
    yield from matches


def follow(group: Any, path: str) -> Any:
    """The object at `path`, or None. A link on the way that leads nowhere is an error."""
    if (found := _get(group, path)) is not None:
        return found
    here = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        if not isinstance(here, h5py.Group) or not here.id.links.exists(_encoded(name)):
            return None
        parent, here = here, _get(here, name)
        if here is None:
            link = parent.get(_encoded(name), getlink=True)
            target = ":".join(filter(None, (getattr(link, x, None) for x in ("filename", "path"))))
            cause = f"links to {target}, which is missing" if target else "is damaged"
            if isinstance(link, h5py.ExternalLink) and stream_of(parent):
                cause = f"links to {target}; at a URL, links to other files are not followed"
            raise DataError(f"{parent.file.filename}: {name!r} in {parent.name} {cause}")
    return None


def walk_datasets(group: Any, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every dataset under a group, by path. Links that lead nowhere are left out."""
    for name in with_headers(group, naturally_sorted(names_in(group))):
        child = _get(group, name)
        if isinstance(child, h5py.Dataset):
            yield name, child
        elif isinstance(child, h5py.Group) and child not in (*above, group):
            # A group behind a soft link is met under its own name too.
            is_alias = group.id.links.get_info(_encoded(name)).type == h5py.h5l.TYPE_SOFT
            for path, dataset in () if is_alias else walk_datasets(child, (*above, group)):
                yield f"{name}/{path}", dataset


def contents(group: Any, prefix: str = "") -> str:
    first = itertools.islice(walk_datasets(group), _LISTED_NAMES + 1)
    shapes = [f"{prefix}{path} {dataset.shape}" for path, dataset in first]
    shapes[_LISTED_NAMES:] = ["and more"] * (len(shapes) > _LISTED_NAMES)
    return f"it has {', '.join(shapes) or 'no datasets'}"


def _matching_groups(
    group: Any, path: str, segments: list[str], kind: type
) -> Iterator[tuple[str, Any]]:
    """One at a time, since each may hold another file open."""
    if not segments:
        yield path or "/", group
        return
    for name in names_like(group, segments[0]):
        if isinstance(child := follow(group, name), h5py.Group if segments[1:] else kind):
            yield from _matching_groups(child, f"{path}/{name}", segments[1:], kind)


def _get(group: Any, path: str) -> Any:
    if isinstance(group, h5py.Dataset):
        return _get(group.file, path) if path.startswith("/") else group if path == ITSELF else None
    try:
        found = h5py.h5o.open(group.id, _encoded(path))
    except (KeyError, RuntimeError, UnicodeDecodeError):  # The last is h5py's own message failing.
        return None
    # `group[path]` would make a `File` to ask for its mode, which takes as long as all the rest.
    if isinstance(found, h5py.h5d.DatasetID):
        return h5py.Dataset(found, readonly=True)
    return h5py.Group(found) if isinstance(found, h5py.h5g.GroupID) else h5py.Datatype(found)


def _encoded(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _open(path: Path) -> Any:
    if not stat.S_ISREG(status_of(path).st_mode):  # Opening a pipe would wait for ever.
        raise DataError(f"{path} is not a regular file")
    try:  # By name, h5py would take half as long again to fill in the default properties.
        return h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, fapl=_ACCESS))
    except OSError as error:
        failure = error
    if failure.errno in (errno.EMFILE, errno.EACCES):
        raise failure
    _refuse_unready(path, failure)
    if failure.errno in _LOCK_ERRORS or "locking" in str(failure):
        with contextlib.suppress(OSError):
            return h5py.File(path, "r", locking=False)
    raise DataError(f"{path} is damaged or cut off: {failure}") from failure


def _open_remote(stream: Stream) -> Any:
    try:
        return h5py.File(stream, "r")
    except H5PY_ERRORS as error:
        failure = error
    if not (stream.is_trial or stream.failure):
        file = stream.copy.file
        _refuse_unready(Url(file.client, file.status.key, file.status), failure)
    raise DataError(f"{stream} is damaged or cut off: {failure}") from failure


def _refuse_unready(path: Location, failure: Exception) -> None:
    """Name the causes other than damage for which h5py fails to open a file."""
    if not is_hdf5(path):
        raise not_hdf5(path)
    if cause := partial_file(path):
        raise DataError(f"{path} cannot be read alone: {cause}") from failure
    locked = isinstance(failure, OSError) and failure.errno == errno.EAGAIN
    is_marked = locked and isinstance(path, Path) and _is_marked_open(path)
    if is_marked or "open for write" in str(failure):
        raise DataError(
            f"{path} is being written by another process; wait until it is closed, or if the "
            "writer has died, run h5clear -s on it"
        ) from failure


def _is_marked_open(path: Path) -> bool:
    """Whether the superblock carries the flag that a writer sets until it closes the file."""
    with path.open("rb") as stream:
        offset = 0
        while (block := stream.read(24)) and not block.startswith(SIGNATURE):
            offset = stream.seek(max(2 * offset, 512))
    return len(block) == 24 and bool(block[20 if block[8] < 2 else 11] & 1)
